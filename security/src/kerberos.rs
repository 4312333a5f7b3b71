//! GSSAPI (RFC 4752), for authentication alone: TLS is what encrypts.

use std::sync::Arc;

use doppel_runtime::gss::{Context, Credential, default_realm};

use crate::KerberosRules;
use crate::sasl::{Denied, Session, Step, Turn};

/// The offer, and the choice, of no security layer.
const NO_LAYER: [u8; 4] = [1, 0, 0, 0];

pub struct KerberosClient {
    credential: Arc<Credential>,
    service: String,
}

impl KerberosClient {
    /// Without a keytab, the tickets are those of `kinit`, in `cache` or the usual place.
    pub fn new(
        service: &str,
        principal: Option<&str>,
        keytab: Option<&[u8]>,
        cache: Option<&str>,
    ) -> Result<Self, String> {
        let credential = match keytab {
            Some(keytab) => Credential::from_keytab(principal, check_keytab(keytab)?)?,
            None => Credential::from_cache(principal, cache)?,
        };
        Ok(Self {
            credential: Arc::new(credential),
            service: service.to_owned(),
        })
    }

    /// It blocks while it asks the KDC.
    pub(crate) fn begin(&self, host: &str) -> Result<(Initiation, Vec<u8>), String> {
        let service = format!("{}@{host}", self.service);
        let started = Context::initiator(self.credential.clone(), &service)
            .and_then(|mut it| Ok((it.step(&[])?, it)));
        let (first, context) = started.map_err(|cause| {
            format!("Kerberos gave no ticket for {}/{host}: {cause}; check the principal, its keytab, the service name and krb5.conf", self.service.escape_debug())
        })?;
        Ok((
            Initiation {
                context,
                has_chosen: false,
            },
            first,
        ))
    }
}

fn check_keytab(bytes: &[u8]) -> Result<&[u8], String> {
    match bytes {
        [5, 1 | 2, _, ..] => Ok(bytes),
        _ => Err("the keytab is empty, or is not a keytab".to_owned()),
    }
}

pub(crate) struct Initiation {
    context: Context,
    has_chosen: bool,
}

impl Initiation {
    pub(crate) fn step(&mut self, answer: &[u8]) -> Result<Turn, String> {
        let failed = |cause| {
            format!(
                "its Kerberos token is not valid ({cause}); check the service's keytab and the clocks"
            )
        };
        if !self.context.is_established() {
            return self.context.step(answer).map(Turn::Send).map_err(failed);
        }
        if std::mem::replace(&mut self.has_chosen, true) {
            return Ok(Turn::Done);
        }
        match self.context.unwrap(answer).map_err(failed)?[..] {
            [layers, _, _, _] if layers & NO_LAYER[0] != 0 => {
                self.context.wrap(&NO_LAYER).map(Turn::Send)
            }
            _ => Err("it wants a GSSAPI security layer, which Kafka does not use".to_owned()),
        }
    }
}

pub struct KerberosServer {
    credential: Arc<Credential>,
    rules: KerberosRules,
    default_realm: String,
}

impl KerberosServer {
    pub fn new(principal: &str, keytab: &[u8], rules: KerberosRules) -> Result<Self, String> {
        let credential = Credential::for_service(principal, check_keytab(keytab)?)?;
        let own_realm = principal.split_once('@').map(|it| it.1.to_owned());
        Ok(Self {
            credential: Arc::new(credential),
            rules,
            default_realm: default_realm().or(own_realm).unwrap_or_default(),
        })
    }

    pub(crate) fn begin(&self) -> Acceptance {
        Acceptance {
            context: Context::acceptor(self.credential.clone()),
            has_offered: false,
        }
    }
}

pub(crate) struct Acceptance {
    context: Context,
    has_offered: bool,
}

impl Acceptance {
    pub(crate) fn step(&mut self, server: &KerberosServer, token: &[u8]) -> Result<Step, Denied> {
        let failed = |cause| Denied {
            cause: format!("Kerberos refuses its token: {cause}"),
            ..Denied::openly("the Kerberos ticket is not valid for this service")
        };
        if !self.context.is_established() {
            let answer = self.context.step(token).map_err(failed)?;
            if !answer.is_empty() || !self.context.is_established() {
                return Ok(Step::Challenge(answer));
            }
        }
        if !std::mem::replace(&mut self.has_offered, true) {
            return self
                .context
                .wrap(&NO_LAYER)
                .map(Step::Challenge)
                .map_err(failed);
        }
        // Like Kafka, this ignores the user that the client may name after its choice.
        if self.context.unwrap(token).map_err(failed)?.first() != NO_LAYER.first() {
            return Err(Denied::malformed());
        }
        let name = self.context.peer().unwrap_or_default();
        let user = server
            .rules
            .apply(name, &server.default_realm)
            .filter(|it| !it.is_empty());
        let unmapped = || {
            Denied::openly(format!(
                "no rule of sasl.kerberos.principal.to.local.rules names a user for {name:?}"
            ))
        };
        Ok(Step::Done(
            Vec::new(),
            Session::of(&user.ok_or_else(unmapped)?),
        ))
    }
}
