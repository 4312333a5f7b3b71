//! The coordinators: the requests whose bytes they parse themselves, and the records of their logs.

mod groups;
mod records;

use crate::Part;

pub const PARTS: &[Part] = &[
    Part::new(groups::seeds, groups::check),
    Part::new(records::group_seeds, records::check_groups),
    Part::new(records::transaction_seeds, records::check_transactions),
];
