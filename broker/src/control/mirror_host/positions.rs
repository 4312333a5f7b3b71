//! UNBUILT

impl doppel_mirror::PositionsHost for super::MirrorHost {}
