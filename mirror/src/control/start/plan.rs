//! Which of the source's topics a `start` covers, and what is to happen to each.

use std::sync::Arc;

use doppel_cluster::{Image, Mirror, MirrorSettings, NameList, Selection, Selector, Topic};
use doppel_net::TopicMetadata;
use doppel_net::admin::{AdminError, StartMirror, TopicsChanged};
use kafka_protocol::ResponseError;

use crate::control::adopt::{Admitted, Wanted, admit, is_never_mirrored, refusal};
use crate::control::{check_matches, parse_list, parse_topics, refuse};

/// What one `start` asks for.
pub(super) struct Choice {
    /// `None` stands for the mirror's topics and its stored selection.
    include: Option<NameList>,
    exclude: NameList,
    excluded_by_mirror: NameList,
    stored: Selector,
}

#[derive(Default)]
pub(super) struct Plan<'a> {
    pub(super) running: Vec<(&'a TopicMetadata, Arc<Topic>)>,
    pub(super) again: Vec<(&'a TopicMetadata, Arc<Topic>)>,
    pub(super) new: Vec<Wanted<'a>>,
    /// The refusals and warnings so far.
    pub(super) changed: TopicsChanged,
}

impl Choice {
    pub(super) fn new(
        request: &StartMirror,
        mirror: &Mirror,
        settings: &MirrorSettings,
    ) -> Result<Self, AdminError> {
        let first = (mirror.selection.is_empty()).then(|| settings.topics_include.clone());
        let choice = Self {
            include: parse_topics(request.topics.as_deref())?.or(first),
            exclude: parse_list(request.exclude.as_deref().unwrap_or_default())?,
            excluded_by_mirror: settings.topics_exclude.clone(),
            stored: (mirror.selector())
                .map_err(|error| refuse(ResponseError::InvalidRequest, error))?,
        };
        if let Some(include) = &choice.include {
            let room = choice.stored.check_room_for(&[include, &choice.exclude]);
            room.map_err(|error| {
                let message = format!("with those of the mirror's earlier starts, {error}");
                refuse(ResponseError::InvalidRequest, message)
            })?;
        }
        Ok(choice)
    }

    /// The plain names that it has been given.
    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.include.iter().flat_map(NameList::names)
    }

    /// What the mirror is to store. One that it has already only revives it.
    pub(super) fn selection(&self, mirror: &Mirror) -> Selection {
        match &self.include {
            Some(include) => Selection {
                include: include.as_str().to_owned(),
                exclude: self.exclude.as_str().to_owned(),
            },
            None => mirror.selection[0].clone(),
        }
    }

    pub(super) fn plan<'a>(
        &self,
        image: &Image,
        mirror: &Mirror,
        all: &'a [TopicMetadata],
    ) -> Result<Plan<'a>, AdminError> {
        let mut plan = Plan::default();
        let changed = &mut plan.changed;
        if let Some(include) = &self.include {
            changed.warnings =
                check_matches(include, all.iter().map(|topic| &*topic.name), "the source")?;
        }
        for topic in all {
            let name = topic.name.as_str();
            let tie = image.topic(name).and_then(|local| local.mirror.as_ref());
            let is_its_own = tie.is_some_and(|tie| tie.name == mirror.name);
            let (is_covered, is_named) = match &self.include {
                Some(include) => (include.matches(name), include.has_name(name)),
                None => (is_its_own || self.stored.matches(name), false),
            };
            let verdict = if !is_covered {
                continue;
            } else if is_never_mirrored(topic) {
                Err(is_named
                    .then(|| "it is internal to the source, and is never mirrored".to_owned()))
            } else if self.exclude.matches(name)
                || (self.excluded_by_mirror.matches(name) && !is_its_own)
            {
                if tie.is_none() && self.stored.matches(name) {
                    changed.warnings.push(format!(
                        "an earlier start selects topic '{name}', so discovery will mirror it; to leave \
                         it out, add it to the mirror's topics.exclude"
                    ));
                }
                Err(is_named.then(|| {
                    "it is excluded, by --exclude or by the mirror's topics.exclude".to_owned()
                }))
            } else {
                admit(image, mirror, topic).map_err(Some)
            };
            match verdict {
                Ok(Admitted::Running(local)) => plan.running.push((topic, local)),
                Ok(_) if mirror.paused => {
                    let reason = "the mirror is paused; run `doppel mirror resume`";
                    changed.refused.push(refusal(name, reason));
                }
                Ok(Admitted::Again(local)) => plan.again.push((topic, local)),
                Ok(Admitted::New { replaces }) => plan.new.push(Wanted::new(topic, replaces)),
                Err(reason) => changed
                    .refused
                    .extend(reason.map(|reason| refusal(name, reason))),
            }
        }
        let is_empty = plan.running.is_empty() && plan.again.is_empty() && plan.new.is_empty();
        if self.include.is_none() && is_empty && changed.refused.is_empty() {
            let warning = "no topic of the source matches what earlier starts selected; add some with --topics";
            changed.warnings.push(warning.to_owned());
        }
        Ok(plan)
    }
}
