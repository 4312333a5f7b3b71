//! What users write: properties files, the values of settings, lists and patterns.

mod patterns;
mod properties;

use crate::Part;

pub const PARTS: &[Part] = &[
    Part::new(properties::file_seeds, properties::check_file),
    Part::new(properties::value_seeds, properties::check_values),
    Part::new(patterns::list_seeds, patterns::check_list),
    Part::new(patterns::subscription_seeds, patterns::check_subscription),
    Part::new(patterns::rule_seeds, patterns::check_rules),
];

/// A message may quote its input, but never so that it could break a line or drive a terminal.
#[track_caller]
fn require_one_line(message: impl ToString) {
    let message = message.to_string();
    assert!(!message.contains(char::is_control), "{message:?}");
}
