//! Secrets of every kind are planted, and every output is searched for them.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::thread;

use doppel_harness::security::{Listener, Store, StoreType, Subject};
use kafka_protocol::messages::DescribeConfigsRequest;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;

use super::clients::{self, Client, SECURITY};
use super::search::{Search, Secret};
use super::site::{OAUTH_CLIENT, PLAIN_USER, SITE, cli, destination, java, kafka, with_kerberos};
use super::sources::{append, create_mirror};
use crate::rig::calls::text;
use crate::rig::{Doppel, Outcome, Wire, scratch_dir};

/// The harness reads no more than this of a log.
const LOG_BYTES: usize = 16 << 20;
const NODE_USER: (&str, &str) = ("nora", "node-plain-8Dg4sLz6");

/// Each output, under a name that says where it came from.
#[derive(Default)]
struct Outputs(Vec<(String, Vec<u8>)>);

impl Outputs {
    fn add(&mut self, name: impl ToString, output: impl Into<Vec<u8>>) {
        self.0.push((name.to_string(), output.into()));
    }

    /// Runs a command without and with `--json`, and gives the first outcome.
    fn run(&mut self, server: &str, line: &str) -> Outcome {
        let outcomes = [line, &format!("{line} --json")].map(|line| cli(server, line));
        for it in &outcomes {
            self.add(&it.command, [&*it.stdout, &it.stderr].concat());
        }
        let [first, _] = outcomes;
        first
    }

    fn add_log(&mut self, doppel: &Doppel) {
        let log = doppel.log().unwrap();
        assert!(
            !log.is_empty() && log.len() < LOG_BYTES,
            "{} bytes",
            log.len()
        );
        self.add("the node's log", log);
    }

    fn add_settings(&mut self, doppel: &Doppel, topic: &str, mirror: &str) {
        let names = ["", "1", topic, mirror];
        let kinds = [2, 4, 8, 16, 32, 64];
        for (kind, name) in kinds
            .into_iter()
            .flat_map(|kind| names.map(|it| (kind, it)))
        {
            let resource = DescribeConfigsResource::default()
                .with_resource_type(kind)
                .with_resource_name(text(name))
                .with_configuration_keys(None);
            let request = DescribeConfigsRequest::default()
                .with_resources(vec![resource])
                .with_include_synonyms(true)
                .with_include_documentation(true);
            let answer = format!("{:?}", doppel.wire().call(4, &request));
            assert!(
                (kind, name) != (4, "1") || answer.contains("log.dirs"),
                "{answer}"
            );
            self.add(format!("DescribeConfigs of {kind} {name:?}"), answer);
        }
    }

    fn assert_free_of(&self, secrets: &[Secret]) {
        let search = Search::new(secrets);
        let leaks = self.0.iter().map(|(name, it)| (name, search.found_in(it)));
        let leaks = Vec::from_iter(leaks.filter(|it| !it.1.is_empty()));
        assert!(leaks.is_empty(), "{leaks:#?}");
    }
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let files = doppel_harness::files_in(folder).unwrap();
    assert!(!files.is_empty(), "{folder:?} has nothing to search");
    files
}

fn mode(file: &Path) -> u32 {
    file.metadata().unwrap().permissions().mode() & 0o777
}

/// A node's file with a secret of each kind, for the listeners `STORE` and `INLINE`.
fn node_file() -> Client {
    let [store_password, key_password] = ["node-store-3Xe7kRb5", "node-key-5Mc9tAf2"];
    let [stored, inline] = [(); 2].map(|()| SITE.issue(Subject::server()));
    let read = |file| fs::read_to_string(file).unwrap();
    let file = Client::new("node", "");
    let store = Store::holding(StoreType::Jks, &stored, store_password).key_password(key_password);
    java().write_store(&store, &file.path("node.jks"));
    let first = (Listener::new("STORE", "SASL_SSL").plain(&[NODE_USER]))
        .kerberos(&SITE.kdc, &SITE.service)
        .oauth(&SITE.tokens)
        .set("ssl.keystore.location", file.path("node.jks").display());
    let second = Listener::new("INLINE", "SSL")
        .set("ssl.keystore.type", "PEM")
        .set("ssl.keystore.certificate.chain", read(&inline.certificate))
        .set("ssl.keystore.key", read(&inline.key));
    let settings = first.settings().chain(second.settings());
    (settings.fold(file, |file, (key, value)| file.set(&key, value)))
        .set_secret("listener.name.store.ssl.keystore.password", store_password)
        .set_secret("listener.name.store.ssl.key.password", key_password)
        .set_secret("password.encoder.secret", "node-sealing-6Wq2hNv8Jd")
        .keeping(Secret::text(NODE_USER.1))
        .keeping(Secret::keytab(&SITE.service))
        .keeping([stored, inline].iter().flat_map(Secret::key))
}

