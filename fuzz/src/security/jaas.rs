//! `sasl.jaas.config`. Any text is a password once it is quoted, a comment changes nothing, and what
//! parses means the same when it is written out again.

use doppel_security::jaas::Jaas;

use crate::holding_at_most;
use crate::input::texts;

pub fn seeds() -> Vec<Vec<u8>> {
    texts(&[
        r#"org.example.PlainLoginModule required username="ann" password='p\101\t\\';"#,
        "M Optional /* a */ useKeyTab=true // b\n keyTab = \"/k\" ;",
    ])
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""))
}

pub fn check(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let around = Jaas::parse(&format!("M required password={};", quoted(&text))).unwrap();
    assert_eq!(around.options["password"], text);
    if !text.contains("*/") {
        let commented = Jaas::parse(&format!("M required /*{text}*/ a=b;")).unwrap();
        assert_eq!(
            Vec::from_iter(commented.options),
            [("a".into(), "b".into())]
        );
    }

    let Ok(jaas) = holding_at_most(4096 + 128 * text.len(), || Jaas::parse(&text)) else {
        return false;
    };
    let options = jaas.options.iter();
    let options = options.map(|(key, value)| format!(" {}={}", quoted(key), quoted(value)));
    let (module, options) = (quoted(&jaas.module), String::from_iter(options));
    let again = Jaas::parse(&format!("{module} required{options};")).unwrap();
    assert_eq!((again.module, again.options), (jaas.module, jaas.options));
    true
}
