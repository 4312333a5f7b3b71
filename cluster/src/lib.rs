//! Settings, metadata records and the metadata log.
