//! Storage.

pub mod batch;
pub mod frames;
mod whole_file;

pub use whole_file::{read_file, replace_file};
