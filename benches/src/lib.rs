//! Criterion benchmarks of the data path.
