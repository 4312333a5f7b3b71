//! UNBUILT

impl doppel_mirror::RefreshHost for super::MirrorHost {}
