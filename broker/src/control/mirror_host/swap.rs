//! UNBUILT

impl doppel_mirror::SwapHost for super::MirrorHost {}
