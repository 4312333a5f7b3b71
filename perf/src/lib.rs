//! Load generation and benchmarks of whole nodes.