fn run_mirror(node: &str, client: &Client) -> Outputs {
    let (name, from) = (client.name, kafka().bootstrap_of(client.listener));
    let (topic, properties) = (format!("hidden-{name}"), client.file());
    Wire::connect(&kafka().bootstrap()).create_topic(&topic, 1);
    append(&topic);
    let mut outputs = Outputs::default();
    for line in [
        format!("create {name} --source {from} --config-file {properties}"),
        format!("start {name} --topics {topic} --timeout 120"),
        format!("alter {name} --config-file {properties}"),
        format!("verify {name}"),
    ] {
        outputs.run(node, &format!("mirror {line}")).succeeds();
    }
    outputs.run(node, &format!("mirror check {name}"));
    outputs
}

#[test]
fn no_output_of_a_working_node_holds_a_secret() {
    let (_, file) = (kafka(), node_file());
    let mut doppel = Doppel::start_with(|node| {
        (with_kerberos(node)
            .file(file.file())
            .http()
            .env("RUST_LOG", "trace"))
        .listener(Listener::new("STORE", "SASL_SSL").by_name())
        .listener(Listener::new("INLINE", "SSL"))
    });
    let (here, mut outputs) = (doppel.address().to_owned(), Outputs::default());
    let mut secrets = file.secrets.clone();

    let mut clients = clients::all();
    clients.retain(|it| !it.secrets.is_empty());
    // The commands mostly wait.
    thread::scope(|scope| {
        let running = clients
            .iter()
            .map(|it| scope.spawn(|| run_mirror(&here, it)));
        for mirror in Vec::from_iter(running) {
            outputs.0.extend(mirror.join().unwrap().0);
        }
    });
    secrets.extend(clients.into_iter().flat_map(|it| it.secrets));
    let login = || Client::over("SASL_SSL", "login", "STORE");
    for (client, status) in [
        (login().password("PLAIN", NODE_USER), 0),
        (
            login().password("PLAIN", (NODE_USER.0, "mistyped-4Jy7pCk3")),
            1,
        ),
        (login().oauth(OAUTH_CLIENT), 0),
        (login().oauth((OAUTH_CLIENT.0, "mistyped-9Tn5vEh2")), 1),
        (login().kerberos("kim", &SITE.kerberos_users[0]), 0),
    ] {
        let (secured, properties) = (doppel.address_of("STORE"), client.file());
        let line = format!("topic list --command-config {properties}");
        outputs.run(&secured, &line).exits(status);
        let from = kafka().bootstrap_of("SASL");
        let line = format!("mirror create other --source {from} --config-file {properties}");
        outputs.run(&here, &line);
        secrets.extend(client.secrets);
    }
    for line in [
        "mirror list",
        "mirror describe",
        "mirror alter plain",
        "mirror stop plain",
        "config describe",
        "config describe --broker 1",
        "config describe --topic hidden-plain",
        "topic describe hidden-plain",
    ] {
        outputs.run(&here, line).succeeds();
    }
    outputs.add_settings(&doppel, "hidden-plain", "plain");
    for path in ["/metrics", "/status.json"] {
        let body = doppel.get(path);
        assert!(body.contains("hidden-plain"), "{body}");
        outputs.add(path, body);
    }
    doppel.restart().unwrap();
    doppel.terminate().unwrap();
    outputs.add_log(&doppel);
    assert!(doppel.log().unwrap().contains("TRACE"));
    for file in files_under(doppel.data_dir()) {
        outputs.add(file.display(), fs::read(&file).unwrap());
    }

    let tokens = SITE.tokens.issued_to(OAUTH_CLIENT.0);
    let signatures = tokens.iter().filter_map(|it| it.rsplit('.').next());
    secrets.extend(signatures.flat_map(Secret::text));
    outputs.assert_free_of(&secrets);
    let metadata = files_under(&doppel.data_dir().join("metadata"));
    assert_eq!(
        BTreeSet::from_iter(metadata.iter().map(|it| mode(it))),
        [0o600].into()
    );
}

