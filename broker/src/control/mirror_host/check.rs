//! UNBUILT

impl doppel_mirror::CheckHost for super::MirrorHost {}
