//! An OAuth server on loopback: tokens for client credentials, and the key that signs them.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::{KeyPair, KeySize, PublicKeyComponents};
use aws_lc_rs::signature::{KeyPair as _, RSA_PKCS1_SHA256};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};

const KEY_ID: &str = "only";
const REQUEST_BYTES: u64 = 64 * 1024;
const READ_TIMEOUT: Duration = Duration::from_secs(120);
/// Far beyond the clock skew that a broker allows.
const EXPIRED_SINCE_SECONDS: u64 = 3600;

/// Why a broker must refuse a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    Expired,
    /// Signed by another key, under the right key's ID.
    WrongSignature,
    WrongAudience,
    WrongIssuer,
    /// Its algorithm is `none`.
    Unsigned,
}

/// It serves until it is dropped.
#[derive(Debug)]
pub struct TokenEndpoint {
    address: SocketAddr,
    issuer: Option<Arc<Issuer>>,
}

#[derive(Debug)]
struct Issuer {
    key: KeyPair,
    clients: Mutex<BTreeMap<String, Client>>,
}

#[derive(Debug)]
struct Client {
    secret: String,
    lifetime: Duration,
    flaw: Option<Flaw>,
    issued: Vec<String>,
}

impl TokenEndpoint {
    pub const AUDIENCE: &str = "brokers";
    pub const ISSUER: &str = "doppel-harness";

    pub fn start() -> Result<Self> {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let issuer = Arc::new(Issuer {
            key: KeyPair::generate(KeySize::Rsa2048)?,
            clients: Mutex::default(),
        });
        let (address, served) = (socket.local_addr()?, Arc::downgrade(&issuer));
        thread::spawn(move || serve(&socket, &served));
        let issuer = Some(issuer);
        Ok(Self { address, issuer })
    }

    pub fn token_url(&self) -> String {
        format!("http://{}/token", self.address)
    }

    pub fn jwks_url(&self) -> String {
        format!("http://{}/jwks", self.address)
    }

    /// Adds or replaces a client, whose ID is its tokens' subject. The ID and the secret must need
    /// no percent-encoding.
    pub fn admit(&self, id: &str, secret: &str, lifetime: Duration, flaw: Option<Flaw>) {
        let client = Client {
            secret: secret.to_owned(),
            lifetime,
            flaw,
            issued: Vec::new(),
        };
        self.issuer().clients().insert(id.to_owned(), client);
    }

    /// The tokens that a client has fetched, one for each request.
    pub fn issued_to(&self, id: &str) -> Vec<String> {
        let clients = self.issuer().clients();
        clients.get(id).map_or(Vec::new(), |it| it.issued.clone())
    }

    /// A token without a request.
    pub fn mint(&self, subject: &str, lifetime: Duration, flaw: Option<Flaw>) -> Result<String> {
        self.issuer().mint(subject, lifetime, flaw)
    }

    fn issuer(&self) -> &Issuer {
        self.issuer.as_ref().expect("only a drop takes it")
    }
}

impl Drop for TokenEndpoint {
    fn drop(&mut self) {
        self.issuer = None;
        // Wakes the thread, which then finds the issuer gone.
        drop(TcpStream::connect(self.address));
    }
}

fn serve(socket: &TcpListener, issuer: &Weak<Issuer>) {
    for stream in socket.incoming().flatten() {
        let Some(issuer) = issuer.upgrade() else {
            return;
        };
        // A failure closes the connection, which the client reports.
        thread::spawn(move || drop(issuer.answer(&stream)));
    }
}

