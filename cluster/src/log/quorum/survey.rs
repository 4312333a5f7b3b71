//! Asks whoever listens at some addresses who they are. It changes nothing on either side.

use std::collections::BTreeSet;
use std::time::Duration;

use doppel_net::peer::Link;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::timeout;

use super::messages::{Request, Status};
use super::peers::{addresses, exchange};
use crate::QuorumSettings;
use crate::log::raft_types::{RaftId, Roster};

#[derive(Default)]
pub(super) struct Survey {
    /// One for each process.
    pub answers: Vec<Status>,
    /// Why there is none from some addresses.
    pub failures: Vec<String>,
    /// The addresses that had neither answered nor refused when it ended.
    pub silent: BTreeSet<String>,
}

impl Survey {
    /// Waits for every address, for as long as a request may take.
    pub(super) async fn of_all(
        addresses: impl IntoIterator<Item = String>,
        settings: &QuorumSettings,
    ) -> Self {
        Self::of(addresses, settings, settings.request_timeout, |_| false).await
    }

    /// Ends when all have answered, when the answers are `enough`, or after `limit`.
    pub(super) async fn of(
        addresses: impl IntoIterator<Item = String>,
        settings: &QuorumSettings,
        limit: Duration,
        enough: impl Fn(&Self) -> bool,
    ) -> Self {
        let mut survey = Self {
            silent: addresses.into_iter().collect(),
            ..Self::default()
        };
        let ask = |address: String| async move {
            let link = Link::new(
                b"null".to_vec(),
                settings.security.client.clone(),
                2 * limit,
            );
            let answer = match link.connect(|| vec![address.clone()]).await {
                Ok(()) => exchange::<Status>(&link, &Request::Status, &[]).await,
                Err(error) => Err(error),
            };
            (address, answer)
        };
        let mut asked = FuturesUnordered::from_iter(survey.silent.iter().cloned().map(ask));
        let gathered = async {
            while !enough(&survey)
                && let Some((address, answer)) = asked.next().await
            {
                survey.silent.remove(&address);
                match answer {
                    Ok(status) if survey.answers.iter().any(|it| it.process == status.process) => {}
                    Ok(status) => survey.answers.push(status),
                    Err(error) => survey.failures.push(error.to_string()),
                }
            }
        };
        _ = timeout(limit, gathered).await;
        survey.failures.sort();
        survey
    }

    pub(super) fn in_cluster<'a>(&'a self, id: &'a str) -> impl Iterator<Item = &'a Status> {
        (self.answers.iter()).filter(move |it| it.is_open && it.cluster.as_deref() == Some(id))
    }

    /// Those that did not answer, and why.
    pub(super) fn absences(&self) -> Vec<String> {
        let silent = self.silent.iter().map(|at| format!("{at:?}: no answer"));
        self.failures.iter().cloned().chain(silent).collect()
    }
}

/// Every address at which one of these members may be.
pub(super) fn addresses_of(
    settings: &QuorumSettings,
    roster: &Roster,
    members: impl IntoIterator<Item = RaftId>,
) -> Vec<String> {
    let of = |id| addresses(settings, id, roster.get_node(&id));
    members.into_iter().flat_map(of).collect()
}

pub(super) fn listed(settings: &QuorumSettings) -> impl Iterator<Item = String> {
    settings.voters.values().map(ToString::to_string)
}

/// The addresses of the listed voters, and of those that the log names.
pub(super) fn everywhere(settings: &QuorumSettings, roster: &Roster) -> Vec<String> {
    let mut addresses = addresses_of(settings, roster, roster.voter_ids());
    addresses.extend(listed(settings));
    addresses
}
