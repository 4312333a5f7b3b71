//! `cluster upgrade`: raises feature levels.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use clap::Args;
use doppel_net::admin::{ClusterState, NodeState};
use kafka_protocol::messages::UpdateFeaturesRequest;
use kafka_protocol::messages::update_features_request::FeatureUpdateKey;
use serde::Serialize;

use super::{current_state, ids};
use crate::args::key_value;
use crate::client::Client;
use crate::output::{self, table};
use crate::topic::retry::Refused;

/// Raise feature levels once every node runs the new release; the old one cannot run afterwards
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  doppel cluster upgrade --dry-run
  doppel cluster upgrade
  doppel cluster upgrade --feature mirror.version=2")]
pub struct UpgradeArgs {
    /// One feature and its new level [default: each, to the highest that all nodes support]
    #[arg(long, value_name = "NAME=LEVEL", value_parser = feature_level)]
    feature: Vec<(String, i16)>,
    /// Only show what would change
    #[arg(long)]
    dry_run: bool,
}

#[derive(Serialize)]
struct Raise {
    feature: String,
    from: i16,
    to: i16,
}

fn feature_level(text: &str) -> Result<(String, i16), String> {
    let (name, level) = key_value(text).map_err(|error| error.to_string())?;
    let level = level.trim().parse().ok().filter(|&level| level >= 0);
    Ok((name, level.ok_or("a level is a number from 0 up")?))
}

fn highest_of(node: &NodeState, feature: &str) -> i16 {
    node.features.get(feature).map_or(0, |levels| levels.1)
}

/// Nodes that are down count too, since they would not start again.
pub(super) fn highest_common(state: &ClusterState) -> BTreeMap<&str, i16> {
    let supported = state.nodes.iter().flat_map(|node| node.features.keys());
    let names = BTreeSet::from_iter(supported.chain(state.features.keys()));
    let highest = |name: &str| state.nodes.iter().map(|it| highest_of(it, name)).min();
    let levels = names.into_iter().map(|it| (it.as_str(), highest(it)));
    levels.map(|(name, it)| (name, it.unwrap_or(0))).collect()
}

pub async fn upgrade(client: &mut Client, args: UpgradeArgs, json: bool) -> Result<()> {
    let state = current_state(client, false).await?;
    let raises = plan(&state, &args.feature)?;
    if args.feature.is_empty() {
        held_back(&state).iter().for_each(output::warn);
    }
    if !raises.is_empty() {
        let updates = raises.iter().map(|raise| {
            FeatureUpdateKey::default()
                .with_feature(raise.feature.clone().into())
                .with_max_version_level(raise.to)
        });
        let request = UpdateFeaturesRequest::default()
            .with_feature_updates(updates.collect())
            .with_validate_only(args.dry_run)
            .with_timeout_ms(client.broker_timeout_ms());
        let raised = client.persist(async |connection| {
            let response = connection.call(&request).await?;
            Refused::check(response.error_code, response.error_message.as_deref())?;
            for result in response.results {
                Refused::check(result.error_code, result.error_message.as_deref())?;
            }
            Ok(())
        });
        raised.await.context("cannot raise the feature levels")?;
    }
    if json {
        return output::print_json(&raises);
    } else if raises.is_empty() {
        return output::print("No feature level is left to raise.");
    }
    let row = |it: Raise| vec![it.feature, it.from.to_string(), it.to.to_string()];
    output::print(format_args!(
        "{}:\n{}",
        if args.dry_run {
            "Would raise"
        } else {
            "Raised"
        },
        table(&["FEATURE", "FROM", "TO"], raises.into_iter().map(row))
    ))
}

/// The features of which some nodes support a higher level than others.
fn held_back(state: &ClusterState) -> Vec<String> {
    let each = highest_common(state).into_iter().filter_map(|(feature, level)| {
        let (old, new): (Vec<_>, Vec<_>) = (state.nodes.iter()).partition(|it| highest_of(it, feature) == level);
        let old = ids(&Vec::from_iter(old.iter().map(|it| it.id)));
        (!new.is_empty()).then(|| format!("{feature} can go no further than level {level} until node {old} runs a newer doppel"))
    });
    each.collect()
}

fn plan(state: &ClusterState, asked: &[(String, i16)]) -> Result<Vec<Raise>> {
    let highest = highest_common(state);
    let mut wanted = BTreeMap::from_iter(asked.iter().map(|(name, to)| (name.as_str(), *to)));
    if wanted.is_empty() {
        wanted.clone_from(&highest);
    }
    let mut raises = Vec::new();
    for (feature, to) in wanted {
        let from = state.features.get(feature).copied().unwrap_or(0);
        let oldest = state.nodes.iter().min_by_key(|it| highest_of(it, feature));
        if !highest.contains_key(feature) {
            let known = Vec::from_iter(highest.into_keys()).join(", ");
            bail!("there is no feature '{feature}'; the features are {known}");
        } else if to < from {
            bail!("{feature} is at level {from}, and this command lowers none");
        } else if let Some(node) = oldest.filter(|it| highest_of(it, feature) < to) {
            bail!(
                "node {} supports {feature} only up to level {}; run a newer doppel on it first",
                node.id,
                highest_of(node, feature)
            );
        } else if to > from {
            let feature = feature.to_owned();
            raises.push(Raise { feature, from, to });
        }
    }
    Ok(raises)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// At level 1 of `f`, with nodes that support it up to these levels.
    fn state(highest: [i16; 2]) -> ClusterState {
        let node = |(id, level)| {
            json!({ "id": id, "state": "FENCED", "address": "a:1", "features": { "f": [1, level] },
                    "leaders": 0, "replicas": 0 })
        };
        let nodes = Vec::from_iter((1..).zip(highest).map(node));
        let state = json!({ "clusterId": "c", "answeredBy": 1, "voters": [1], "nodes": nodes,
                            "features": { "f": 1 }, "partitionCount": 0, "partitions": [] });
        serde_json::from_value(state).unwrap()
    }

    #[test]
    fn a_level_rises_only_as_far_as_the_oldest_node_supports() {
        let levels =
            |highest| Vec::from_iter(plan(&state(highest), &[]).unwrap().iter().map(|it| it.to));
        assert_eq!(levels([3, 2]), [2]);
        assert!(levels([3, 1]).is_empty());
        assert!(held_back(&state([3, 1]))[0].contains("level 1 until node 2"));
        assert!(held_back(&state([2, 2])).is_empty());
        let refusal = |name: &str, level| {
            let planned = plan(&state([3, 2]), &[(name.to_owned(), level)]);
            planned.err().unwrap().to_string()
        };
        assert!(refusal("f", 3).starts_with("node 2 supports f only up to level 2"));
        assert!(refusal("f", 0).contains("lowers none"));
        assert!(refusal("g", 1).ends_with("the features are f"));
    }
}
