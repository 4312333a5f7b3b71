//! The source's TLS listener. It takes one version and one cipher, so every system has the same.

use std::fs;

use anyhow::Result;
use doppel_harness::kafka::{Kafka, KafkaBuilder};
use doppel_harness::security::{Authority, Listener, Subject};

use super::args::Setting;
use super::report::TlsFigures;

const LISTENER: &str = "TLS";
const PROTOCOL: &str = "TLSv1.3";
/// The first choice of both Java and rustls.
const CIPHER: &str = "TLS_AES_256_GCM_SHA384";

pub struct Tls {
    listener: Listener,
    /// Under the names of Kafka's clients, which a mirror takes too.
    pub client_settings: Vec<Setting>,
    _authority: Authority,
}

impl Tls {
    pub fn new() -> Result<Self> {
        let authority = Authority::new()?;
        let listener = Listener::new(LISTENER, "SSL")
            .presenting(&authority.issue(&Subject::server())?)
            .trusting(authority.certificate())
            .set("ssl.enabled.protocols", PROTOCOL)
            .set("ssl.cipher.suites", CIPHER);
        let certificate = fs::read_to_string(authority.certificate())?;
        let client_settings = [
            ("security.protocol", "SSL"),
            ("ssl.truststore.type", "PEM"),
            ("ssl.truststore.certificates", &certificate),
        ];
        let owned = |(key, value): (&str, &str)| (key.to_owned(), value.to_owned());
        Ok(Self {
            listener,
            client_settings: client_settings.map(owned).into(),
            _authority: authority,
        })
    }

    pub fn source(&self, broker: KafkaBuilder) -> KafkaBuilder {
        broker.listener(self.listener.clone())
    }

    pub fn follower(&self, broker: KafkaBuilder) -> KafkaBuilder {
        (self.source(broker)).set("inter.broker.listener.name", LISTENER)
    }

    pub fn address(&self, source: &Kafka) -> String {
        source.bootstrap_of(LISTENER)
    }

    /// All that a broker has sent from this listener, by its own count.
    pub fn sent_bytes(&self, source: &Kafka, broker: usize) -> Result<u64> {
        let threads = "networkProcessor=*";
        let beans =
            format!("kafka.server:type=socket-server-metrics,listener={LISTENER},{threads}");
        Ok(source.metric(broker, &beans, "outgoing-byte-total")? as u64)
    }

    pub fn figures(&self) -> TlsFigures {
        TlsFigures {
            protocol: PROTOCOL.to_owned(),
            cipher: CIPHER.to_owned(),
            kernel_offers_tls: kernel_offers_tls(),
        }
    }
}

/// Built in, loaded, or a module that the first use would load.
fn kernel_offers_tls() -> bool {
    let read = |path: &str| fs::read_to_string(path).unwrap_or_default();
    let release = read("/proc/sys/kernel/osrelease");
    let protocols = read("/proc/sys/net/ipv4/tcp_available_ulp");
    protocols.split_whitespace().any(|it| it == "tls")
        || read(&format!("/lib/modules/{}/modules.dep", release.trim())).contains("/tls/tls.ko")
}
