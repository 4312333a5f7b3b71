//! Record batches, segments, the journal and recovery.
