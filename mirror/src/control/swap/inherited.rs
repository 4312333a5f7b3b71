//! What the opposite mirror takes over from the one that `reverse` turns round.

use std::collections::BTreeMap;
use std::sync::Arc;

use doppel_cluster::{Mirror, MirrorSettings, NameList, Topic};
use doppel_net::admin::AdminError;
use doppel_runtime::limits::LIST_BYTES;
use kafka_protocol::ResponseError::InvalidRequest;

use super::drain::names_of;
use crate::control::{parse_list, refuse, settings_of};

/// The settings that a new opposite mirror takes over. The others say how to reach the source.
const CARRIED_OVER: [&str; 10] = [
    "acls.",
    "fetch.",
    "groups.",
    "mirror.",
    "quotas.",
    "request.",
    "socket.",
    "throttled.",
    "topic.",
    "topics.",
];

pub(super) fn carried_over(mirror: &Mirror) -> BTreeMap<String, String> {
    let mut config = mirror.config.clone();
    MirrorSettings::drop_refused_rate(&mut config);
    config.retain(|key, _| CARRIED_OVER.iter().any(|prefix| key.starts_with(prefix)));
    config
}

/// The opposite mirror discovers what this one did, so that later topics are protected too.
pub(super) fn selection(
    mirror: &Mirror,
    list: Option<&NameList>,
    left_out: &[Arc<Topic>],
) -> Result<Vec<(String, String)>, AdminError> {
    if let Some(list) = list {
        let exclude = settings_of(mirror)?.topics_exclude;
        return Ok(vec![(
            list.as_str().to_owned(),
            exclude.as_str().to_owned(),
        )]);
    }
    let pairs = mirror.selection.iter().map(|pair| {
        // Only where it is needed, or each round trip would make new pairs.
        let lists = (parse_list(&pair.include)?, parse_list(&pair.exclude)?);
        let mut exclude = names_of(left_out);
        exclude.retain(|name| lists.0.matches(name) && !lists.1.matches(name));
        exclude.extend((!pair.exclude.is_empty()).then(|| pair.exclude.clone()));
        let exclude = exclude.join(",");
        if exclude.len() > LIST_BYTES {
            let message = format!(
                "the topics that were failed over earlier do not fit into the {LIST_BYTES} bytes of \
                 the opposite mirror's exclude list; name the others with --topics"
            );
            return Err(refuse(InvalidRequest, message));
        }
        Ok((pair.include.clone(), exclude))
    });
    pairs.collect()
}

#[cfg(test)]
mod tests {
    use doppel_cluster::{CreateTopic, Image, Record, Selection};
    use doppel_runtime::NodeId;

    use super::*;

    /// What becomes of the selection `shop-.*` less `exclude`.
    fn excluded(exclude: &str, left_out: &[&str]) -> Result<String, AdminError> {
        let mut image = Image::default();
        for name in left_out {
            let topic = CreateTopic::on(NodeId(1), name, 1);
            image.apply(&Record::CreateTopic(topic)).unwrap();
        }
        let mirror = Mirror {
            credentials: None,
            name: "dr".into(),
            config: Default::default(),
            source_cluster_id: "source".into(),
            selection: vec![Selection {
                include: "shop-.*".into(),
                exclude: exclude.into(),
            }],
            stopped: false,
            paused: false,
            dropped: Default::default(),
            compiled: Default::default(),
            reversal: None,
        };
        let left_out = Vec::from_iter(image.topics().cloned());
        Ok(selection(&mirror, None, &left_out)?.remove(0).1)
    }

    #[test]
    fn a_topic_that_is_left_out_is_excluded_once_and_only_where_it_is_selected() {
        let left_out = ["other", "shop-old"];
        let first = excluded("shop-test", &left_out).unwrap();
        assert_eq!(first, "shop-old,shop-test");
        assert_eq!(excluded(&first, &left_out).unwrap(), first);
        let full = "x,".repeat(LIST_BYTES / 2);
        let refusal = excluded(&full, &left_out).unwrap_err();
        assert!(refusal.message.contains("--topics"), "{refusal}");
    }
}
