use doppel_runtime::limits::SETTINGS_FILE_BYTES;

use super::*;

fn parse(bytes: impl AsRef<[u8]>) -> BTreeMap<String, String> {
    Properties::parse("f", bytes.as_ref()).unwrap().values
}

fn error(bytes: impl AsRef<[u8]>) -> String {
    Properties::parse("f", bytes.as_ref())
        .err()
        .unwrap()
        .to_string()
}

#[test]
fn a_key_ends_at_an_equals_sign_a_colon_or_a_space() {
    let text = "a=1\n  b : 2  \nc\t3\nd = =4\ne\nf\\:g\\ h=x://y:5\n# no\n! no\ni\u{a0}=\u{a0}6";
    let pairs = [
        ("a", "1"),
        ("b", "2"),
        ("c", "3"),
        ("d", "=4"),
        ("e", ""),
        ("f:g h", "x://y:5"),
        ("i", "6"),
    ];
    assert_eq!(parse(text), map(&pairs));
}

#[test]
fn every_encoding_and_line_ending_reads_the_same() {
    let expected = map(&[("rack", "Zürich"), ("b", "1,2")]);
    for ending in ["\n", "\r\n", "\r"] {
        let text = "rack=Zürich\nb=1,\\\n  2\n".replace('\n', ending);
        let latin1: Vec<u8> = text.chars().map(|c| c as u8).collect();
        assert_eq!(parse(latin1), expected);
        for text in [format!("\u{feff}{text}"), format!("{text}\u{1a}"), text] {
            let utf16 =
                |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
            assert_eq!(parse(&text), expected);
            assert_eq!(parse(utf16(u16::to_le_bytes)), expected);
            assert_eq!(parse(utf16(u16::to_be_bytes)), expected);
        }
    }
    assert_eq!(
        parse(b"# \xfc\n\xef\xbb\xbfrack=Z\xc3\xbcrich\nb=1,2"),
        expected
    );
}

#[test]
fn a_jaas_string_is_joined_even_with_a_space_after_a_backslash() {
    let text = "jaas=Module required \\ \n   username=\"a\" \\\n   password=\"#b=c\";\nnext=1\\";
    let jaas = "Module required username=\"a\" password=\"#b=c\";";
    assert_eq!(parse(text), map(&[("jaas", jaas), ("next", "1")]));
}

#[test]
fn escapes_are_read_in_values_and_left_alone_in_comments() {
    let text = "# C:\\users\\\na=\\u00fc\\ud83d\\ude00\\t\\\\\nb=t\\\\d";
    assert_eq!(parse(text), map(&[("a", "ü😀\t\\"), ("b", "t\\d")]));
}

#[test]
fn a_backslash_that_java_would_drop_gives_a_warning() {
    let file = Properties::parse("f", b"a=x\\:1\\\\d\nb=t\\d+").unwrap();
    assert_eq!(file.values["b"], "td+");
    assert_eq!(
        file.warnings(),
        [r"f, line 2: a single backslash is dropped; write \\ to keep one"]
    );
}

#[test]
fn a_malformed_line_is_named_but_not_shown() {
    let message = error("a=1,\\\r\n2\r\n\r\npassword=C:\\users");
    assert!(message.starts_with("f, line 4: \\u must be") && !message.contains("users"));
    assert_eq!(
        error("=1"),
        "f, line 1: the line has no key; write KEY=VALUE"
    );
    assert!(error(b"\x7fELF\x02\0\0").contains("not text"));
}

#[test]
fn a_missing_or_oversized_file_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("node.properties");
    assert!(matches!(
        read_properties(&path),
        Err(SettingsError::Read { .. })
    ));
    std::fs::write(&path, vec![b'#'; SETTINGS_FILE_BYTES]).unwrap();
    assert!(read_properties(&path).unwrap().values.is_empty());
    std::fs::write(&path, vec![b'#'; SETTINGS_FILE_BYTES + 1]).unwrap();
    assert!(matches!(
        read_properties(&path),
        Err(SettingsError::FileTooLarge { .. })
    ));
}

#[test]
fn any_bytes_parse_or_give_an_error_with_a_line() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let byte = |_| *rng.choice(b"\\\\u0d8 =:#\r\n\0\xff\xfe\xc3\xa0a").unwrap();
        let bytes: Vec<u8> = (0..12).map(byte).collect();
        match Properties::parse("f", &bytes) {
            Ok(file) => assert!(!file.values.contains_key("")),
            Err(error) => assert!(error.to_string().starts_with("f, line ")),
        }
    }
}