impl Issuer {
    fn clients(&self) -> MutexGuard<'_, BTreeMap<String, Client>> {
        self.clients.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn answer(&self, mut stream: &TcpStream) -> Result<()> {
        stream.set_read_timeout(Some(READ_TIMEOUT))?;
        let mut request = BufReader::new(stream.take(REQUEST_BYTES));
        let lines = request.by_ref().lines().map_while(Result::ok);
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        let header = |name: &str| {
            let mut fields = head.iter().filter_map(|line| line.split_once(':'));
            Some(fields.find(|it| it.0.eq_ignore_ascii_case(name))?.1.trim())
        };
        let (length, mut form) = (header("content-length").unwrap_or("0"), String::new());
        request.take(length.parse()?).read_to_string(&mut form)?;
        let (status, body) = match head.first().context("no request")? {
            line if line.starts_with("GET /jwks ") => ("200 OK", self.key_set()),
            line if line.starts_with("POST /token ") => {
                self.grant(header("authorization"), &form)?
            }
            _ => ("404 Not Found", json!({"error": "not_found"})),
        };
        let body = body.to_string();
        let response = format!(
            "HTTP/1.1 {status}\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\
             Connection: close\r\n\r\n{body}",
            body.len()
        );
        Ok(stream.write_all(response.as_bytes())?)
    }

    fn grant(&self, authorization: Option<&str>, form: &str) -> Result<(&'static str, Value)> {
        if !(form.split('&')).any(|it| it == "grant_type=client_credentials") {
            let error = json!({"error": "unsupported_grant_type"});
            return Ok(("400 Bad Request", error));
        }
        let basic = authorization.and_then(|it| it.strip_prefix("Basic "));
        let credentials = String::from_utf8(BASE64_STANDARD.decode(basic.unwrap_or(""))?)?;
        let (id, secret) = credentials.split_once(':').unwrap_or_default();
        let mut clients = self.clients();
        let Some(client) = clients.get_mut(id).filter(|it| it.secret == secret) else {
            return Ok(("401 Unauthorized", json!({"error": "invalid_client"})));
        };
        let token = self.mint(id, client.lifetime, client.flaw)?;
        client.issued.push(token.clone());
        let seconds = client.lifetime.as_secs();
        let body = json!({"access_token": token, "token_type": "Bearer", "expires_in": seconds});
        Ok(("200 OK", body))
    }

    fn key_set(&self) -> Value {
        let key = PublicKeyComponents::<Vec<u8>>::from(self.key.public_key());
        let [n, e] = [key.n, key.e].map(|it| BASE64_URL_SAFE_NO_PAD.encode(it));
        json!({"keys": [{"kty": "RSA", "use": "sig", "alg": "RS256", "kid": KEY_ID, "n": n, "e": e}]})
    }

    fn mint(&self, subject: &str, lifetime: Duration, flaw: Option<Flaw>) -> Result<String> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
        let mut header = json!({"alg": "RS256", "typ": "JWT", "kid": KEY_ID});
        let mut claims = json!({
            "sub": subject, "aud": TokenEndpoint::AUDIENCE, "iss": TokenEndpoint::ISSUER,
            "iat": now, "exp": now + lifetime.as_secs(), "jti": fastrand::u64(..).to_string(),
        });
        let mut other_key = None;
        match flaw {
            Some(Flaw::Expired) => {
                claims["exp"] = (now - EXPIRED_SINCE_SECONDS).into();
                claims["iat"] = (now - EXPIRED_SINCE_SECONDS - lifetime.as_secs()).into();
            }
            Some(Flaw::WrongSignature) => other_key = Some(KeyPair::generate(KeySize::Rsa2048)?),
            Some(Flaw::WrongAudience) => claims["aud"] = "others".into(),
            Some(Flaw::WrongIssuer) => claims["iss"] = "another".into(),
            Some(Flaw::Unsigned) => header = json!({"alg": "none"}),
            None => {}
        }
        let parts = [header, claims].map(|it| BASE64_URL_SAFE_NO_PAD.encode(it.to_string()));
        let (signed, mut signature) = (parts.join("."), Vec::new());
        if flaw != Some(Flaw::Unsigned) {
            let (key, random) = (other_key.as_ref().unwrap_or(&self.key), SystemRandom::new());
            signature.resize(key.public_modulus_len(), 0);
            key.sign(
                &RSA_PKCS1_SHA256,
                &random,
                signed.as_bytes(),
                &mut signature,
            )?;
        }
        Ok([signed, BASE64_URL_SAFE_NO_PAD.encode(signature)].join("."))
    }
}
