//! The `client.properties` files of these tests, each in a folder with all that it names.

use std::fs;
use std::path::{Path, PathBuf};

use doppel_harness::security::{Identity, Keytab, Store, StoreType, Subject};
use serde_json::json;
use tempfile::TempDir;

use super::search::Secret;
use super::site::{
    OAUTH_CLIENT, PASSWORD_VARIABLE, PLAIN_USER, SCRAM_256_USER, SCRAM_512_USER, SITE,
    create_topic_for, java,
};
use crate::peer::{Consumed, records};
use crate::rig::scratch_dir;

pub const STORE_PASSWORD: &str = "store-6Vn3cJx7Qa";
pub const KEY_PASSWORD: &str = "key-8Bw4dPy2Ue";
pub const SECURITY: &str = "org.apache.kafka.common.security";
const PROVIDERS: &str = "org.apache.kafka.common.config.provider";

pub struct Client {
    /// Also that of its topic and its mirror.
    pub name: &'static str,
    pub listener: &'static str,
    /// What a broker must call it.
    pub user: &'static str,
    pub secrets: Vec<Secret>,
    lines: Vec<String>,
    folder: TempDir,
}

impl Client {
    pub fn new(name: &'static str, listener: &'static str) -> Self {
        Self {
            name,
            listener,
            user: "ANONYMOUS",
            secrets: Vec::new(),
            lines: Vec::new(),
            folder: scratch_dir(),
        }
    }

    /// One that trusts the site's authority, through a PEM file.
    pub fn over(protocol: &str, name: &'static str, listener: &'static str) -> Self {
        let client = Self::new(name, listener).set("security.protocol", protocol);
        match protocol.ends_with("SSL") {
            true => client.trusting(&SITE.trust()),
            false => client,
        }
    }

    /// Writes the properties, and gives their path.
    pub fn file(&self) -> String {
        let file = self.path("client.properties");
        fs::write(&file, self.lines.join("\n") + "\n").unwrap();
        file.display().to_string()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn known_as(mut self, user: &'static str) -> Self {
        self.user = user;
        self
    }

    /// A value of several lines is continued as Kafka's manual shows it for PEM.
    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        let value = value.to_string().trim_end().replace('\n', " \\\n    ");
        self.lines.push(format!("{key}={value}"));
        self
    }

    pub fn set_secret(self, key: &str, value: &str) -> Self {
        self.keeping(Secret::text(value)).set(key, value)
    }

    pub fn keeping(mut self, secrets: impl IntoIterator<Item = Secret>) -> Self {
        self.secrets.extend(secrets);
        self
    }

    /// Sets `key` to the path of a copy of `file`.
    pub fn set_copy(self, key: &str, file: &Path) -> Self {
        let copy = self.path(key);
        fs::copy(file, &copy).unwrap();
        self.set(key, copy.display())
    }

    fn set_store(self, key: &str, store: &Store) -> Self {
        let file = self.path(key);
        java().write_store(store, &file);
        self.set(key, file.display())
    }

    pub fn trusting(self, certificate: &Path) -> Self {
        self.set("ssl.truststore.type", "PEM")
            .set_copy("ssl.truststore.location", certificate)
    }

    pub fn presenting(self, identity: &Identity) -> Self {
        self.set("ssl.keystore.type", "PEM")
            .set_copy("ssl.keystore.location", &identity.key_store)
            .keeping(Secret::key(identity))
    }

