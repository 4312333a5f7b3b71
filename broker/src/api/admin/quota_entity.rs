//! Between a quota's entity and its form on the wire.

use std::collections::BTreeMap;
use std::net::IpAddr;

use doppel_cluster::{QuotaEntity, QuotaName};
use doppel_runtime::limits::CONFIGURED_NAME_BYTES;

pub(super) const USER: &str = "user";
pub(super) const CLIENT_ID: &str = "client-id";
pub(super) const IP: &str = "ip";
pub(super) const UNKNOWN_TYPE: &str = "an entity's type must be user, client-id or ip";
pub(super) const IP_WITH_OTHERS: &str = "an ip cannot go together with a user or a client-id";

/// Each type of an entity, with its name, or `None` for the default.
pub(super) type Parts<'a> = BTreeMap<&'a str, Option<&'a str>>;

pub(super) fn parts(entity: &QuotaEntity) -> Parts<'_> {
    match entity {
        QuotaEntity::Ip(_, spelling) => [(IP, Some(spelling.as_str()))].into(),
        QuotaEntity::DefaultIp => [(IP, None)].into(),
        QuotaEntity::Client { user, client_id } => [(USER, user), (CLIENT_ID, client_id)]
            .into_iter()
            .filter_map(|(kind, name)| match name.as_ref()? {
                QuotaName::Default => Some((kind, None)),
                QuotaName::Named(name) => Some((kind, Some(&**name))),
            })
            .collect(),
    }
}

/// The error is the cause of an INVALID_REQUEST.
pub(super) fn entity(parts: &Parts<'_>) -> Result<QuotaEntity, String> {
    if parts.is_empty()
        || parts
            .keys()
            .any(|kind| ![USER, CLIENT_ID, IP].contains(kind))
    {
        return Err(UNKNOWN_TYPE.to_owned());
    }
    if (parts.values().flatten()).any(|name| !(1..=CONFIGURED_NAME_BYTES).contains(&name.len())) {
        return Err(format!(
            "an entity's name must have 1 to {CONFIGURED_NAME_BYTES} bytes, or be null for the default"
        ));
    }
    let name = |kind| {
        let name = *parts.get(kind)?;
        Some(name.map_or(QuotaName::Default, |name| QuotaName::Named(name.into())))
    };
    match parts.get(IP) {
        None => Ok(QuotaEntity::Client {
            user: name(USER),
            client_id: name(CLIENT_ID),
        }),
        Some(_) if parts.len() > 1 => Err(IP_WITH_OTHERS.to_owned()),
        Some(None) => Ok(QuotaEntity::DefaultIp),
        Some(&Some(spelling)) => {
            let bare = spelling
                .strip_prefix('[')
                .and_then(|rest| rest.strip_suffix(']'));
            match bare.unwrap_or(spelling).parse::<IpAddr>() {
                Ok(ip) => Ok(QuotaEntity::Ip(ip.to_canonical(), spelling.to_owned())),
                Err(_) => Err("an ip must be an IPv4 or IPv6 address, not a host name".to_owned()),
            }
        }
    }
}
