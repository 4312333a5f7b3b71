//! Finding a secret in an output, in any form that a program is likely to give it.

use std::collections::BTreeSet;
use std::fs;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD};
use doppel_harness::security::{Identity, Keytab};

const ZEROS: &[u8] = &[0; 4096];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Secret {
    pub name: String,
    bytes: Vec<u8>,
}

impl Secret {
    pub fn text(text: &str) -> [Self; 1] {
        [Self::new(text.to_owned(), text.as_bytes())]
    }

    /// A private part of the key, and a line of its PEM, which shows if that is encoded once more.
    pub fn key(identity: &Identity) -> [Self; 2] {
        let pem = fs::read_to_string(&identity.key).unwrap();
        let lines = Vec::from_iter(pem.lines().filter(|it| !it.starts_with("-----")));
        let der = BASE64_STANDARD.decode(lines.concat()).unwrap();
        // A key on P-256 ends with its public part, and one of RSA begins with it.
        let private = if der.len() < 500 {
            &der[36..68]
        } else {
            &der[der.len() - 32..]
        };
        let name = identity.key.display();
        [
            Self::new(format!("the key in {name}"), private),
            Self::new(
                format!("a line of {name}"),
                lines[lines.len() / 2].as_bytes(),
            ),
        ]
    }

    /// The end of the last key, which only its four-byte version follows.
    pub fn keytab(keytab: &Keytab) -> [Self; 1] {
        let bytes = fs::read(&keytab.file).unwrap();
        let name = format!("the keytab of {}", keytab.principal);
        [Self::new(name, &bytes[bytes.len() - 20..bytes.len() - 4])]
    }

    fn new(name: String, bytes: &[u8]) -> Self {
        let bytes = bytes.to_owned();
        Self { name, bytes }
    }

    fn forms(&self) -> Vec<Vec<u8>> {
        let each = |show: fn(&u8) -> String| Vec::from_iter(self.bytes.iter().map(show));
        let hex = each(|it| format!("{it:02x}")).concat();
        let mut texts = vec![
            hex.to_uppercase(),
            hex,
            each(u8::to_string).join(","),
            self.bytes.escape_ascii().to_string(),
        ];
        // Inside a longer text, base64 depends on where in a group of three the secret begins.
        for skipped in 0..3 {
            let rest = &self.bytes[skipped..];
            let groups = &rest[..rest.len() / 3 * 3];
            texts.extend(
                [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD].map(|it| it.encode(groups)),
            );
        }
        let forms = texts.iter().map(String::as_bytes).chain([&self.bytes[..]]);
        forms.map(squeezed).collect()
    }
}

/// Without what wraps a line.
fn squeezed(bytes: &[u8]) -> Vec<u8> {
    let (mut kept, mut last) = (Vec::new(), 0);
    // Most of a preallocated file is zeros, which a debug build would take long over.
    for page in bytes.chunks(ZEROS.len()).filter(|it| *it != ZEROS) {
        for &byte in page {
            if !matches!(
                (last, byte),
                (b'\\', b'n') | (_, 0 | b' ' | b'\n' | b'\r' | b'\\')
            ) {
                kept.push(byte);
            }
            last = byte;
        }
    }
    kept
}

/// Every form of some secrets, with its secret's name, by its first two bytes.
pub struct Search(Vec<Vec<(Vec<u8>, String)>>);

impl Search {
    pub fn new(secrets: &[Secret]) -> Self {
        let mut forms = vec![Vec::new(); 1 << 16];
        for secret in BTreeSet::from_iter(secrets) {
            for form in secret.forms() {
                forms[Self::index(&form)].push((form, secret.name.clone()));
            }
        }
        Self(forms)
    }

    fn index(bytes: &[u8]) -> usize {
        usize::from(bytes[0]) << 8 | usize::from(bytes[1])
    }

    /// The names of those that are in `output`.
    pub fn found_in(&self, output: &[u8]) -> Vec<&str> {
        let (output, mut found) = (squeezed(output), BTreeSet::new());
        for at in 0..output.len().saturating_sub(1) {
            let rest = &output[at..];
            for (form, name) in &self.0[Self::index(rest)] {
                if rest.starts_with(form) {
                    found.insert(name.as_str());
                }
            }
        }
        Vec::from_iter(found)
    }
}

#[test]
fn a_secret_is_found_in_each_form() {
    let word = "a secret?>~ word";
    let search = Search::new(&Secret::text(word));
    let mut outputs = vec![
        format!("password={word};"),
        format!("{:?}", word.as_bytes()),
        format!("{:02X?}", word.as_bytes()).replace(',', ""),
    ];
    for before in ["", "a", "ab"] {
        let whole = format!("{before}{word}!");
        outputs.push(BASE64_URL_SAFE_NO_PAD.encode(&whole));
        let mut wrapped = BASE64_STANDARD.encode(&whole);
        wrapped.insert_str(12, "\\n");
        outputs.push(wrapped);
    }
    for output in outputs {
        assert_eq!(search.found_in(output.as_bytes()), [word], "{output}");
    }
    assert_eq!(search.found_in(b"a secret?>~ bird"), [""; 0]);
}
