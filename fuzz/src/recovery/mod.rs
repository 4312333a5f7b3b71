//! The real storage code on the simulated disk, with files or batches that no node would write.

mod files;
mod folder;
mod machine;
mod mirrored;

use crate::Part;

pub const PARTS: &[Part] = &[
    Part::new(folder::seeds, folder::check),
    Part::new(mirrored::seeds, mirrored::check),
];
