//! Cluster mirroring.
