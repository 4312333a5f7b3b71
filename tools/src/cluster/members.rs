//! `cluster add-voter`, `remove-voter` and `unregister`.

use anyhow::{Context, Result, ensure};
use doppel_net::admin::{AddVoter, Liveness, RemoveVoter, Voters};
use doppel_runtime::NodeId;
use kafka_protocol::ResponseError::BrokerIdNotRegistered;
use kafka_protocol::messages::{BrokerId, UnregisterBrokerRequest};
use serde_json::json;

use super::{current_state, ids, known_node};
use crate::client::Client;
use crate::output;
use crate::topic::retry::Refused;
use crate::units::count;

pub async fn add_voter(client: &mut Client, node: NodeId, json: bool) -> Result<()> {
    known_node(&current_state(client, false).await?, node)?;
    let added = client.admin(&AddVoter { node }).await;
    print_voters(
        added.with_context(|| format!("cannot make node {node} a voter"))?,
        json,
    )
}

pub async fn remove_voter(client: &mut Client, node: NodeId, json: bool) -> Result<()> {
    let state = current_state(client, false).await?;
    if !state.voters.contains(&node) {
        known_node(&state, node)?;
    }
    let removed = client.admin(&RemoveVoter { node }).await;
    print_voters(
        removed.with_context(|| format!("cannot take the vote of node {node}"))?,
        json,
    )
}

fn print_voters(answer: Voters, json: bool) -> Result<()> {
    answer.warnings.iter().for_each(output::warn);
    match json {
        true => output::print_json(&answer),
        false => output::print(format_args!("The voters are {}.", ids(&answer.voters))),
    }
}

pub async fn unregister(client: &mut Client, node: NodeId, json: bool) -> Result<()> {
    let state = current_state(client, false).await?;
    let was_registered = state.node(node).is_some();
    if let Some(found) = state.node(node) {
        ensure!(
            found.replicas == 0,
            "node {node} holds {}; move them first, with `doppel cluster reassign --drain {node}`",
            count(found.replicas, "replica")
        );
        ensure!(
            !state.voters.contains(&node),
            "node {node} is a voter; run `doppel cluster remove-voter {node}` first"
        );
        ensure!(
            found.state == Liveness::Fenced,
            "node {node} is running; stop it first"
        );
        let request = UnregisterBrokerRequest::default().with_broker_id(BrokerId(node.0));
        let gone = client.persist(async |connection| {
            let response = connection.call(&request).await?;
            if response.error_code != BrokerIdNotRegistered.code() {
                Refused::check(response.error_code, response.error_message.as_deref())?;
            }
            Ok(())
        });
        (gone.await).with_context(|| format!("cannot unregister node {node}"))?;
    }
    match (json, was_registered) {
        (true, _) => output::print_json(&json!({ "node": node, "wasRegistered": was_registered })),
        (_, true) => output::print(format_args!("Unregistered node {node}.")),
        (_, false) => output::print(format_args!("Node {node} is not registered.")),
    }
}