/// This also shows that the search can find each kind.
#[test]
fn without_a_node_key_the_secrets_are_in_files_that_only_their_owner_reads() {
    let (_, mut doppel) = (kafka(), destination());
    let identity = SITE.issue(Subject::named("CN=carl"));
    let sasl = |name| Client::over("SASL_SSL", name, "SASL");
    let clients = [
        sasl("password").password("PLAIN", PLAIN_USER),
        sasl("oauth").oauth(OAUTH_CLIENT),
        sasl("keytab").kerberos("kim", &SITE.kerberos_users[0]),
        Client::over("SSL", "key", "MUTUAL").presenting(&identity),
    ];
    for client in &clients {
        create_mirror(&doppel, client).succeeds();
    }
    doppel.terminate().unwrap();

    for client in &clients {
        let mut files = files_under(doppel.data_dir());
        let search = Search::new(&client.secrets);
        files.retain(|it| !search.found_in(&fs::read(it).unwrap()).is_empty());
        assert!(!files.is_empty(), "{} is nowhere", client.name);
        assert!(files.iter().all(|it| mode(it) == 0o600), "{files:?}");
    }
}

#[test]
fn no_complaint_about_a_malformed_setting_holds_a_secret() {
    let (word, folder) = ("malformed-7Zr3gUx9Kw", scratch_dir());
    let identity = SITE.issue(Subject::server());
    let key = fs::read_to_string(&identity.key).unwrap();
    let store = folder.path().join("store.p12");
    java().write_store(
        &Store::holding(StoreType::Pkcs12, &identity, "another"),
        &store,
    );
    let secrets = [&Secret::text(word)[..], &Secret::key(&identity)].concat();
    let jaas = format!("sasl.jaas.config={SECURITY}.plain.PlainLoginModule");
    let pem = "ssl.keystore.type=PEM\nssl.keystore.key";
    let mistakes = [
        format!("{jaas} required username=\"u\" password=\"{word}\""),
        format!("{jaas} required username=\"u\" password=\"{word};"),
        format!("{jaas} required username=\"u\" password \"{word}\";"),
        format!("{jaas} required username=\"u\" password=a {word};"),
        format!("{jaas} password=\"{word}\";"),
        format!("{jaas} required\n  username=\"u\"\n  password=\"{word}\";"),
        format!("sasl.jaas.config={word}"),
        format!("sasl.username=u\nsasl.pasword={word}"),
        format!("sasl.username=u\nsasl.password={word}\\u12"),
        format!("sasl.username=u\nsasl.password=${{{word}"),
        format!(
            "ssl.keystore.location={}\nssl.keystore.password={word}",
            store.display()
        ),
        // The lines lack their backslashes, so each is taken for a key.
        format!("{pem}={key}"),
        format!("{pem}={}", key.replace('\n', " ").replace("END", "")),
        format!(
            "ssl.keystore.type=PEM\nssl.keystore.location={}",
            key.replace('\n', " ")
        ),
        format!(
            "ssl.keystore.location={}",
            String::from_iter(key.lines().filter(|it| !it.starts_with('-')))
        ),
    ];

    let (doppel, mut outputs) = (destination(), Outputs::default());
    let (here, path) = (doppel.address(), folder.path().join("mistake.properties"));
    for mistake in mistakes {
        let client = format!("security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\n{mistake}\n");
        fs::write(&path, client).unwrap();
        for line in [
            format!("topic list --command-config {}", path.display()),
            format!(
                "mirror create dr --source {here} --config-file {}",
                path.display()
            ),
        ] {
            outputs.run(here, &line).refuses(&[]);
        }
        let mistake = mistake.replace("sasl.jaas", "listener.name.sasl_ssl.plain.sasl.jaas");
        let keys = format!(
            "ssl.keystore.type=PEM\nssl.keystore.location={}",
            identity.key_store.display()
        );
        let keys = if mistake.contains("ssl.keystore") {
            ""
        } else {
            &keys
        };
        fs::write(
            &path,
            format!("sasl.enabled.mechanisms=PLAIN\n{keys}\n{mistake}\n"),
        )
        .unwrap();
        let listener = Listener::new("SASL_SSL", "SASL_SSL");
        let mut node = Doppel::launch_with(|node| node.file(&path).listener(listener));
        // Its log counts, whether it starts or not.
        drop(node.wait_until_ready());
        outputs.add_log(&node);
    }
    for line in [
        format!("mirror create dr --source {here} --config sasl.jaas.config={word}"),
        format!("mirror create dr --source {here} --config sasl.password:{word}"),
        format!("config set --broker 1 ssl.keystore.password={word}"),
    ] {
        outputs.run(here, &line).refuses(&[]);
    }
    outputs.add_log(&doppel);

    outputs.assert_free_of(&secrets);
}
