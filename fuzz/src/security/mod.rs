//! What stands between a stranger and a login, and the files that hold credentials.

mod jaas;
mod sasl;
mod stores;

use crate::Part;

pub const PARTS: &[Part] = &[
    Part::new(jaas::seeds, jaas::check),
    Part::new(sasl::password_seeds, sasl::check_passwords),
    Part::new(sasl::challenge_seeds, sasl::check_challenge),
    Part::new(sasl::token_seeds, sasl::check_token),
    Part::new(stores::seeds, stores::check),
];
