//! `alter`: change a mirror's settings while it runs.

use std::collections::BTreeMap;
use std::rc::Rc;

use doppel_cluster::{
    Applied, Condition, Mirror, MirrorSettings, Record, Refusal, SettingsOf, SourceAccess,
};
use doppel_net::admin::{AdminError, AlterMirror, MirrorAltered};
use doppel_net::{ClientError, printable};
use doppel_runtime::limits::SETTINGS_FILE_BYTES;
use doppel_security::Protocol;
use kafka_protocol::ResponseError::{InvalidConfig, InvalidRequest};

use super::adopt::check_factor;
use super::credentials::{invalid, is_same_access, plain_text_setting, shown_settings};
use super::{ControlHost, MirrorControl, from_source, refuse, settings_of};

const PROTOCOL: &str = "security.protocol";

impl<H: ControlHost> MirrorControl<H> {
    /// Only a new source address needs the source to answer, so a rate can be changed in an outage. New
    /// credentials are tried first, so that wrong ones do not stop a mirror that runs.
    pub async fn alter(
        self: &Rc<Self>,
        mut request: AlterMirror,
    ) -> Result<MirrorAltered, AdminError> {
        let mirror = self.mirror(&request.name)?;
        let (given, mut warnings) = SourceAccess::take(&mut request.set).map_err(invalid)?;
        let deleted = SourceAccess::take_keys(&mut request.delete).map_err(invalid)?;
        if !given.is_empty() || deleted.contains(PROTOCOL) {
            request
                .delete
                .extend(mirror.config.get(PROTOCOL).map(|_| PROTOCOL.to_owned()));
        }
        let (settings, ignored) = altered(&mirror, &request)?;
        warnings.extend(ignored);
        let is_moved = !settings_of(&mirror)
            .is_ok_and(|old| old.bootstrap_servers == settings.bootstrap_servers);
        let held = self.host.settings().vault.open(&mirror);
        let access = match held.clone() {
            Ok(held) => Some(held),
            // Credentials that this node cannot read can be replaced, or left alone.
            Err(_) if given.protocol() != Protocol::Plaintext || deleted.contains(PROTOCOL) => {
                Some(SourceAccess::default())
            }
            Err(_) if given.is_empty() && deleted.is_empty() && !is_moved => None,
            Err(cause) => return Err(refuse(InvalidConfig, cause)),
        };
        let access = access
            .map(|held| held.changed(&given, &deleted, is_moved))
            .transpose();
        let (access, unused) = access.map_err(invalid)?.unzip();
        warnings.extend(unused.into_iter().flatten());
        if let Some(access) = &access {
            access.check_servers(&request.set).map_err(invalid)?;
            request
                .set
                .extend(plain_text_setting(access).filter(|it| it.0 == PROTOCOL));
            request
                .delete
                .retain(|key| key != PROTOCOL || !request.set.contains_key(key));
        }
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
        let is_held =
            |access: &SourceAccess| held.as_ref().is_ok_and(|it| is_same_access(it, access));
        if let Some(access) = access.as_ref().filter(|it| is_moved || !is_held(it)) {
            let (security, pinned) = (
                access.security().map_err(invalid)?,
                mirror.source_cluster_id.clone(),
            );
            match self
                .connect_to(&mirror.name, &settings, security, Some(pinned))
                .await
            {
                Err(error)
                    if error.is_unreachable()
                        && !is_moved
                        && !matches!(error, ClientError::ClosedAfterTls { .. }) =>
                {
                    warnings.push(format!(
                        "the new security settings could not be tried: {error}"
                    ));
                }
                connected => drop(connected.map_err(from_source)?),
            }
        }

        let _turn = self.altering.lock().await;
        let (checked, mirror) = (mirror, self.mirror(&request.name)?);
        // What the credentials were checked against must still hold.
        let reach = |it: &Mirror| {
            (
                it.config.get("bootstrap.servers").cloned(),
                it.credentials.clone(),
            )
        };
        if reach(&checked) != reach(&mirror)
            && (checked.credentials.is_some() || mirror.credentials.is_some() || !given.is_empty())
        {
            return Err(refuse(InvalidRequest, Refusal::MirrorChanged(request.name)));
        }
        altered(&mirror, &request)?;
        let AlterMirror { name, set, delete } = request;
        let set = set.into_iter().map(|(key, value)| (key, Some(value)));
        let record = Record::AlterSettings {
            of: SettingsOf::Mirror(name.clone()),
            changes: set
                .chain(delete.into_iter().map(|key| (key, None)))
                .collect(),
        };
        let record = match &access {
            Some(access) if !is_held(access) || !self.host.settings().vault.is_current(&mirror) => {
                self.with_access(record, &name, access)
            }
            _ => record,
        };
        let record = record.provided([Condition::configured(&mirror)]);
        let changed = self.propose_one(record).await? == Applied::Changed;
        if changed {
            self.rouse(&name);
        }
        Ok(MirrorAltered {
            changed,
            config: shown_settings(&*self.mirror(&name)?, access.as_ref()),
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
