//! The client's side of SCRAM.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use doppel_runtime::limits::PASSWORD_ITERATIONS;

use super::{Credential, Hash, ITERATIONS, attribute, bytes_of, escape, nonce, xor};
use crate::Secret;
use crate::sasl::Turn;
use crate::secret::are_equal;

/// No channel binding, and no other user to act as.
const HEADER: &str = "n,,";

pub(crate) struct ClientExchange {
    hash: Hash,
    password: Secret,
    /// Without its header.
    first: String,
    /// What the server must sign with, once the proof is out.
    signature: Option<Vec<u8>>,
}

impl ClientExchange {
    pub(crate) fn begin(hash: Hash, user: &str, password: &Secret) -> (Self, Vec<u8>) {
        let first = format!("n={},r={}", escape(user), nonce());
        let token = format!("{HEADER}{first}").into_bytes();
        let password = password.clone();
        (
            Self {
                hash,
                password,
                first,
                signature: None,
            },
            token,
        )
    }

    pub(crate) fn step(&mut self, answer: &[u8]) -> Result<Turn, String> {
        let answer = String::from_utf8_lossy(answer);
        match &self.signature {
            None => self.prove(&answer).map(Turn::Send).ok_or_else(|| {
                format!(
                    "its SCRAM challenge is malformed, or has fewer than {} iterations or more than {PASSWORD_ITERATIONS}; check the broker",
                    ITERATIONS.start()
                )
            }),
            Some(expected) if bytes_of(&answer, "v=").is_some_and(|it| are_equal(&it, expected)) => Ok(Turn::Done),
            Some(_) => Err("it could not prove that it knows the user; check the password, and that this is the right broker".to_owned()),
        }
    }

    fn prove(&mut self, challenge: &str) -> Option<Vec<u8>> {
        let nonce = attribute(challenge, "r=")
            .filter(|it| attribute(&self.first, "r=").is_some_and(|own| it.starts_with(own)))?;
        let (salt, iterations) = (
            bytes_of(challenge, "s=")?,
            attribute(challenge, "i=")?.parse().ok()?,
        );
        if !(*ITERATIONS.start()..=PASSWORD_ITERATIONS).contains(&iterations) {
            return None;
        }
        let hash = self.hash;
        let salted = hash.salted_password(self.password.expose(), &salt, iterations);
        let keys = Credential::from_salted_password(hash, &salted, salt, iterations);
        let last = format!("c={},r={nonce}", BASE64_STANDARD.encode(HEADER));
        let signed = format!("{},{challenge},{last}", self.first);
        let proof = xor(
            &hash.client_key(&salted),
            &hash.mac(&keys.stored_key, signed.as_bytes()),
        );
        self.signature = Some(hash.mac(&keys.server_key, signed.as_bytes()));
        Some(format!("{last},p={}", BASE64_STANDARD.encode(proof)).into_bytes())
    }
}

#[test]
fn a_challenge_may_ask_for_up_to_the_limit_of_iterations() {
    let answer = |count: u32| {
        let (mut exchange, _) = ClientExchange::begin(Hash::Sha256, "ann", &Secret::new("secret"));
        let nonce = attribute(&exchange.first, "r=").unwrap();
        exchange.step(format!("r={nonce}more,s=c2FsdA==,i={count}").as_bytes())
    };
    assert!(matches!(answer(PASSWORD_ITERATIONS), Ok(Turn::Send(_))));
    let refusal = answer(PASSWORD_ITERATIONS + 1).unwrap_err();
    assert!(refusal.contains("more than 1000000"), "{refusal}");
}
