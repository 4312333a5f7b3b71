//! Clients that are over a quota.
