//! `sasl.scram.seed.users`: a cluster's first users, written as for `kafka-storage --add-scram`.
//!
//! Any part of the value may be a password, so no error quotes one.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use doppel_security::scram::{Credential, Hash, ITERATIONS};

use super::declaration::Kind::Form;
use super::declaration::Setting;
use super::values::Values;
use super::{SettingsError, ValueType};
use crate::{Credentials, check_credential};

const KEY: &str = "sasl.scram.seed.users";
const SHAPE: &str = "write SCRAM-SHA-256=[name=NAME,password=PASSWORD], and join several with ;";
const FIELDS: [&str; 5] = ["name", "password", "salt", "saltedpassword", "iterations"];

type Fields<'a> = BTreeMap<&'static str, &'a str>;

pub(super) fn read(values: &Values) -> Result<BTreeMap<String, Credentials>, SettingsError> {
    let (mut users, mut number) = (BTreeMap::<_, Credentials>::new(), 0);
    let mut rest = values.given(KEY).unwrap_or_default();
    while !rest.is_empty() {
        number += 1;
        let fault = |problem| SettingsError::unusable(KEY, format!("entry {number}: {problem}"));
        let (name, hash, credential) = entry(&mut rest).map_err(fault)?;
        let held = users.entry(name.to_owned()).or_default();
        if held.insert(hash, credential).is_some() {
            return Err(fault("an earlier one has its name and mechanism".into()));
        }
    }
    Ok(users)
}

/// Takes the first entry off `rest`.
fn entry<'a>(rest: &mut &'a str) -> Result<(&'a str, Hash, Credential), String> {
    let (mechanism, after) = rest.split_once('=').ok_or(SHAPE)?;
    let hash = Hash::named(mechanism.trim());
    let hash = hash.ok_or("its mechanism must be SCRAM-SHA-256 or SCRAM-SHA-512")?;
    *rest = after.trim_start().strip_prefix('[').ok_or(SHAPE)?;
    let mut fields = Fields::new();
    loop {
        let (key, value) = field(rest)?;
        if fields.insert(key, value).is_some() {
            return Err(format!("it has {key} twice"));
        }
        match rest.strip_prefix(',') {
            Some(more) => *rest = more,
            None => break,
        }
    }
    *rest = rest[1..].trim_start().trim_start_matches(';').trim_start();
    let name = *fields.get("name").ok_or("it has no name")?;
    let credential = credential(hash, &fields)?;
    check_credential(name, hash, &credential)?;
    Ok((name, hash, credential))
}

/// Leaves `rest` at the comma or the closing bracket that follows the value.
fn field<'a>(rest: &mut &'a str) -> Result<(&'static str, &'a str), String> {
    let (key, text) = rest.split_once('=').ok_or(SHAPE)?;
    let unknown = || {
        let known = FIELDS.join(", ");
        format!("its fields must be among {known}; put a value with a comma in double quotes")
    };
    let key = FIELDS.into_iter().find(|&it| it == key.trim());
    let key = key.ok_or_else(unknown)?;
    let ends_here = |after: &str| {
        let closed = after.strip_prefix(']').map(str::trim_start);
        after.starts_with(',') || closed.is_some_and(|it| it.is_empty() || it.starts_with(';'))
    };
    let (text, quote) = text.strip_prefix('"').map_or((text, ""), |it| (it, "\""));
    let mut places = text.char_indices().map(|(at, _)| at);
    let end = places.find(|&at| text[at..].strip_prefix(quote).is_some_and(ends_here));
    let end = end.ok_or(SHAPE)?;
    *rest = &text[end + quote.len()..];
    // Entries with no semicolon between them would pass for one with a long password.
    if quote.is_empty() && text[..end].contains("=[") {
        return Err(SHAPE.into());
    }
    Ok((key, &text[..end]))
}

fn credential(hash: Hash, fields: &Fields) -> Result<Credential, String> {
    let bytes = |key| {
        let decoded = fields.get(key).map(|text| BASE64_STANDARD.decode(text));
        (decoded.transpose()).map_err(|_| format!("its {key} is not Base64"))
    };
    let iterations = match fields.get("iterations") {
        None => Some(*ITERATIONS.start()),
        Some(text) => text.parse().ok().filter(|it| ITERATIONS.contains(it)),
    };
    let (least, most) = ITERATIONS.into_inner();
    let iterations = iterations.ok_or(format!("its iterations must be {least} to {most}"))?;
    let (salt, salted) = match (
        fields.get("password"),
        bytes("salt")?,
        bytes("saltedpassword")?,
    ) {
        (Some(&""), ..) => return Err("its password is empty".into()),
        (Some(password), salt, None) => {
            let salt = salt.unwrap_or_else(Credential::random_salt);
            let salted = hash.salted_password(password, &salt, iterations);
            (salt, salted)
        }
        (None, Some(salt), Some(salted)) if salted.len() == hash.bytes() => (salt, salted),
        (None, Some(_), Some(_)) => {
            return Err(format!(
                "its saltedpassword must have {} bytes",
                hash.bytes()
            ));
        }
        _ => return Err("give either password, or salt and saltedpassword".into()),
    };
    Ok(Credential::from_salted_password(
        hash, &salted, salt, iterations,
    ))
}

#[rustfmt::skip]
pub(super) fn declarations() -> Vec<Setting> {
    let kind = Form(ValueType::Password, "entries such as SCRAM-SHA-256=[name=a,password=b], split at semicolons", |_| true);
    vec![Setting::optional(KEY, kind,
        "The users that a cluster starts with, unless it has ever had one. An entry may have `salt` and \
         `saltedpassword` in place of `password`, and `iterations`.")]
}
