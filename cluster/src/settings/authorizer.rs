//! A node's settings for access control.

use std::collections::BTreeSet;

use doppel_security::Principal;

use super::declaration::Kind::{Boolean, Form};
use super::declaration::{Setting, TEXT};
use super::values::{Ignored, Values};
use super::{SettingsError, ValueType};

const CLASS: &str = "authorizer.class.name";
const SUPER_USERS: &str = "super.users";
const ALLOW_EVERYONE: &str = "allow.everyone.if.no.acl.found";

/// Kafka's own, with KRaft and with ZooKeeper. They decide alike.
const CLASSES: [&str; 2] = [
    "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "kafka.security.authorizer.AclAuthorizer",
];

#[derive(Clone, Debug)]
pub struct AuthorizerSettings {
    super_users: BTreeSet<String>,
    /// Whether a resource that no binding covers is open to everyone.
    pub allows_uncovered: bool,
}

impl AuthorizerSettings {
    pub fn is_super_user(&self, principal: &Principal) -> bool {
        self.super_users.contains(principal.as_str())
    }

    pub(super) fn read(
        values: &Values,
        ignored: &mut Ignored,
    ) -> Result<Option<Self>, SettingsError> {
        let [standard, _] = CLASSES;
        match values.given(CLASS) {
            Some(class) if CLASSES.contains(&class) => Ok(Some(Self {
                super_users: principals(values.given(SUPER_USERS).unwrap_or_default())
                    .map(str::to_owned)
                    .collect(),
                allows_uncovered: values.optional(ALLOW_EVERYONE).unwrap_or(false),
            })),
            Some(_) => Err(SettingsError::unusable(
                CLASS,
                format!("doppel runs no Java classes, and has only Kafka's ACLs; set {standard}"),
            )),
            None if values.given(ALLOW_EVERYONE) == Some("false") => Err(SettingsError::unusable(
                ALLOW_EVERYONE,
                format!("without an authorizer everyone may do everything; set {CLASS}={standard}"),
            )),
            None => {
                if values.given(SUPER_USERS).is_some() {
                    let reason = "without authorizer.class.name everyone may do everything";
                    ignored.add(reason, SUPER_USERS);
                }
                Ok(None)
            }
        }
    }
}

/// A certificate's name has commas, so these are split at semicolons.
fn principals(text: &str) -> impl Iterator<Item = &str> {
    text.split(';').map(str::trim).filter(|it| !it.is_empty())
}

/// With a comma in the place of a semicolon, neither name would be a super user.
fn are_principals(text: &str) -> bool {
    let is_joined = |it: &str| {
        it.split(',')
            .skip(1)
            .any(|rest| rest.trim().starts_with("User:"))
    };
    principals(text).all(|it| it.contains(':') && !is_joined(it))
}

#[rustfmt::skip]
pub(super) fn declarations() -> Vec<Setting> {
    let principals = Form(ValueType::String, "principals split at semicolons, such as User:a;User:b", are_principals);
    vec![
        Setting::optional(CLASS, TEXT,
            "`org.apache.kafka.metadata.authorizer.StandardAuthorizer` turns access control on, and so does \
             `kafka.security.authorizer.AclAuthorizer`. Left out, everyone may do everything."),
        Setting::optional(SUPER_USERS, principals,
            "Those whom no ACL restricts. The principal that nodes use among themselves must be one."),
        Setting::optional(ALLOW_EVERYONE, Boolean,
            "Whether a resource that no ACL covers is open to everyone. Left out, it is closed."),
    ]
}
