//! The SASL calls on a listener without SASL. tests/kafka/security has the logins.

use kafka_protocol::ResponseError::IllegalSaslState;
use kafka_protocol::messages::{ApiKey, SaslAuthenticateRequest, SaslHandshakeRequest};

use crate::Broker;
use crate::protocol::versions::advertised;
use crate::rig::calls::text;

pub const COVERED: &[ApiKey] = &[ApiKey::SaslHandshake, ApiKey::SaslAuthenticate];

#[test]
fn a_plain_listener_refuses_a_login_at_every_version_and_stays_open() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let handshake = SaslHandshakeRequest::default().with_mechanism(text("PLAIN"));
    for version in advertised(&mut wire, ApiKey::SaslHandshake) {
        let response = wire.call(version, &handshake);
        assert_eq!(
            (response.error_code, response.mechanisms),
            (IllegalSaslState.code(), vec![])
        );
    }
    for version in advertised(&mut wire, ApiKey::SaslAuthenticate) {
        let response = wire.call(version, &SaslAuthenticateRequest::default());
        assert_eq!(response.error_code, IllegalSaslState.code());
    }
}
