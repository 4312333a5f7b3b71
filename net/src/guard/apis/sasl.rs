//! Logging in.

use crate::guard::Guarded;
use crate::guard::shape::*;

api! {
    flexible since 2;
    SaslHandshakeRequest { mechanism: TEXT }
    SaslHandshakeResponse { error_code: I16, mechanisms: TEXTS }
}

api! {
    flexible since 2;
    SaslAuthenticateRequest { auth_bytes: BLOB }
    SaslAuthenticateResponse { error_code: I16, error_message: TEXT, auth_bytes: BLOB, session_lifetime_ms: I64.since(1) }
}
