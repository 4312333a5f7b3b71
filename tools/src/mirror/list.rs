//! UNBUILT

pub use super::status::list as run;
