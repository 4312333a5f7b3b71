//! Measurements of doppel against itself, each as a ratio from one run.

pub mod catch_up;
pub mod scale;
pub mod scrape;
mod stage;
pub mod stop;
pub mod throttle;
