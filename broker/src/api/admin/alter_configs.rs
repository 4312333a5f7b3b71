//! IncrementalAlterConfigs, v0 and v1, and the older AlterConfigs, v0 to v2, which replaces all of a
//! resource's settings. The `kafka-configs` of Kafka 3 uses that one for brokers.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::time::{Duration, Instant};

use doppel_cluster::{
    AlterError, Alteration, Edit, Image, NodeSettings, Record, Refusal, mirror_of_rate_key,
};
use doppel_mirror::STATE_TOPIC;
use doppel_net::{BROKER_RESOURCE, GROUP_RESOURCE, TOPIC_RESOURCE, printable};
use doppel_replica::Refused;
use doppel_runtime::limits::{ALTERED_RESOURCES, CONTROLLER_WAIT_MS};
use kafka_protocol::ResponseError::{InvalidConfig, InvalidRequest, PolicyViolation};
use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResponse, alter_configs_response, incremental_alter_configs_response,
};
use kafka_protocol::protocol::StrBytes;

use super::config_resource::{ConfigResource, config_resource, named_twice};
use super::proposal::refused;
use crate::api::Caller;
use crate::api::access::Access;
use crate::api::audit::{log_command, shown};
use crate::api::lookup::topic_named;
use crate::api::message;
use crate::control::Control;
use crate::node::shutting_down;

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

/// One resource of either request.
struct Asked {
    resource_type: i8,
    name: StrBytes,
    /// Each key, with its operation and value.
    edits: Vec<(StrBytes, i8, Option<StrBytes>)>,
    replaces_all: bool,
}

type Outcome = Result<(), Refused>;

/// The two responses have the same fields, in types of their own.
macro_rules! responses {
    ($module:ident, $resources:expr, $outcomes:expr) => {
        Vec::from_iter($resources.iter().zip($outcomes).map(|(resource, outcome)| {
            let refused = outcome.err();
            $module::AlterConfigsResourceResponse::default()
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name.clone())
                .with_error_code(refused.as_ref().map_or(0, |refused| refused.code.code()))
                .with_error_message(refused.and_then(message))
        }))
    };
}

pub(super) async fn edit(
    Caller { access, .. }: Caller<'_>,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let asked = request.resources.iter().map(|resource| Asked {
        resource_type: resource.resource_type,
        name: resource.resource_name.clone(),
        edits: (resource.configs.iter())
            .map(|it| (it.name.clone(), it.config_operation, it.value.clone()))
            .collect(),
        replaces_all: false,
    });
    let outcomes = alter(access, asked.collect(), request.validate_only).await;
    let responses = responses!(
        incremental_alter_configs_response,
        request.resources,
        outcomes
    );
    IncrementalAlterConfigsResponse::default().with_responses(responses)
}

pub(super) async fn replace(
    Caller { access, .. }: Caller<'_>,
    request: AlterConfigsRequest,
) -> AlterConfigsResponse {
    let asked = request.resources.iter().map(|resource| Asked {
        resource_type: resource.resource_type,
        name: resource.resource_name.clone(),
        edits: (resource.configs.iter())
            .map(|it| (it.name.clone(), SET, it.value.clone()))
            .collect(),
        replaces_all: true,
    });
    let outcomes = alter(access, asked.collect(), request.validate_only).await;
    let responses = responses!(alter_configs_response, request.resources, outcomes);
    AlterConfigsResponse::default().with_responses(responses)
}

async fn alter(access: &Access<'_>, asked: Vec<Asked>, validate_only: bool) -> Vec<Outcome> {
    let shard = access.shard;
    let (count, node) = (asked.len(), shard.settings());
    if count > ALTERED_RESOURCES {
        let cause = format!("one request alters at most {ALTERED_RESOURCES} resources");
        return vec![Err(Refused::new(PolicyViolation, cause)); count];
    }
    if let Err(refused) = shard.node.catch_up(None).await {
        return vec![Err(refused); count];
    }
    let rates = Vec::from_iter(asked.iter().map(mirrors_in));
    let call =
        async move |control: Rc<Control>| store(&control, &node, &asked, validate_only).await;
    let outcomes = shard.node.control.call(call).await;
    let outcomes = outcomes.unwrap_or_else(|gone| vec![Err(shutting_down(gone)); count]);
    let stored = (rates.iter().zip(&outcomes)).filter(|(_, it)| it.is_ok() && !validate_only);
    let image = shard.image();
    for mirror in stored
        .flat_map(|it| it.0)
        .filter(|it| image.mirror(it).is_some())
    {
        log_command(
            format!("{access} has set the rate of mirror '{}'", shown(mirror)),
            false,
        );
    }
    outcomes
}

/// Those whose rates it names.
fn mirrors_in(asked: &Asked) -> Vec<String> {
    let edits = (asked.edits.iter()).filter(|_| asked.resource_type == BROKER_RESOURCE);
    let mirrors = edits.filter_map(|(key, ..)| mirror_of_rate_key(key));
    mirrors.map(str::to_owned).collect()
}

