//! Which of a source's groups are still reading.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use doppel_cluster::{Mirror, Topic};
use doppel_coordinator::group::subscribed_topics;

use super::survey::Survey;
use crate::control::{ControlHost, MirrorControl, settings_of};

impl<H: ControlHost> MirrorControl<H> {
    /// The source's groups whose live members read any of these topics, whether or not they are synced.
    pub(in crate::control) async fn groups_consuming(
        &self,
        mirror: &Mirror,
        topics: &[Arc<Topic>],
    ) -> Result<Vec<String>, String> {
        let names: HashSet<&str> = topics.iter().map(|topic| &*topic.name).collect();
        let mut source = self.connect(mirror).await.map_err(|error| error.message)?;
        let settings = settings_of(mirror).map_err(|error| error.message)?;
        let mut survey = Survey::of(&mut source, &settings);
        // The members of the last kind do not show what they read, so their offsets decide.
        let (mut classic, mut consumer, mut unclear) = (Vec::new(), Vec::new(), Vec::new());
        let mut share = Vec::new();
        for (broker, group) in survey.list_all().await.map_err(|error| error.to_string())? {
            let kind = match &*group.group_type.to_lowercase() {
                _ if matches!(&*group.group_state, "Empty" | "Dead") => continue,
                "" | "classic" => &mut classic,
                "consumer" => &mut consumer,
                "share" => &mut share,
                _ => &mut unclear,
            };
            kind.push((broker, group.group_id));
        }

        let mut reading = BTreeSet::new();
        let asked = survey.ask(
            classic,
            async |source, broker, ids| source.describe_classic_groups(broker, ids).await,
            |placed, members| {
                // During a rebalance a broker leaves the subscriptions out.
                let read = members.iter();
                let read = read.map(|it| subscribed_topics(&it.member_metadata));
                match read.collect::<Result<Vec<_>, _>>() {
                    Ok(read) if read.iter().flatten().any(|it| names.contains(&**it)) => {
                        reading.insert(placed.1.to_string());
                    }
                    Ok(_) => {}
                    Err(_) => unclear.push(placed),
                }
                Ok(())
            },
        );
        asked.await;
        let asked = survey.ask(
            consumer,
            async |source, broker, ids| source.describe_consumer_groups(broker, ids).await,
            |(_, group), members| {
                // What a regular expression matches shows in the assignments.
                let mut read = members.iter().flat_map(|it| {
                    let assigned = [&it.assignment, &it.target_assignment].into_iter();
                    let assigned = assigned.flat_map(|it| &it.topic_partitions);
                    (assigned.map(|it| &it.topic_name)).chain(&it.subscribed_topic_names)
                });
                if read.any(|topic| names.contains(topic.as_str())) {
                    reading.insert(group.to_string());
                }
                Ok(())
            },
        );
        asked.await;
        let asked = survey.ask(
            share,
            async |source, broker, ids| source.describe_share_groups(broker, ids).await,
            |(_, group), members| {
                let mut read = members.iter().flat_map(|it| &it.subscribed_topic_names);
                if read.any(|topic| names.contains(topic.as_str())) {
                    reading.insert(group.to_string());
                }
                Ok(())
            },
        );
        asked.await;
        let asked = survey.ask(
            unclear,
            async |source, broker, ids| source.group_offsets(broker, ids, false).await,
            |(_, group), topics| {
                if topics.iter().any(|it| names.contains(it.name.as_str())) {
                    reading.insert(group.to_string());
                }
                Ok(())
            },
        );
        asked.await;
        survey.trouble.map_or(Ok(Vec::from_iter(reading)), Err)
    }
}
