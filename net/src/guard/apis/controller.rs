//! Feature levels, and the removal of a node.

use crate::guard::Guarded;
use crate::guard::shape::*;

api! {
    flexible since 0;
    UpdateFeaturesRequest {
        timeout_ms: I32,
        feature_updates: many! {
            feature: TEXT, max_version_level: I16,
            allow_downgrade: BOOL.until(0), upgrade_type: I8.since(1),
        },
        validate_only: BOOL.since(1),
    }
    UpdateFeaturesResponse {
        throttle_time_ms: I32, error_code: I16, error_message: TEXT,
        results: many! { feature: TEXT, error_code: I16, error_message: TEXT }.until(1),
    }
}

api! {
    flexible since 0;
    UnregisterBrokerRequest { broker_id: I32 }
    UnregisterBrokerResponse { throttle_time_ms: I32, error_code: I16, error_message: TEXT }
}
