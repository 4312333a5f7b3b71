//! UNBUILT

impl doppel_mirror::AlignHost for super::MirrorHost {}