/// Runs on the control core.
async fn store(
    control: &Control,
    node: &NodeSettings,
    asked: &[Asked],
    validate_only: bool,
) -> Vec<Outcome> {
    let mut counts: HashMap<_, usize> = HashMap::new();
    for asked in asked {
        *counts
            .entry((asked.resource_type, &asked.name))
            .or_default() += 1;
    }
    let once = |asked: &Asked| match counts[&(asked.resource_type, &asked.name)] {
        1 => Ok(()),
        _ => Err(named_twice()),
    };
    let mut outcomes = Vec::from_iter(asked.iter().map(once));
    let mut open = Vec::from_iter((0..asked.len()).filter(|&at| outcomes[at].is_ok()));
    let _turn = control.altering.lock().await;
    let deadline = Instant::now() + Duration::from_millis(CONTROLLER_WAIT_MS);
    // A change that one through another node has overtaken is worked out again.
    while !open.is_empty() && Instant::now() < deadline {
        let (image, mut places, mut records) = (control.controller.image(), Vec::new(), Vec::new());
        for at in std::mem::take(&mut open) {
            outcomes[at] = plan(&image, node, &asked[at]).map(|planned| {
                places.extend(planned.iter().map(|_| at));
                records.extend(planned);
            });
            tokio::task::coop::consume_budget().await;
        }
        if validate_only {
            break;
        }
        if control.node().peer_address.is_some() {
            records = Vec::from_iter(records.into_iter().map(|it| image.if_still_held(it)));
        }
        let applied = control.controller.propose(records).await;
        for (number, at) in places.into_iter().enumerate() {
            match applied.as_ref().map(|all| &all[number]) {
                Ok(Ok(_)) => {}
                Ok(Err(refusal)) => {
                    open.extend((*refusal == Refusal::SettingsChanged).then_some(at));
                    outcomes[at] = Err(refused(refusal.clone()));
                }
                Err(cause) => outcomes[at] = Err(control.node().unstored(cause)),
            }
        }
    }
    outcomes
}

fn plan(image: &Image, node: &NodeSettings, asked: &Asked) -> Result<Vec<Record>, Refused> {
    let alteration = Alteration {
        edits: edits(asked)?,
        replaces_all: asked.replaces_all,
    };
    // Kafka looks at these before it looks at the name.
    let lists = match asked.resource_type {
        TOPIC_RESOURCE => alteration.check_topic_lists(),
        GROUP_RESOURCE => alteration.check_group_lists(),
        _ => Ok(()),
    };
    lists.map_err(|error| Refused::new(InvalidConfig, error))?;
    if (asked.resource_type, asked.name.as_str()) == (TOPIC_RESOURCE, "") {
        return Err(Refused::new(
            InvalidRequest,
            "topics' defaults are a broker's settings; name a topic",
        ));
    }
    // Kafka answers a broker's bad value with another code than a topic's.
    let (planned, bad_value) =
        match config_resource((image, node.node_id), asked.resource_type, &asked.name)? {
            ConfigResource::Topic(STATE_TOPIC) if !is_about_throttles(asked) => {
                let cause =
                    format!("the settings of {STATE_TOPIC} are the node's own; leave it out");
                return Err(Refused::new(PolicyViolation, cause));
            }
            ConfigResource::Topic(name) => {
                match (topic_named(image, name), alteration.check_for_topic()) {
                    (Ok(topic), _) => (alteration.of_topic(image, topic), InvalidConfig),
                    // Kafka looks at the settings before it looks for the topic.
                    (Err(_), Err(error)) => (Err(error), InvalidConfig),
                    (Err(unknown), Ok(())) => return Err(unknown),
                }
            }
            ConfigResource::Node(node) => (alteration.of_node(image, node), InvalidRequest),
            ConfigResource::Group(group) => {
                (alteration.of_group(image, node, group), InvalidConfig)
            }
            ConfigResource::Loggers if asked.edits.is_empty() && !asked.replaces_all => {
                return Ok(Vec::new());
            }
            ConfigResource::Loggers => {
                let code = if asked.replaces_all {
                    InvalidRequest
                } else {
                    InvalidConfig
                };
                return Err(Refused::new(
                    code,
                    "doppel has no loggers to change; set RUST_LOG, and restart the node",
                ));
            }
        };
    planned.map_err(|error| match error {
        AlterError::NotAList(_) | AlterError::TooLong(_) => Refused::new(InvalidConfig, error),
        AlterError::Mirrored { .. } => Refused::new(PolicyViolation, error),
        _ => Refused::new(bad_value, error),
    })
}

/// A reassignment's tool sets these on each topic that it moves.
fn is_about_throttles(asked: &Asked) -> bool {
    let throttles = ["leader", "follower"].map(|it| format!("{it}.replication.throttled.replicas"));
    let is_throttle = |key: &StrBytes| throttles.iter().any(|it| it == key.as_str());
    !asked.replaces_all && asked.edits.iter().all(|(key, ..)| is_throttle(key))
}

fn edits(asked: &Asked) -> Result<BTreeMap<String, Edit>, Refused> {
    let mut edits = BTreeMap::new();
    for (key, operation, value) in &asked.edits {
        let invalid = |what: &str| {
            Err(Refused::new(
                InvalidRequest,
                format!("the setting '{}' {what}", printable(key)),
            ))
        };
        let edit = match (*operation, value.as_ref().map(StrBytes::to_string)) {
            (DELETE, _) => Edit::Delete,
            (_, None) => return invalid("has no value; give one, or delete the setting"),
            (SET, Some(value)) => Edit::Set(value),
            (APPEND, Some(items)) => Edit::Append(items),
            (SUBTRACT, Some(items)) => Edit::Subtract(items),
            _ => return invalid("has an unknown operation; use SET, DELETE, APPEND or SUBTRACT"),
        };
        if edits.insert(key.to_string(), edit).is_some() {
            return invalid("is named twice; name it once");
        }
    }
    Ok(edits)
}
