//! Gives a synced share group the `share.*` settings that it has at the source.
//!
//! Its consumers cannot bring them along. Without its isolation level it would get aborted records after a
//! failover, and without its offset reset it would pass over a partition in which it has acknowledged nothing.
//!
//! A value that the group has here is never replaced or removed, since two clusters that mirror each other
//! could not tell whose is the newer. A difference is reported instead.

use std::collections::{BTreeMap, HashSet};

use doppel_cluster::{Alteration, Edit, GroupOverrides};
use doppel_net::{error_name, printable};
use kafka_protocol::ResponseError::GroupAuthorizationFailed;

use super::SkippedGroup;
use super::reading::ShareSettings;
use crate::control::{ControlHost, MirrorControl};

impl<H: ControlHost> MirrorControl<H> {
    /// Gives a warning, with its group, for each setting that is not as at the source afterwards.
    pub(super) async fn copy_share_settings(
        &self,
        mirror: &str,
        groups: ShareSettings,
        skipped: &[SkippedGroup],
    ) -> Vec<(String, String)> {
        let skipped = HashSet::<&str>::from_iter(skipped.iter().map(|it| &*it.group));
        let mut warnings = Vec::new();
        for (group, answer) in groups
            .into_iter()
            .filter(|it| !skipped.contains(it.0.as_str()))
        {
            let problems = match answer {
                Ok(there) => self.copy_settings_of(mirror, &group, there).await,
                Err(code) => {
                    let remedy = match code == GroupAuthorizationFailed.code() {
                        true => "allow DescribeConfigs on the group",
                        false => "compare them with `doppel config`",
                    };
                    vec![format!(
                        "may lack its settings, since the source answers {}; {remedy}",
                        error_name(code)
                    )]
                }
            };
            let group = group.as_str();
            warnings.extend(
                problems
                    .iter()
                    .map(|it| (group.to_owned(), format!("share group '{group}' {it}"))),
            );
        }
        warnings
    }

    async fn copy_settings_of(
        &self,
        mirror: &str,
        group: &str,
        mut there: BTreeMap<String, String>,
    ) -> Vec<String> {
        there.retain(|key, _| GroupOverrides::is_share_key(key));
        let image = self.host.image();
        let here = image.group_settings(group);
        let mut problems = Vec::new();
        there.retain(|key, value| {
            let other = here.get(key).filter(|own| !own.eq_ignore_ascii_case(value.trim()));
            problems.extend(other.map(|own| {
                format!("has {key}={value} at the source and {own} here; `doppel config unset --group` here has it copied")
            }));
            !here.contains_key(key)
        });
        // Together, since one may bound another. Failing that, as many as can be.
        let alone = there.iter().map(|it| vec![it]).filter(|_| there.len() > 1);
        for some in [Vec::from_iter(&there)].into_iter().chain(alone) {
            let is_all = some.len() == there.len();
            match self.set_for_group(mirror, group, &some).await {
                Ok(()) if is_all => break,
                Err(cause) if some.len() == 1 => {
                    problems.push(format!(
                        "lacks the source's {}={}: {cause}",
                        some[0].0, some[0].1
                    ));
                }
                Ok(()) | Err(_) => {}
            }
        }
        problems
    }

    async fn set_for_group(
        &self,
        mirror: &str,
        group: &str,
        values: &[(&String, &String)],
    ) -> Result<(), String> {
        let edits = values
            .iter()
            .map(|&(key, value)| (key.clone(), Edit::Set(value.clone())));
        let alteration = Alteration {
            edits: edits.collect(),
            replaces_all: false,
        };
        if values.is_empty() {
            return Ok(());
        }
        let records = alteration.of_group(&self.host.image(), self.host.settings(), group);
        for record in records.map_err(|error| error.to_string())? {
            self.propose_one(record)
                .await
                .map_err(|error| error.message)?;
            let keys = Vec::from_iter(values.iter().map(|it| it.0.as_str())).join(", ");
            tracing::info!(
                "mirror {mirror} has copied {keys} of share group '{}'",
                printable(group)
            );
        }
        Ok(())
    }
}
