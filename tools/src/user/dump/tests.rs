use super::*;

fn made(hash: Hash, seed: u8) -> Credential {
    Credential::from_salted_password(hash, &[seed], vec![seed; 7], 4096 + u32::from(seed))
}

fn parts(hash: Hash, seed: u8, encode: fn(Vec<u8>) -> String) -> ([String; 3], u32) {
    let it = made(hash, seed);
    (
        [it.salt, it.stored_key, it.server_key].map(encode),
        it.iterations,
    )
}

fn in_zookeeper(hash: Hash, seed: u8) -> String {
    let ([salt, stored, server], iterations) = parts(hash, seed, |it| BASE64_STANDARD.encode(it));
    format!("salt={salt},stored_key={stored},server_key={server},iterations={iterations}")
}

fn in_log(offset: i64, name: &str, seed: Option<u8>) -> String {
    let (kind, more) = seed.map_or(("REMOVE_", String::new()), |seed| {
        let ([salt, stored, server], iterations) = parts(Hash::Sha256, seed, |it| BASE64_STANDARD.encode(it));
        ("", format!(r#","salt":"{salt}","storedKey":"{stored}","serverKey":"{server}","iterations":{iterations}"#))
    });
    let data = format!(r#"{{"name":"{name}","mechanism":1{more}}}"#);
    let record =
        format!(r#"{{"type":"{kind}USER_SCRAM_CREDENTIAL_RECORD","version":0,"data":{data}}}"#);
    format!("| offset: {offset} CreateTime: 1 keySize: -1 headerKeys: [] payload: {record}\n")
}

#[track_caller]
fn assert_reads(text: &str, name: Option<&str>, expected: &[(&str, Hash, u8)]) {
    let mut users = BTreeMap::<_, Credentials>::new();
    for &(name, hash, seed) in expected {
        users
            .entry(name.to_owned())
            .or_default()
            .insert(hash, made(hash, seed));
    }
    for end in ["\n", "\r\n", "\r", " \n\n"] {
        assert_eq!(read(&text.replace('\n', end), name).unwrap(), users);
    }
}

#[test]
fn kafka_configs_has_several_credentials_and_quotas_on_a_line() {
    let (short, long) = (in_zookeeper(Hash::Sha256, 1), in_zookeeper(Hash::Sha512, 2));
    let text = format!(
        "Warning: --zookeeper is deprecated\n\
         Configs for user-principal 'o'neil' are SCRAM-SHA-512={long},producer_byte_rate=5,SCRAM-SHA-256={short}\n\
         Configs for user-principal 'bob', client-id 'c' are consumer_byte_rate=1\n\
         Configs for user-principal 'gone' are \n"
    );
    assert_reads(
        &text,
        None,
        &[("o'neil", Hash::Sha256, 1), ("o'neil", Hash::Sha512, 2)],
    );
}

#[test]
fn a_znode_is_named_by_the_path_before_it_or_by_the_flag() {
    let znode = serde_json::json!({ "version": 1, "config": { "SCRAM-SHA-256": in_zookeeper(Hash::Sha256, 1) } });
    let text = format!(
        "[zk: 0] get /config/users/CN%3Da%20b\n{znode}\ncZxid = 0x1\n/config/users/bob {znode:#}\n{znode}\n"
    );
    let expected = ["CN=a b", "bob", "carol"].map(|name| (name, Hash::Sha256, 1));
    assert_reads(&text, Some("carol"), &expected);
    for (text, name) in [(text, None), (format!("{znode}\n{znode}"), Some("carol"))] {
        assert!(format!("{:#}", read(&text, name).unwrap_err()).contains("--name"));
    }
}

#[test]
fn the_latest_record_wins_whichever_file_is_dumped_first() {
    let old = [in_log(3, "a", Some(1)), in_log(4, "lost", Some(2))].concat();
    let snapshot = [
        in_log(1, "a", Some(3)),
        in_log(2, "b", Some(4)),
        in_log(3, "c", Some(5)),
    ]
    .concat();
    let new = [in_log(50, "b", None), in_log(51, "c", Some(6))].concat();
    let mut files = [
        format!("Dumping 0.log\n{old}"),
        format!("Dumping 50.checkpoint\nSnapshot end offset: 50, epoch: 1\n{snapshot}"),
        format!("Dumping 50.log\n{new}"),
    ];
    for _ in 0..files.len() {
        assert_reads(
            &files.concat(),
            None,
            &[("a", Hash::Sha256, 3), ("c", Hash::Sha256, 6)],
        );
        files.rotate_left(1);
    }
}

#[test]
fn the_shells_tree_is_in_hex() {
    let hex = |bytes: Vec<u8>| bytes.iter().map(|it| format!("{it:02x}")).collect();
    let ([salt, stored, server], iterations) = parts(Hash::Sha512, 9, hex);
    let data = format!(
        "ScramCredentialData(salt={salt}, storedKey={stored}, serverKey={server}, iterations={iterations})"
    );
    let text = format!("SCRAM-SHA-256:\nSCRAM-SHA-512:\n  alice:\n    {data}\n");
    assert_reads(&text, None, &[("alice", Hash::Sha512, 9)]);
    assert_reads(&data, Some("bob"), &[("bob", Hash::Sha512, 9)]);
}

#[test]
fn a_line_that_is_cut_anywhere_in_its_credential_is_an_error_that_quotes_nothing() {
    let list = in_zookeeper(Hash::Sha256, 1);
    let lines = [
        format!("Configs for user-principal 'b' are SCRAM-SHA-256={list}"),
        format!(r#"/config/users/b {{"version":1,"config":{{"SCRAM-SHA-256":"{list}"}}}}"#),
        in_log(9, "b", Some(1)).trim_end().to_owned(),
    ];
    for line in lines {
        for end in line.find("server").unwrap()..line.len() {
            let text = in_log(1, "a", Some(2)) + &line[..end];
            let error = format!("{:#}", read(&text, None).unwrap_err());
            assert!(
                error.starts_with("line 2: ") && !error.contains("AQEB"),
                "{error}"
            );
        }
    }
    let asked_a_broker =
        "SCRAM credential configs for user-principal 'a' are SCRAM-SHA-256=iterations=4096";
    assert!(format!("{:#}", read(asked_a_broker, None).unwrap_err()).contains("--zookeeper"));
}