    /// For PLAIN and SCRAM.
    pub fn password(self, mechanism: &str, (user, password): (&'static str, &str)) -> Self {
        self.password_from(mechanism, (user, password), password)
    }

    fn password_from(
        self,
        mechanism: &str,
        (user, password): (&'static str, &str),
        text: &str,
    ) -> Self {
        let module = match mechanism {
            "PLAIN" => "plain.PlainLoginModule",
            _ => "scram.ScramLoginModule",
        };
        let jaas =
            format!("{SECURITY}.{module} required\nusername=\"{user}\"\npassword=\"{text}\";");
        self.login(mechanism, user, &jaas)
            .keeping(Secret::text(password))
    }

    pub fn oauth(self, (id, secret): (&'static str, &str)) -> Self {
        self.oauth_with(id, &format!("clientId=\"{id}\" clientSecret=\"{secret}\""))
            .keeping(Secret::text(secret))
    }

    fn oauth_with(self, id: &'static str, options: &str) -> Self {
        let package = format!("{SECURITY}.oauthbearer");
        let jaas = format!("{package}.OAuthBearerLoginModule required {options};");
        let handler = format!("{package}.OAuthBearerLoginCallbackHandler");
        self.login("OAUTHBEARER", id, &jaas)
            .set("sasl.login.callback.handler.class", handler)
            .set(
                "sasl.oauthbearer.token.endpoint.url",
                SITE.tokens.token_url(),
            )
    }

    pub fn kerberos(self, user: &'static str, keytab: &Keytab) -> Self {
        let copy = Keytab {
            file: self.path("keytab"),
            ..keytab.clone()
        };
        fs::copy(&keytab.file, &copy.file).unwrap();
        self.login("GSSAPI", user, &copy.jaas())
            .set("sasl.kerberos.service.name", "kafka")
            .keeping(Secret::keytab(keytab))
    }

    pub fn login(self, mechanism: &str, user: &'static str, jaas: &str) -> Self {
        (self.known_as(user).set("sasl.mechanism", mechanism)).set("sasl.jaas.config", jaas)
    }

    fn provider(self, name: &str, class: &str) -> Self {
        let key = format!("config.providers.{name}.class");
        (self.set("config.providers", name)).set(&key, format!("{PROVIDERS}.{class}"))
    }
}

/// Every way to log in, and every way to write that down.
pub fn all() -> Vec<Client> {
    [tls(), mutual_tls(), sasl()]
        .into_iter()
        .flatten()
        .collect()
}

fn bare(name: &'static str, listener: &'static str) -> Client {
    Client::new(name, listener).set("security.protocol", "SSL")
}

fn trust_store(store_type: StoreType) -> Store {
    Store::trusting(store_type, &SITE.trust(), STORE_PASSWORD)
}

fn tls() -> Vec<Client> {
    let location = "ssl.truststore.location";
    vec![
        Client::over("SSL", "pem-file", "TLS"),
        bare("jks-without-password", "TLS").set_store(location, &trust_store(StoreType::Jks)),
        // The default type is JKS, but keytool writes PKCS12, and Java takes one for the other.
        bare("pkcs12-called-jks", "TLS")
            .set_store(location, &trust_store(StoreType::Pkcs12))
            .set_secret("ssl.truststore.password", STORE_PASSWORD),
        Client::over("SSL", "common-name-only", "CNONLY"),
        Client::over("SSL", "x509-v1", "V1"),
        Client::over("SSL", "x509-v1-over-tls-1-2", "V1OLD"),
        bare("self-signed", "SELFSIGNED").trusting(&SITE.self_signed.certificate),
        Client::over("SSL", "no-host-check", "ELSEWHERE")
            .set("ssl.endpoint.identification.algorithm", ""),
    ]
}

fn mutual_tls() -> Vec<Client> {
    let read = |file: &Path| fs::read_to_string(file).unwrap();
    let (carl, rita) = ("CN=carl,OU=dev,O=shop", "CN=rita,OU=ops,O=shop");
    let elliptic = SITE.issue(Subject::named(carl));
    let rsa = SITE.issue(Subject::named(rita).rsa());
    let encrypted = elliptic.encrypted(["-v1", "PBE-SHA1-3DES"], KEY_PASSWORD);
    let jks = Store::holding(StoreType::Jks, &rsa, STORE_PASSWORD).key_password(KEY_PASSWORD);
    let pkcs12 = Store::holding(StoreType::Pkcs12, &rsa, STORE_PASSWORD);
    let with_stores = |client: Client, keys: &Store, trusted| {
        (client.set_store("ssl.keystore.location", keys))
            .set_secret("ssl.keystore.password", STORE_PASSWORD)
            .set_store("ssl.truststore.location", &trust_store(trusted))
            .set("ssl.truststore.password", STORE_PASSWORD)
            .keeping(Secret::key(&rsa))
    };
    vec![
        bare("pem-inline", "MUTUAL")
            .set("ssl.truststore.type", "PEM")
            .set("ssl.truststore.certificates", read(&SITE.trust()))
            .set("ssl.keystore.type", "PEM")
            .set(
                "ssl.keystore.certificate.chain",
                read(&elliptic.certificate),
            )
            .set("ssl.keystore.key", read(&elliptic.key))
            .keeping(Secret::key(&elliptic))
            .known_as(carl),
        // No rule matches this name.
        Client::over("SSL", "pem-encrypted", "MAPPED")
            .presenting(&encrypted.unwrap())
            .set_secret("ssl.key.password", KEY_PASSWORD)
            .keeping(Secret::key(&elliptic))
            .known_as(carl),
        with_stores(bare("jks", "MUTUAL"), &jks, StoreType::Jks)
            .set_secret("ssl.key.password", KEY_PASSWORD)
            .known_as(rita),
        with_stores(bare("pkcs12", "MAPPED"), &pkcs12, StoreType::Pkcs12)
            .set("ssl.keystore.type", "PKCS12")
            .set("ssl.truststore.type", "PKCS12")
            .known_as("RITA"),
        Client::over("SSL", "x509-v1-client", "MUTUAL")
            .presenting(&SITE.issue_as_old_guides_do("CN=vera"))
            .known_as("CN=vera"),
    ]
}

fn sasl() -> Vec<Client> {
    let secured = |name| Client::over("SASL_SSL", name, "SASL");
    let clear = |name| Client::over("SASL_PLAINTEXT", name, "CLEAR");
    let from_file = secured("plain-from-file").provider("file", "FileConfigProvider");
    let vault = from_file.path("vault.properties");
    fs::write(&vault, format!("password={}\n", PLAIN_USER.1)).unwrap();
    let in_file = format!("${{file:{}:password}}", vault.display());
    let in_environment = format!("${{env:{PASSWORD_VARIABLE}}}");
    let [kim, etl] = &SITE.kerberos_users;
    let credentials = "sasl.oauthbearer.client.credentials.client";
    vec![
        from_file.password_from("PLAIN", PLAIN_USER, &in_file),
        clear("plain").password("PLAIN", PLAIN_USER),
        secured("scram-256-from-environment")
            .provider("env", "EnvVarConfigProvider")
            .password_from("SCRAM-SHA-256", SCRAM_256_USER, &in_environment),
        secured("scram-512").password("SCRAM-SHA-512", SCRAM_512_USER),
        secured("oauth").oauth(OAUTH_CLIENT),
        clear("oauth-outside-jaas")
            .oauth_with(OAUTH_CLIENT.0, "")
            .set(&format!("{credentials}.id"), OAUTH_CLIENT.0)
            .set_secret(&format!("{credentials}.secret"), OAUTH_CLIENT.1),
        secured("gssapi").kerberos("kim", kim),
        clear("gssapi-by-rule").kerberos("etl-batch", etl),
    ]
}

/// Creates the client's topic. Kafka's producer and consumer then use it, with the file as it is.
pub fn assert_java_works(client: &Client, cluster: &str, listener: &str) {
    let name = client.name;
    create_topic_for(cluster, name, client.user);
    let (java, file) = (java(), client.file());
    // The last one is many TLS records long.
    let sent = [(20, 100), (1, 300_000)].map(|(count, padding)| records(0, name, count, padding));
    let producer = java.producer_from(listener, &file);
    let offsets = producer.and_then(|it| it.try_send(name, &sent.concat()));
    let offsets = offsets.unwrap_or_else(|error| panic!("{name} cannot produce: {error}"));
    let call = json!({"cluster": listener, "file": file, "topic": name});
    let read = java.call::<Vec<Consumed>>("consume", call);
    let read = read.unwrap_or_else(|error| panic!("{name} cannot consume: {error}"));
    assert_eq!(Vec::from_iter(read.iter().map(|it| it.offset)), offsets);
    assert!(
        read.iter()
            .flat_map(|it| &it.value)
            .all(|it| it.starts_with(name))
    );
}
