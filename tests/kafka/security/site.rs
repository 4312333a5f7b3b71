//! What these tests share: an authority, a token endpoint, a KDC, the listeners that rely on them,
//! a Kafka that has all of those, and one JVM for the Java clients.

use std::path::PathBuf;
use std::process::Command;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use doppel_harness::NodeBuilder;
use doppel_harness::kafka::{Kafka, Release};
use doppel_harness::security::{
    Authority, Identity, Kdc, Keytab, Listener, Subject, TokenEndpoint,
};
use kafka_protocol::messages::CreateAclsRequest;
use kafka_protocol::messages::create_acls_request::AclCreation;
use serde_json::json;

use crate::peer::Java;
use crate::rig::calls::text;
use crate::rig::{DOPPEL, Doppel, Outcome, Wire, run};

/// Each is a user's name and password.
pub const PLAIN_USER: (&str, &str) = ("paula", "plain-7Kq2vXw9Lm");
pub const SCRAM_256_USER: (&str, &str) = ("sam", "scram-4Rt8bNc3Yh");
/// SCRAM escapes `=` and `,` in a name, and JAAS ends an entry at `;`.
pub const SCRAM_512_USER: (&str, &str) = ("sue=a,b", "scram 9Fd;5=Gj,1#Zp");
pub const OAUTH_CLIENT: (&str, &str) = ("olga", "oauth-2Hs6mWe8Tb");
/// Holds the password of [`SCRAM_256_USER`], for every client and for no node.
pub const PASSWORD_VARIABLE: &str = "TEST_SCRAM_PASSWORD";
pub const HOUR: Duration = Duration::from_secs(3600);

/// Kafka ends a session that re-authenticates twice in a second, and a busy host needs a margin.
pub const BRIEF_SESSION: Duration = Duration::from_secs(4);

pub struct Site {
    pub authority: Authority,
    pub server: Identity,
    pub self_signed: Identity,
    pub tokens: TokenEndpoint,
    pub kdc: Kdc,
    pub service: Keytab,
    /// `kim`, and `etl/batch`.
    pub kerberos_users: [Keytab; 2],
}

pub static SITE: LazyLock<Site> = LazyLock::new(|| {
    let (authority, kdc) = (Authority::new().unwrap(), Kdc::start().unwrap());
    let tokens = TokenEndpoint::start().unwrap();
    tokens.admit(OAUTH_CLIENT.0, OAUTH_CLIENT.1, HOUR, None);
    // A service whose keys no broker has.
    kdc.add("other/localhost").unwrap();
    Site {
        server: authority.issue(&Subject::server().rsa()).unwrap(),
        self_signed: authority.self_signed(&Subject::server()).unwrap(),
        service: kdc.add("kafka/localhost").unwrap(),
        kerberos_users: ["kim", "etl/batch"].map(|name| kdc.add(name).unwrap()),
        authority,
        tokens,
        kdc,
    }
});

impl Site {
    pub fn trust(&self) -> PathBuf {
        self.authority.certificate().to_owned()
    }

    #[track_caller]
    pub fn issue(&self, subject: Subject) -> Identity {
        self.authority.issue(&subject).unwrap()
    }

    /// A certificate of X.509 version 1 where the host's OpenSSL still makes those.
    pub fn issue_as_old_guides_do(&self, name: &str) -> Identity {
        let issued = self.authority.issue_with_openssl(&Subject::named(name));
        issued.unwrap()
    }

    /// A listener with every mechanism.
    pub fn sasl(&self, name: &str, protocol: &str) -> Listener {
        let rules = "RULE:[2:$1%$2](.*%batch)s/%/-/,DEFAULT";
        Listener::new(name, protocol)
            .plain(&[PLAIN_USER])
            .scram()
            .oauth(&self.tokens)
            .kerberos(&self.kdc, &self.service)
            .set("sasl.kerberos.principal.to.local.rules", rules)
    }

    /// The same over TLS, with sessions that end.
    pub fn expiring(&self, name: &str, session: Duration) -> Listener {
        (self.sasl(name, "SASL_SSL").presenting(&self.server))
            .set("connections.max.reauth.ms", session.as_millis())
    }

    /// Those that the clients of `clients.rs` use, on Kafka and on doppel alike.
    pub fn listeners(&self) -> Vec<Listener> {
        let tls = |name, identity: &Identity| Listener::new(name, "SSL").presenting(identity);
        let only_1_2 = |it: Listener| it.set("ssl.enabled.protocols", "TLSv1.2");
        let mutual = |name| tls(name, &self.server).mutual(&self.trust());
        let rules = "RULE:^CN=(.*?),OU=ops,.*$/$1/U,DEFAULT";
        let version_1 = self.issue_as_old_guides_do("CN=localhost");
        let elsewhere = self.issue(Subject::server().hosts(&["elsewhere.test"]));
        vec![
            tls("TLS", &self.server),
            mutual("MUTUAL"),
            only_1_2(mutual("MAPPED")).set("ssl.principal.mapping.rules", rules),
            tls("CNONLY", &self.issue(Subject::named("CN=localhost"))).by_name(),
            tls("V1", &version_1).by_name(),
            only_1_2(tls("V1OLD", &version_1)).by_name(),
            tls("SELFSIGNED", &self.self_signed),
            tls("ELSEWHERE", &elsewhere),
            self.sasl("SASL", "SASL_SSL").presenting(&self.server),
            self.sasl("CLEAR", "SASL_PLAINTEXT"),
        ]
    }

