//! SASL's messages, at a listener and at a client. Nobody gets in, or is believed, without the secret.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use doppel_security::Secret;
use doppel_security::oauth::{Endpoint, Expectations, Validator};
use doppel_security::sasl::{Acceptor, Login, Mechanism, SaslServer, Step, Turn};
use doppel_security::scram::{Credential, Hash};
use futures::executor::block_on;
use serde_json::{Value, json};

use crate::input::{join, pieces};

const USER: &str = "a=b";
const PASSWORD: &str = "right";

static SIGNER: LazyLock<Ed25519KeyPair> =
    LazyLock::new(|| Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap());

static SERVER: LazyLock<SaslServer> = LazyLock::new(|| {
    let scram = Hash::ALL.map(|hash| {
        let credential = Credential::from_password(hash, PASSWORD, 4096);
        Acceptor::Scram(hash, Some((USER.to_owned(), credential)))
    });
    let plain = Acceptor::Plain([(USER.to_owned(), Secret::new(PASSWORD))].into());
    let all = (scram.into_iter()).chain([plain, Acceptor::OAuthBearer(validator())]);
    SaslServer(all.map(|it| (Arc::new(it), None)).collect())
});

fn validator() -> Validator {
    let public = BASE64_URL_SAFE_NO_PAD.encode(SIGNER.public_key());
    let keys = json!({"keys": [{"kty": "OKP", "crv": "Ed25519", "kid": "k", "x": public}]});
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, keys.to_string()).unwrap();
    let expected = Expectations {
        audiences: vec!["kafka".to_owned()],
        issuer: Some("us".to_owned()),
        subject_claim: "sub".to_owned(),
        clock_skew: Duration::from_secs(30),
        refresh_interval: Duration::MAX,
    };
    let validator = Validator::new(Endpoint::File(file.path().to_owned()), expected);
    validator.refresh().unwrap();
    validator
}

/// The other side's nonce is random, so each `$` stands for it.
fn with_nonce(token: &[u8], of: &[u8]) -> Vec<u8> {
    let mut attributes = of.split(|&it| it == b',');
    let nonce = attributes.find_map(|it| it.strip_prefix(b"r="));
    Vec::from_iter(token.split(|&it| it == b'$')).join(nonce.unwrap_or(b"$"))
}

pub fn password_seeds() -> Vec<Vec<u8>> {
    let scram = |hash: Hash| {
        let proof = BASE64_STANDARD.encode(vec![1; hash.bytes()]);
        let tokens = ["n,,n=a=3Db,r=abc", &format!("c=biws,r=$,p={proof}")];
        [vec![hash.code() as u8], join(tokens)].concat()
    };
    let mut seeds = Vec::from(Hash::ALL.map(scram));
    seeds.push(format!("\0{USER}\0{USER}\0{PASSWORD}").into());
    seeds
}

/// The mechanism, then tokens. It counts as accepted if a password or a proof was looked at.
pub fn check_passwords(input: &[u8]) -> bool {
    let Some((&mechanism, tokens)) = input.split_first() else {
        return false;
    };
    let mechanism = Mechanism::NAMES[usize::from(mechanism) % 3];
    let (mut exchange, mut challenge) = (SERVER.begin(mechanism).unwrap(), Vec::new());
    for token in pieces(tokens) {
        match exchange.step(&with_nonce(token, &challenge), &|_, _| None) {
            Ok(Step::Challenge(next)) => challenge = next,
            Ok(Step::Done(_, session)) => {
                let right = ["", USER].map(|it| format!("{it}\0{USER}\0{PASSWORD}"));
                assert!(right.iter().any(|it| it.as_bytes() == token));
                assert_eq!((mechanism, session.principal.name()), ("PLAIN", USER));
                return true;
            }
            Err(denied) => {
                assert!(!denied.cause.contains(char::is_control));
                return denied.told.contains("Invalid username or password");
            }
        }
    }
    false
}

pub fn challenge_seeds() -> Vec<Vec<u8>> {
    vec![join(["r=$more,s=c2FsdA==,i=4096", "v=c2lnbmF0dXJl"])]
}

/// A server's two SCRAM messages. It counts as accepted if the client sends its proof.
pub fn check_challenge(input: &[u8]) -> bool {
    // A count of iterations that is allowed can take a second.
    let mut numbers = input.split(|it| !it.is_ascii_digit());
    if numbers.any(|it| (5..=6).contains(&it.len())) {
        return false;
    }
    let login = Arc::new(Login::Scram {
        hash: Hash::Sha256,
        user: USER.to_owned(),
        password: Secret::new(PASSWORD),
    });
    let (mut client, Turn::Send(first)) = block_on(login.begin("host").next(Vec::new())).unwrap()
    else {
        panic!("the client speaks first");
    };
    let mut has_proved = false;
    for answer in pieces(input) {
        let Ok((next, turn)) = block_on(client.next(with_nonce(answer, &first))) else {
            break;
        };
        assert!(turn != Turn::Done, "it believes a server without the key");
        (client, has_proved) = (next, true);
    }
    has_proved
}

pub fn token_seeds() -> Vec<Vec<u8>> {
    let claims = r#"{"sub":"ann","aud":["kafka"],"iss":"us","nbf":1,"exp":99999999999}"#;
    let header = r#"{"alg":"EdDSA","kid":"k"}"#;
    vec![join([
        "n,a=ann,\x01auth=Bearer $\x01x=y\x01\x01",
        header,
        claims,
    ])]
}

/// An OAUTHBEARER message, where `$` stands for a token that is signed over the two pieces that follow.
pub fn check_token(input: &[u8]) -> bool {
    let [message, header, claims] = pieces(input)[..] else {
        return false;
    };
    let encode = |bytes: &[u8]| BASE64_URL_SAFE_NO_PAD.encode(bytes);
    let signed = format!("{}.{}", encode(header), encode(claims));
    let token = format!(
        "{signed}.{}",
        encode(SIGNER.sign(signed.as_bytes()).as_ref())
    );
    let filled = Vec::from_iter(message.split(|&it| it == b'$')).join(token.as_bytes());
    let mut exchange = SERVER.begin("OAUTHBEARER").unwrap();
    let Ok(Step::Done(_, session)) = exchange.step(&filled, &|_, _| None) else {
        assert!(exchange.step(b"\x01", &|_, _| None).is_err());
        return false;
    };
    let claims: Value = serde_json::from_slice(claims).unwrap();
    assert!(message.contains(&b'$') && session.lifetime.is_some());
    assert_eq!(
        claims["sub"].as_str().unwrap().trim(),
        session.principal.name()
    );
    assert!(claims["exp"].as_f64().unwrap() * 1000.0 > doppel_runtime::now_ms() as f64 - 60e3);
    let names = |claim: &str, name: &str| claims[claim].to_string().contains(&format!("{name:?}"));
    assert!(names("aud", "kafka") && names("iss", "us"));
    true
}
