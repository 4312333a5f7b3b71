//! Progress bars on standard error. They are drawn only on a terminal, and vanish when dropped.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A bar that counts partitions.
pub fn partitions(label: String, total: usize) -> ProgressBar {
    bar(
        "{msg} [{bar:30}] {pos}/{len} partitions, {elapsed}",
        total as u64,
    )
    .with_message(label)
}

/// A bar that counts bytes and shows their rate.
pub fn bytes(total: u64) -> ProgressBar {
    bar(
        "   [{bar:30}] {decimal_bytes} of {decimal_total_bytes}, {decimal_bytes_per_sec}",
        total,
    )
}

fn bar(template: &'static str, total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is a constant");
    ProgressBar::new(total)
        .with_style(style.progress_chars("=> "))
        .with_finish(ProgressFinish::AndClear)
}