    /// All that a client finds in its environment.
    fn environment(&self) -> [(&'static str, String); 2] {
        [
            ("KRB5_CONFIG", self.kdc.config().display().to_string()),
            (PASSWORD_VARIABLE, SCRAM_256_USER.1.to_owned()),
        ]
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.envs(self.environment());
        command
    }
}

/// Runs `doppel` with the words of `line`, in a client's environment.
#[track_caller]
pub fn cli(server: &str, line: &str) -> Outcome {
    let mut command = SITE.command(DOPPEL);
    command.args(line.split(' '));
    run(command.args(["--bootstrap-server", server]), "")
}

/// The tests take turns with it, so none holds it while it waits for Kafka to start.
pub fn java() -> MutexGuard<'static, Java> {
    static JAVA: LazyLock<Mutex<Java>> = LazyLock::new(|| {
        let java = Java::start_in(&[(PASSWORD_VARIABLE, SCRAM_256_USER.1)]);
        let properties = json!({"config": {
            "java.security.krb5.conf": SITE.kdc.config(),
            "org.apache.kafka.sasl.oauthbearer.allowed.urls": SITE.tokens.token_url(),
        }});
        java.call::<()>("setSystemProperties", properties).unwrap();
        Mutex::new(java)
    });
    JAVA.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Its metrics are by listener, so a test that reads them has listeners of its own.
pub fn kafka() -> &'static Kafka {
    static KAFKA: LazyLock<Kafka> = LazyLock::new(|| {
        let expired = SITE.issue(Subject::server().expired());
        let brief = ["BRIEFPLAIN", "BRIEFSCRAM", "BRIEFGSSAPI", "ROTATING"];
        let mut listeners = SITE.listeners();
        listeners.extend(brief.map(|name| SITE.expiring(name, BRIEF_SESSION)));
        listeners.extend([
            // Here the token's end is what ends a session.
            SITE.expiring("BRIEFOAUTH", HOUR),
            Listener::new("EXPIRED", "SSL").presenting(&expired),
            Listener::new("ONLYPLAIN", "SASL_PLAINTEXT").plain(&[PLAIN_USER]),
        ]);
        let builder = (Kafka::builder(Release::MAIN).authorizer())
            .set("allow.everyone.if.no.acl.found", true)
            .set("num.network.threads", 1);
        let builder = (listeners.into_iter()).fold(builder, |it, listener| it.listener(listener));
        let kafka = builder.start().unwrap();
        add_scram_users(&kafka.bootstrap());
        kafka
    });
    &KAFKA
}

/// A node that can reach the KDC, and has only a plain listener.
pub fn destination() -> Doppel {
    Doppel::start_with(with_kerberos)
}

pub fn with_kerberos(node: NodeBuilder) -> NodeBuilder {
    node.env("KRB5_CONFIG", SITE.kdc.config().display())
}

/// A node with the listeners, the users and the authorizer that [`kafka`] has.
pub fn secured_node() -> Doppel {
    let doppel = Doppel::start_with(|node| {
        let node = node
            .listener(SITE.expiring("BRIEF", BRIEF_SESSION / 2))
            .set(
                "authorizer.class.name",
                "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            )
            .set("super.users", "User:ANONYMOUS")
            .set("allow.everyone.if.no.acl.found", true);
        (SITE.listeners().into_iter()).fold(node, NodeBuilder::listener)
    });
    add_scram_users(doppel.address());
    doppel
}

fn add_scram_users(cluster: &str) {
    for (mechanism, (user, password)) in [
        ("SCRAM-SHA-256", SCRAM_256_USER),
        ("SCRAM-SHA-512", SCRAM_512_USER),
    ] {
        java().set_scram_user(cluster, mechanism, user, password);
    }
    // A broker applies the metadata in order, so it has the users once it has this.
    Wire::connect(cluster).create_topic("users-added", 1);
}

/// Creates a topic that only this user, and the plain listener, may use.
pub fn create_topic_for(cluster: &str, topic: &str, user: &str) {
    let (on_topic, literal, all, allow) = (2, 3, 2, 3);
    let binding = AclCreation::default()
        .with_resource_type(on_topic)
        .with_resource_name(text(topic))
        .with_resource_pattern_type(literal)
        .with_principal(text(&format!("User:{user}")))
        .with_host(text("*"))
        .with_operation(all)
        .with_permission_type(allow);
    let mut wire = Wire::connect(cluster);
    let request = CreateAclsRequest::default().with_creations(vec![binding]);
    let created = wire.call(3, &request);
    assert_eq!(created.results[0].error_code, 0, "{created:?}");
    wire.create_topic(topic, 1);
}
