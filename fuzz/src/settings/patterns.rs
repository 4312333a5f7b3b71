//! Lists, subscriptions and rules. An input is the text, then on each further line a name to try.

/// The coordinator's own, which is private there.
#[path = "../../../coordinator/src/group/consumer/re2.rs"]
mod re2;

use doppel_cluster::{AclRules, NameList};
use doppel_runtime::limits::LIST_PROGRAM_BYTES;
use doppel_security::{CertificateRules, KerberosRules};
use regex::bytes::{Regex, RegexBuilder};

use super::require_one_line;
use crate::holding_at_most;
use crate::input::texts;

/// A program is compiled in both directions, from a form that is larger, in buffers that double.
const COMPILING_BYTES: usize = 8 * LIST_PROGRAM_BYTES;

fn text_and_names(input: &[u8]) -> (String, Vec<String>) {
    let mut lines = input.split(|&it| it == b'\n');
    let mut next = || Some(String::from_utf8_lossy(lines.next()?).into_owned());
    (
        next().unwrap_or_default(),
        std::iter::from_fn(next).collect(),
    )
}

/// The `regex` crate's own reading of a pattern. It is printed again, so no text can escape the anchors.
fn whole(pattern: &str) -> Option<Regex> {
    let mut parser = regex_syntax::ParserBuilder::new();
    let parsed = parser
        .unicode(false)
        .utf8(false)
        .build()
        .parse(pattern)
        .ok()?;
    let anchored = format!(r"\A(?:{parsed})\z");
    RegexBuilder::new(&anchored).build().ok()
}

pub fn list_seeds() -> Vec<Vec<u8>> {
    texts(&[
        "orders, eu.pay,t[0-9]{1,3}\norders\neu-pay\nt12",
        "*\nx",
        "(a,|b)\\,c, [],(]+,(?i)[[:alpha:],]\nb,c\nQ",
    ])
}

/// A list matches what one of its entries matches alone, and each entry is a list of itself.
pub fn check_list(input: &[u8]) -> bool {
    let (text, names) = text_and_names(input);
    let parsed = holding_at_most(COMPILING_BYTES, || NameList::parse(&text));
    let Ok(list) = parsed.map_err(require_one_line) else {
        return false;
    };
    let alone = list.patterns().map(|pattern| {
        let own = NameList::parse(pattern).expect("it was a part of a list");
        assert_eq!(Vec::from_iter(own.patterns()), [pattern]);
        whole(if pattern == "*" { ".*" } else { pattern })
    });
    let Some(alone) = alone.collect::<Option<Vec<_>>>() else {
        return true;
    };
    for name in names.iter().map(String::as_str).chain(list.names()) {
        let by_pattern = alone.iter().any(|it| it.is_match(name.as_bytes()));
        let expected = by_pattern || list.names().any(|it| it == name);
        assert_eq!(list.matches(name), expected, "{text:?} on {name:?}");
    }
    true
}

pub fn subscription_seeds() -> Vec<Vec<u8>> {
    texts(&[
        "(a|b)+c?.*[^x-z]$\nabq\nx",
        "(?i)\\Qa.\\E\\d{2,3}[[:alpha:]\\pL\\x41-\\x{5a}]\\b\nA.12z",
        "(?P<n>\\P{^Greek}|\\101){,\nA{,",
    ])
}

/// In the syntax that RE2 and the `regex` crate share, the rewritten pattern matches the same names.
pub fn check_subscription(input: &[u8]) -> bool {
    let (text, names) = text_and_names(input);
    let compiled = holding_at_most(COMPILING_BYTES, || re2::compile(&text));
    let Ok(ours) = compiled.map_err(require_one_line) else {
        return false;
    };
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "._-|()*+?^$[]".contains(it);
    // To the crate these nest classes, or subtract them.
    let is_shared =
        text.chars().all(is_plain) && text.matches('[').count() < 2 && !text.contains("--");
    let theirs = is_shared.then(|| whole(&text)).flatten();
    for name in names
        .iter()
        .filter(|it| it.is_ascii())
        .map(String::as_bytes)
    {
        let expected = theirs.as_ref().map(|it| it.is_match(name));
        let found = ours.is_match(name);
        assert_eq!(found, expected.unwrap_or(found), "{text:?} on {name:?}");
    }
    true
}

pub fn rule_seeds() -> Vec<Vec<u8>> {
    texts(&[
        "RULE:^CN=(?<n>.*?),OU=(.*)$/$2${n}\\//U, DEFAULT\nCN=a,OU=b",
        "RULE:[2:$1-$2@$0](app.*)s/@.*//g/L,DEFAULT\napp/h@HOME\nann@HOME",
        "TOPIC;orders.*;READ;ALLOW;User:a || GROUP;*",
    ])
}

/// The rules for certificates, for Kerberos names and for ACLs.
pub fn check_rules(input: &[u8]) -> bool {
    let (text, names) = text_and_names(input);
    let certificates = CertificateRules::parse(&text).map(|rules| {
        names.iter().for_each(|name| _ = rules.apply(name));
    });
    let kerberos = KerberosRules::parse(&text).map(|rules| {
        let users = names.iter().filter_map(|name| rules.apply(name, "HOME"));
        users.for_each(|user| assert!(!user.contains(['/', '@'])));
    });
    let outcomes = [certificates, kerberos, AclRules::parse(&text).map(drop)];
    (outcomes.iter().filter_map(|it| it.as_ref().err())).for_each(require_one_line);
    outcomes.iter().any(Result::is_ok)
}
