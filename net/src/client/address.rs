//! Broker addresses, as people write them.

use std::net::Ipv6Addr;

use doppel_runtime::limits::HOST_BYTES;

use super::ClientError;

/// Splits a comma list into distinct `host:port` addresses, of which there is at least one.
pub fn parse_bootstrap(list: &str) -> Result<Vec<String>, ClientError> {
    let mut addresses = Vec::new();
    for entry in list.split(',').filter(|entry| !entry.trim().is_empty()) {
        let address = parse_address(entry)?;
        if !addresses.contains(&address) {
            addresses.push(address);
        }
    }
    if addresses.is_empty() {
        return Err(ClientError::BadAddress {
            address: list.to_owned(),
            problem: "it is empty",
        });
    }
    Ok(addresses)
}

/// Checks one address and gives it as `host:port`.
pub(super) fn parse_address(text: &str) -> Result<String, ClientError> {
    let text = text.trim();
    let bad = |problem| ClientError::BadAddress {
        address: text.to_owned(),
        problem,
    };
    let address = match text.split_once("://") {
        None => text,
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("PLAINTEXT") => rest,
        Some(_) => {
            return Err(bad(
                "a prefix other than PLAINTEXT:// needs its security.protocol in --command-config",
            ));
        }
    };
    let parts = address.rsplit_once(':').filter(|_| !address.ends_with(']'));
    let (host, port) = parts.ok_or_else(|| bad("it has no port"))?;
    if let Some(inner) = host
        .strip_prefix('[')
        .and_then(|host| host.strip_suffix(']'))
    {
        let without_zone = inner.split_once('%').map_or(inner, |(ip, _)| ip);
        if without_zone.parse::<Ipv6Addr>().is_err() || !inner.chars().all(|c| c.is_ascii_graphic())
        {
            return Err(bad("what is in the brackets is not an IPv6 address"));
        }
    } else if host.is_empty() {
        return Err(bad("it has no host"));
    } else if host.contains(char::is_whitespace) {
        return Err(bad("it has a space, and addresses are separated by commas"));
    } else if host.contains(':') {
        return Err(bad("an IPv6 host needs brackets, as in [::1]:9092"));
    } else if host.len() > HOST_BYTES
        || !host
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
    {
        return Err(bad("its host is not a host name"));
    }
    match port.parse::<u16>() {
        Ok(port @ 1..) => Ok(format!("{host}:{port}")),
        _ => Err(bad("its port is not a number from 1 to 65535")),
    }
}

/// The host of `host:port`, without its brackets or its zone.
pub(crate) fn host_of(address: &str) -> &str {
    let host = address.rsplit_once(':').map_or(address, |it| it.0);
    host.trim_matches(['[', ']'])
        .split('%')
        .next()
        .unwrap_or(host)
}

/// The address of a broker that Metadata lists, where IPv6 hosts come without brackets.
pub(super) fn join_address(host: &str, port: i32) -> String {
    if host.contains(':') && !host.starts_with('[') {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_may_have_spaces_prefixes_repeats_and_ipv6() {
        let list = " a:1, PLAINTEXT://b.example:9092 ,[::1]:3,a:1,";
        assert_eq!(
            parse_bootstrap(list).unwrap(),
            ["a:1", "b.example:9092", "[::1]:3"]
        );
        assert_eq!(join_address("::1", 3), "[::1]:3");
    }

    #[test]
    fn a_malformed_address_says_what_is_wrong_with_it() {
        for (list, problem) in [
            (" , ", "is empty"),
            ("localhost", "no port"),
            ("[::1]", "no port"),
            (":9092", "no host"),
            ("a:0", "1 to 65535"),
            ("a:1,b:65536", "1 to 65535"),
            ("::1:9092", "needs brackets"),
            ("[a]:1", "not an IPv6"),
            ("a:1 b:2", "commas"),
            ("SSL://a:1", "PLAINTEXT://"),
            ("a\x1b:1", r#""a\u{1b}:1""#),
        ] {
            let message = parse_bootstrap(list).unwrap_err().to_string();
            assert!(message.contains(problem), "{list:?} gave {message}");
        }
    }
}
