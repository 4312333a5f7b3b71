//! Between a quota's entity and its form on the wire.

use std::collections::BTreeMap;
use std::net::IpAddr;

use doppel_runtime::limits::CONFIGURED_NAME_BYTES;

use super::{QuotaEntity, QuotaName};

impl QuotaEntity {
    pub const USER: &str = "user";
    pub const CLIENT_ID: &str = "client-id";
    pub const IP: &str = "ip";
    pub const UNKNOWN_TYPE: &str = "an entity's type must be user, client-id or ip";
    pub const IP_WITH_OTHERS: &str = "an ip cannot go together with a user or a client-id";

    /// Each of its types, with its name, or `None` for the default.
    pub fn parts(&self) -> BTreeMap<&str, Option<&str>> {
        match self {
            Self::Ip(_, spelling) => [(Self::IP, Some(spelling.as_str()))].into(),
            Self::DefaultIp => [(Self::IP, None)].into(),
            Self::Client { user, client_id } => [(Self::USER, user), (Self::CLIENT_ID, client_id)]
                .into_iter()
                .filter_map(|(kind, name)| match name.as_ref()? {
                    QuotaName::Default => Some((kind, None)),
                    QuotaName::Named(name) => Some((kind, Some(&**name))),
                })
                .collect(),
        }
    }

    /// The error is the cause of an INVALID_REQUEST.
    pub fn from_parts(parts: &BTreeMap<&str, Option<&str>>) -> Result<Self, String> {
        if parts.is_empty()
            || parts
                .keys()
                .any(|kind| ![Self::USER, Self::CLIENT_ID, Self::IP].contains(kind))
        {
            return Err(Self::UNKNOWN_TYPE.to_owned());
        }
        if (parts.values().flatten()).any(|name| !(1..=CONFIGURED_NAME_BYTES).contains(&name.len()))
        {
            return Err(format!(
                "an entity's name must have 1 to {CONFIGURED_NAME_BYTES} bytes, or be null for the default"
            ));
        }
        let name = |kind| {
            let name = *parts.get(kind)?;
            Some(name.map_or(QuotaName::Default, |name| QuotaName::Named(name.into())))
        };
        match parts.get(Self::IP) {
            None => Ok(Self::Client {
                user: name(Self::USER),
                client_id: name(Self::CLIENT_ID),
            }),
            Some(_) if parts.len() > 1 => Err(Self::IP_WITH_OTHERS.to_owned()),
            Some(None) => Ok(Self::DefaultIp),
            Some(&Some(spelling)) => {
                let bare = spelling
                    .strip_prefix('[')
                    .and_then(|rest| rest.strip_suffix(']'));
                match bare.unwrap_or(spelling).parse::<IpAddr>() {
                    Ok(ip) => Ok(Self::Ip(ip.to_canonical(), spelling.to_owned())),
                    Err(_) => {
                        Err("an ip must be an IPv4 or IPv6 address, not a host name".to_owned())
                    }
                }
            }
        }
    }
}
