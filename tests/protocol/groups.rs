use kafka_protocol::messages::ApiKey;

/// The APIs that these scenarios try at every version.
pub const COVERED: &[ApiKey] = &[];
