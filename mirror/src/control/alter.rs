//! `alter`: change a mirror's settings while it runs.

use std::collections::BTreeMap;
use std::rc::Rc;

use doppel_cluster::{Applied, Condition, Mirror, MirrorSettings, Record, SettingsOf};
use doppel_net::admin::{AdminError, AlterMirror, MirrorAltered};
use doppel_net::printable;
use doppel_runtime::limits::SETTINGS_FILE_BYTES;
use kafka_protocol::ResponseError::{InvalidConfig, InvalidRequest};

use super::adopt::check_factor;
use super::{ControlHost, MirrorControl, from_source, refuse, settings_of};

impl<H: ControlHost> MirrorControl<H> {
    /// Only a new source address needs the source to answer, so a rate can be changed in an outage.
    pub async fn alter(self: &Rc<Self>, request: AlterMirror) -> Result<MirrorAltered, AdminError> {
        let mirror = self.mirror(&request.name)?;
        let (settings, mut warnings) = altered(&mirror, &request)?;
        if request.set.contains_key("replication.factor") {
            check_factor(&self.host.image(), &settings).map_err(|it| refuse(InvalidConfig, it))?;
        }
        if request.set.contains_key("topics.include") && !mirror.selection.is_empty() {
            let warning = "topics.include counts only for a mirror's first start; add topics with \
                           `doppel mirror start --topics`";
            warnings.push(warning.to_owned());
        }
        if request.set.contains_key("topics.exclude") {
            let image = self.host.image();
            let mut topics = image.topics_of(&mirror.name);
            let stays = topics.find(|it| {
                it.running_mirror().is_some() && settings.topics_exclude.matches(&it.name)
            });
            warnings.extend(stays.map(|topic| {
                format!(
                    "topics.exclude leaves out only new topics, so '{0}' is still mirrored; `doppel \
                     mirror stop {1} --topics {0}` ends that",
                    topic.name, mirror.name
                )
            }));
        }
        if !settings_of(&mirror)
            .is_ok_and(|old| old.bootstrap_servers == settings.bootstrap_servers)
        {
            let pinned = Some(mirror.source_cluster_id.clone());
            let connected = self.connect_to(&mirror.name, &settings, pinned).await;
            connected.map_err(from_source)?;
        }

        let _turn = self.altering.lock().await;
        let mirror = self.mirror(&request.name)?;
        altered(&mirror, &request)?;
        let AlterMirror { name, set, delete } = request;
        let set = set.into_iter().map(|(key, value)| (key, Some(value)));
        let record = Record::AlterSettings {
            of: SettingsOf::Mirror(name.clone()),
            changes: set
                .chain(delete.into_iter().map(|key| (key, None)))
                .collect(),
        };
        let record = record.provided([Condition::configured(&mirror)]);
        let changed = self.propose_one(record).await? == Applied::Changed;
        if changed {
            self.rouse(&name);
        }
        Ok(MirrorAltered {
            changed,
            config: self.mirror(&name)?.config.clone(),
            warnings,
        })
    }
}

/// The settings that the mirror would have, and their warnings.
fn altered(
    mirror: &Mirror,
    request: &AlterMirror,
) -> Result<(MirrorSettings, Vec<String>), AdminError> {
    let mut config: BTreeMap<String, String> = mirror.config.clone();
    MirrorSettings::drop_refused_rate(&mut config);
    for key in &request.delete {
        if request.set.contains_key(key) {
            let message = format!("'{}' is both set and deleted; choose one", printable(key));
            return Err(refuse(InvalidRequest, message));
        }
        if config.remove(key).is_none() {
            MirrorSettings::check_key(key).map_err(|error| refuse(InvalidConfig, error))?;
        }
    }
    config.extend(request.set.clone());
    let bytes: usize = config
        .iter()
        .map(|(key, value)| key.len() + value.len())
        .sum();
    if bytes > SETTINGS_FILE_BYTES {
        let message = format!(
            "the mirror's settings would have {bytes} bytes, and the limit is \
             {SETTINGS_FILE_BYTES}; delete those that have no effect"
        );
        return Err(refuse(InvalidConfig, message));
    }
    let (settings, warnings) =
        MirrorSettings::parse(&config).map_err(|error| refuse(InvalidConfig, error))?;
    let pinned = &mirror.source_cluster_id;
    if let Some(other) = settings
        .source_cluster_id
        .as_ref()
        .filter(|&id| id != pinned)
    {
        let message = format!(
            "source.cluster.id is '{}', but the mirror is pinned to cluster '{}'; create another \
             mirror for another cluster",
            printable(other),
            printable(pinned)
        );
        return Err(refuse(InvalidConfig, message));
    }
    Ok((settings, warnings))
}
