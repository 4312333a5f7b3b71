//! SASL frame by frame.

use anyhow::ensure;
use doppel_harness::security::Listener;
use kafka_protocol::ResponseError::{
    IllegalSaslState, SaslAuthenticationFailed, UnsupportedSaslMechanism,
};
use kafka_protocol::messages::{
    MetadataRequest, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
};

use super::await_log;
use crate::rig::calls::text;
use crate::rig::wire::framed;
use crate::rig::{Doppel, Wire, eventually};

fn node(longest_session_ms: u32) -> Doppel {
    let listener = Listener::new("LOGIN", "SASL_PLAINTEXT")
        .plain(&[("ann", "anns"), ("bob", "bobs")])
        .scram();
    Doppel::start_with(|it| {
        it.first_listener(listener.set("plain.connections.max.reauth.ms", longest_session_ms))
    })
}

fn offer(wire: &mut Wire, version: i16, mechanism: &str) -> i16 {
    wire.call(
        version,
        &SaslHandshakeRequest::default().with_mechanism(text(mechanism)),
    )
    .error_code
}

fn log_in(wire: &mut Wire, version: i16, token: &'static str) -> SaslAuthenticateResponse {
    assert_eq!(offer(wire, 1, "PLAIN"), 0);
    wire.call(
        version,
        &SaslAuthenticateRequest::default().with_auth_bytes(token.into()),
    )
}

fn is_served(wire: &mut Wire) -> bool {
    wire.try_call(12, &MetadataRequest::default()).is_ok()
}

#[test]
fn a_login_works_at_every_version_and_a_refusal_ends_the_connection() {
    let node = node(0);
    for version in 0..=2 {
        let mut wire = node.wire();
        let answer = log_in(&mut wire, version, "\0ann\0anns");
        assert_eq!((answer.error_code, answer.session_lifetime_ms), (0, 0));
        assert_eq!(offer(&mut wire, 1, "PLAIN"), IllegalSaslState.code());
        assert!(is_served(&mut wire));

        let mut wire = node.wire();
        assert_eq!(
            log_in(&mut wire, version, "\0ann\0bobs").error_code,
            SaslAuthenticationFailed.code()
        );
        assert!(wire.is_closed());
    }
    await_log(&node, "the password of User:ann is wrong");

    let mut wire = node.wire();
    assert_eq!(
        offer(&mut wire, 1, "GSSAPI"),
        UnsupportedSaslMechanism.code()
    );
    assert!(wire.is_closed());

    // A handshake alone opens nothing.
    let mut wire = node.wire();
    assert_eq!(offer(&mut wire, 1, "PLAIN"), 0);
    assert!(!is_served(&mut wire));
}

#[test]
fn after_the_oldest_handshake_the_tokens_are_bare() {
    let node = node(0);
    for (token, is_right) in [("\0ann\0anns", true), ("\0ann\0bobs", false)] {
        let mut wire = node.wire();
        assert_eq!(offer(&mut wire, 0, "PLAIN"), 0);
        wire.send_bytes(&framed(token.as_bytes()));
        assert_eq!(wire.receive_frame().ok(), is_right.then(|| framed(&[])));
        assert_eq!(is_served(&mut wire), is_right);
    }
}

#[test]
fn a_request_before_the_login_may_have_512_kib() {
    let node = node(0);
    let mut wire = node.wire();
    wire.send_bytes(&(512 * 1024_i32).to_be_bytes());
    assert!(wire.is_waiting());
    let mut wire = node.wire();
    wire.send_bytes(&(512 * 1024 + 1_i32).to_be_bytes());
    assert!(wire.is_closed());

    let mut wire = node.wire();
    log_in(&mut wire, 2, "\0ann\0anns");
    wire.create_topic("t", 1);
    let large = crate::rig::batch::plain(&["x".repeat(600 * 1024)]);
    assert_eq!(wire.append("t", 0, &large), 0);
}

#[test]
fn a_session_ends_unless_the_same_user_renews_it_with_the_same_mechanism() {
    let node = node(1500);
    let mut wires = [(); 4].map(|()| {
        let mut wire = node.wire();
        assert_eq!(
            log_in(&mut wire, 2, "\0ann\0anns").session_lifetime_ms,
            1500
        );
        wire
    });
    let [renewed, renamed, switched, left] = &mut wires;
    eventually("the last session has ended, and so all have", || {
        ensure!(!is_served(left));
        Ok(())
    });
    await_log(&node, "after its session had ended");
    assert_eq!(log_in(renewed, 2, "\0ann\0anns").error_code, 0);
    assert_eq!(
        log_in(renamed, 2, "\0bob\0bobs").error_code,
        SaslAuthenticationFailed.code()
    );
    assert_eq!(
        offer(switched, 1, "SCRAM-SHA-256"),
        UnsupportedSaslMechanism.code()
    );
    assert!(renamed.is_closed() && switched.is_closed() && renewed.is_waiting());
}
