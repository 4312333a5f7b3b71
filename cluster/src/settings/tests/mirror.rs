use super::*;

fn parse(pairs: &[(&str, &str)]) -> Result<(MirrorSettings, Vec<String>), String> {
    let mut config = map(&[("bootstrap.servers", "a:1")]);
    config.extend(map(pairs));
    MirrorSettings::parse(&config).map_err(|error| error.to_string())
}

fn file(text: &str) -> Properties {
    Properties::parse("client.properties", text.as_bytes()).unwrap()
}

#[test]
fn a_mirror_needs_only_its_source() {
    let (mirror, warnings) =
        parse(&[("bootstrap.servers", "a:1, PLAINTEXT://b:2,[::1]:3,")]).unwrap();
    assert_eq!(
        (&mirror.bootstrap_servers, warnings),
        (&["a:1", "b:2", "[::1]:3"].map(String::from).into(), vec![])
    );
    assert!(
        mirror.topics_include.matches("orders")
            && mirror.topics_exclude.matches("__consumer_offsets")
    );
    assert_eq!((mirror.fetch_wait_max_ms, mirror.fetch_min_bytes), (500, 1));
    assert_eq!(
        (mirror.fetch_max_bytes, mirror.fetch_response_max_bytes),
        (32 << 20, 50 << 20)
    );
    assert_eq!(
        (
            mirror.socket_receive_buffer_bytes,
            mirror.request_timeout.as_secs()
        ),
        (None, 30)
    );
}

#[test]
fn bad_mirror_settings_say_what_to_do() {
    for (key, value, remedy) in [
        ("bootstrap.servers", "", "give --source HOST:PORT"),
        ("bootstrap.servers", "kafka1", "a list of host:port"),
        ("bootstrap.servers", "kafka1:0", "a list of host:port"),
        (
            "topics.include",
            "a,(b",
            "topics.include: '(b' is not a valid regular expression",
        ),
        ("topics.exclude", "\"a,b\"", "without quotes"),
        ("topics.exclude", "a # old", "a line of its own"),
        ("replication.factor", "0", "32767"),
        ("fetch.wait.max.ms", "30000", "below request.timeout.ms"),
        ("retention.ms", "5", "a topic's setting"),
        ("mirror.replication.throttled.rate", "5", "a node's setting"),
        ("topic.include", "a", "did you mean topics.include?"),
    ] {
        let message = parse(&[(key, value)]).unwrap_err();
        assert!(message.contains(remedy), "{message}");
    }
}

#[test]
fn security_settings_are_refused_without_their_values() {
    for pair in [
        ("security.protocol", "hunter2"),
        ("ssl.truststore.password", "hunter2"),
        ("sasl.jaas.config", "Module required password=\"hunter2\";"),
        ("bootstrap.servers", "me:hunter2@a:9093"),
    ] {
        let message = parse(&[pair, ("hunter2", "")]).unwrap_err();
        assert!(
            message.contains(pair.0) && !message.contains("hunter2"),
            "{message}"
        );
    }
    assert!(parse(&[("security.protocol", "plaintext")]).is_ok());
}

#[test]
fn keys_that_do_nothing_share_one_warning() {
    let pairs = [("group.id", "g"), ("fetch.max.wait.ms", "1")];
    let warnings = parse(&pairs).unwrap().1;
    assert!(warnings.len() == 1 && pairs.iter().all(|(key, _)| warnings[0].contains(key)));
    assert!(warnings[0].contains("a mirror's is fetch.wait.max.ms"));
}

#[test]
fn an_error_can_be_traced_to_its_line_in_a_mirrors_file() {
    let file = file("bootstrap.servers=a:1\nfetch.max.bytes=8M");
    let error = file.locate(MirrorSettings::parse(&file.values).unwrap_err());
    assert!(
        error
            .to_string()
            .starts_with("client.properties, line 2: fetch.max.bytes is '8M'")
    );
}

#[test]
fn a_command_config_file_is_checked_the_same_way() {
    let check = |text| {
        read_command_config(&file(text))
            .map(|it| it.1)
            .map_err(|error| error.to_string())
    };
    assert_eq!(check("security.protocol=PLAINTEXT"), Ok(vec![]));
    assert!(check("acks=all").unwrap()[0].contains("acks"));
    assert!(
        check("\nsecurity.protocol=TLS")
            .unwrap_err()
            .starts_with("client.properties, line 2")
    );
    assert!(
        check("securty.protocol=SSL")
            .unwrap_err()
            .ends_with("did you mean security.protocol?")
    );
}

#[test]
fn a_stored_rate_that_would_now_be_refused_is_no_limit() {
    for (rate, limit) in [("0", None), ("-1", None), ("10MB", None), ("5", Some(5))] {
        let mut config = map(&[("bootstrap.servers", "a:1"), ("throttled.rate", rate)]);
        assert_eq!(MirrorSettings::parse(&config).is_ok(), limit.is_some());
        assert_eq!(
            MirrorSettings::stored(&config).unwrap().throttled_rate,
            limit
        );
        let refusal = MirrorSettings::drop_refused_rate(&mut config);
        assert_eq!(refusal.is_some(), limit.is_none());
    }
}
