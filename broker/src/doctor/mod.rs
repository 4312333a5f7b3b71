//! Tries what a node's start would, and leaves nothing behind. It calls the start's own code, so that the two
//! agree: a problem is an error that `serve` would end with, in the same words.

mod folders;
mod machine;

use doppel_cluster::NodeSettings;
use doppel_runtime::run_control;
use serde::Serialize;

pub(crate) use self::folders::volatility_warning;
pub(crate) use self::machine::memory_warning;
use crate::control::listener::Listeners;
use crate::joining::bind_peer_port;
use crate::{ServeError, http};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    Ok,
    /// A node starts all the same.
    Warning,
    Problem,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub verdict: Verdict,
    /// Unless all is well, it has the remedy.
    pub message: String,
}

impl Finding {
    pub fn new(check: &'static str, verdict: Verdict, message: impl ToString) -> Self {
        let message = message.to_string();
        Self {
            check,
            verdict,
            message,
        }
    }
}

/// What this process, under its user and its limits, would meet as a node.
pub fn examine(settings: &NodeSettings) -> Vec<Finding> {
    let mut findings = Vec::new();
    let shards = machine::check_cpus(settings, &mut findings);
    findings.push(machine::check_memory(settings, shards));
    let descriptors = machine::check_descriptors(settings, shards);
    // Without them, what follows would fail for that reason alone.
    let can_go_on = descriptors.verdict != Verdict::Problem;
    findings.push(descriptors);
    let rest = can_go_on.then(|| {
        run_control(async {
            findings.push(machine::check_rings(shards));
            let is_running = folders::check(settings, &mut findings).await;
            findings.push(check_ports(settings, is_running).await);
        })
    });
    if let Some(Err(error)) = &rest {
        findings.push(Finding::new(machine::RINGS, Verdict::Problem, error));
    }
    if !matches!(rest, Some(Ok(()))) {
        let message = "they cannot be checked until the problem above is mended";
        findings.push(Finding::new("folders and ports", Verdict::Warning, message));
    }
    findings
}

/// What can be said without a node's settings: whether one shard's rings start.
pub fn examine_rings() -> Finding {
    machine::check_rings(1)
}

async fn check_ports(settings: &NodeSettings, is_running: bool) -> Finding {
    let finding = |verdict, message| Finding::new("ports", verdict, message);
    if is_running {
        let message = "they are not checked, since the running node has them";
        return finding(Verdict::Warning, message.to_owned());
    }
    // All are held at once, in case two settings name one port.
    let bound = async {
        let clients = Listeners::bind(&settings.listeners).await?;
        let page = match &settings.http {
            Some(settings) => Some(http::bind(settings).await?),
            None => None,
        };
        Ok::<_, ServeError>((clients, page, bind_peer_port(settings).await?))
    };
    let (_, page, peers) = match bound.await {
        Ok(bound) => bound,
        Err(error) => return finding(Verdict::Problem, error.to_string()),
    };
    let clients = settings.listeners.iter().map(|it| {
        let (bind, advertised) = (&it.bind, &it.advertised);
        match bind == advertised {
            true => format!("{} on {bind}", it.name),
            false => format!("{} on {bind}, advertised as {advertised}", it.name),
        }
    });
    let mut parts = Vec::from_iter(clients);
    parts.extend(page.map(|(_, address)| format!("HTTP on {address}")));
    match (&settings.quorum.peer_listener, peers) {
        (Some(wanted), None) => {
            let message = format!(
                "no other node could join this one, since {} cannot be bound; give it another port in \
                 controller.quorum.voters",
                wanted.bind
            );
            return finding(Verdict::Warning, message);
        }
        (wanted, _) => parts.extend(
            wanted
                .iter()
                .map(|it| format!("other nodes on {}", it.bind)),
        ),
    }
    finding(Verdict::Ok, parts.join("; "))
}
