//! The server's side of SCRAM.

use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::credential::SALT_BYTES;
use super::{Credential, Hash, ITERATIONS, attribute, bytes_of, nonce, xor};
use crate::sasl::{Denied, Session, Step};
use crate::secret::{are_equal, random};

pub(crate) struct ServerExchange {
    hash: Hash,
    /// `None` if there is no such user.
    user: Option<String>,
    credential: Credential,
    header: String,
    nonce: String,
    /// The first two messages, which both proofs cover.
    opening: String,
}

impl ServerExchange {
    pub(crate) fn begin(
        hash: Hash,
        token: &[u8],
        find: impl Fn(&str) -> Option<Credential>,
    ) -> Result<(Self, Vec<u8>), Denied> {
        let text = str::from_utf8(token).map_err(|_| Denied::malformed())?;
        let ["n" | "y", acting_as, first] = Vec::from_iter(text.splitn(3, ','))[..] else {
            return Err(Denied::malformed());
        };
        let named = attribute(first, "n=").zip(attribute(first, "r="));
        let (name, theirs) = named
            .filter(|_| first.starts_with("n="))
            .ok_or_else(Denied::malformed)?;
        if !acting_as.is_empty() && acting_as.strip_prefix("a=") != Some(name) {
            return Err(Denied::other_user());
        }
        if attribute(first, "tokenauth=").is_some_and(|it| it.eq_ignore_ascii_case("true")) {
            return Err(Denied::openly("doppel has no delegation tokens"));
        }
        let user = name.replace("=2C", ",").replace("=3D", "=");
        let (credential, user) = match find(&user) {
            Some(credential) => (credential, Some(user)),
            None => (decoy(hash, name), None),
        };
        let nonce = format!("{theirs}{}", nonce());
        let salt = BASE64_STANDARD.encode(&credential.salt);
        let challenge = format!("r={nonce},s={salt},i={}", credential.iterations);
        let exchange = Self {
            hash,
            user,
            credential,
            header: text[..text.len() - first.len()].to_owned(),
            nonce,
            opening: format!("{first},{challenge}"),
        };
        Ok((exchange, challenge.into_bytes()))
    }

    pub(crate) fn finish(&self, token: &[u8]) -> Result<Step, Denied> {
        let Self {
            hash, credential, ..
        } = self;
        let parts = str::from_utf8(token).ok().and_then(|text| {
            let (last, proof) = text.rsplit_once(',')?;
            // Before 2.6.1, librdkafka puts its own nonce in front once more.
            attribute(last, "r=").filter(|it| it.ends_with(&self.nonce))?;
            bytes_of(last, "c=").filter(|it| it == self.header.as_bytes())?;
            Some((
                last,
                bytes_of(proof, "p=").filter(|it| it.len() == hash.bytes())?,
            ))
        });
        let (last, proof) = parts.ok_or_else(Denied::malformed)?;
        let signed = format!("{},{last}", self.opening).into_bytes();
        let client_key = xor(&proof, &hash.mac(&credential.stored_key, &signed));
        let is_right = are_equal(&hash.digest(&client_key), &credential.stored_key);
        let user = self.user.as_deref();
        let user = user
            .filter(|_| is_right)
            .ok_or_else(|| Denied::wrong_password(user))?;
        let signature = BASE64_STANDARD.encode(hash.mac(&credential.server_key, &signed));
        Ok(Step::Done(
            format!("v={signature}").into_bytes(),
            Session::of(user),
        ))
    }
}

/// For a user that does not exist. Its salt is the same at each try, as a real one's is.
fn decoy(hash: Hash, name: &str) -> Credential {
    static KEY: LazyLock<[u8; 32]> = LazyLock::new(random);
    let salt = hash.mac(&*KEY, name.as_bytes())[..SALT_BYTES].to_vec();
    Credential::from_salted_password(hash, &*KEY, salt, *ITERATIONS.start())
}
