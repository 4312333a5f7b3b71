//! A certificate's subject as Java writes it (RFC 2253), since that is the text in ACLs.

use x509_parser::asn1_rs::{Tag, ToDer};
use x509_parser::x509::{AttributeTypeAndValue, RelativeDistinguishedName};

const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

pub(super) fn of(certificate: &[u8]) -> Option<String> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let part =
        |part: &RelativeDistinguishedName<'_>| Vec::from_iter(part.iter().map(attribute)).join("+");
    let mut parts = Vec::from_iter(certificate.subject().iter().map(part));
    parts.reverse();
    Some(parts.join(","))
}

fn attribute(attribute: &AttributeTypeAndValue<'_>) -> String {
    let (oid, value) = (attribute.attr_type().to_id_string(), attribute.attr_value());
    let keyword = KEYWORDS
        .iter()
        .find(|(known, _)| *known == oid)
        .map(|it| it.1);
    let text = match value.tag() {
        Tag::PrintableString | Tag::Utf8String | Tag::Ia5String | Tag::GeneralString => {
            Some(String::from_utf8_lossy(value.data).into_owned())
        }
        Tag::TeletexString => Some(value.data.iter().copied().map(char::from).collect()),
        Tag::BmpString => {
            let units = value
                .data
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(u16::from_be_bytes);
            Some(String::from_utf16_lossy(&Vec::from_iter(units)))
        }
        _ => None,
    };
    match keyword.zip(text) {
        Some((keyword, text)) => format!("{keyword}={}", escape(&text)),
        None => {
            let der = value.to_der_vec().unwrap_or_default();
            let hex = String::from_iter(der.iter().map(|byte| format!("{byte:02x}")));
            format!("{}=#{hex}", keyword.unwrap_or(&oid))
        }
    }
}

fn escape(text: &str) -> String {
    let start = text.len() - text.trim_start_matches([' ', '\r']).len();
    let inner = start..text.trim_end_matches([' ', '\r']).len();
    let escaped = |(at, it): (usize, char)| match it {
        '\0' => r"\00".to_owned(),
        _ if !inner.contains(&at) || ",=+<>#;\"\\".contains(it) => format!("\\{it}"),
        _ => it.to_string(),
    };
    text.char_indices().map(escaped).collect()
}

#[test]
fn a_subject_is_reversed_and_escaped_and_an_unnamed_attribute_is_in_hex() {
    use rcgen::{CertificateParams, DistinguishedName, DnType, DnValue, KeyPair};
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    let name = &mut params.distinguished_name;
    name.push(DnType::OrganizationName, " Acme, Inc. ");
    name.push(DnType::CommonName, "zoë+1");
    let email = DnType::CustomDnType(vec![1, 2, 840, 113549, 1, 9, 1]);
    name.push(email, DnValue::Ia5String("a@b".try_into().unwrap()));
    let certificate = params.self_signed(&KeyPair::generate().unwrap()).unwrap();
    assert_eq!(
        of(certificate.der()).unwrap(),
        r"1.2.840.113549.1.9.1=#1603614062,CN=zoë\+1,O=\ Acme\, Inc.\ "
    );
}
