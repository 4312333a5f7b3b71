//! Real doppel processes.
