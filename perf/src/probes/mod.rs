//! Measurements of doppel against itself, each as a ratio from one run.

pub mod catch_up;
mod client;
pub mod growth;
pub mod scale;
pub mod scrape;
pub mod soak;
mod stage;
pub mod stop;
pub mod throttle;
