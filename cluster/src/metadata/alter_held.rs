//! A change of settings that holds only for the settings it was worked out from.
//!
//! Two nodes may each add an item to one list at the same time. The later change is refused, and its
//! node works it out again.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::apply::Outcome;
use super::{Changes, Image, Record, Refusal, SettingsOf};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AlterHeld {
    pub of: SettingsOf,
    pub held: BTreeMap<String, String>,
    pub changes: BTreeMap<String, Option<String>>,
}

impl Image {
    /// Ties an `AlterSettings` to the settings in this image. Any other record stays as it is.
    pub fn if_still_held(&self, record: Record) -> Record {
        let Record::AlterSettings { of, changes } = record else {
            return record;
        };
        match self.held(&of).cloned() {
            Some(held) => Record::AlterHeldSettings(AlterHeld { of, held, changes }),
            None => Record::AlterSettings { of, changes },
        }
    }

    pub(super) fn alter_held(&mut self, alter: &AlterHeld, changes: &mut Changes) -> Outcome {
        if self.held(&alter.of).is_some_and(|now| *now != alter.held) {
            return Err(Refusal::SettingsChanged);
        }
        self.alter(&alter.of, &alter.changes, changes)
    }

    /// A mirror's settings may hold secrets, which are not stored a second time.
    fn held(&self, of: &SettingsOf) -> Option<&BTreeMap<String, String>> {
        match of {
            SettingsOf::Topic(id) => self.topic_by_id(*id).map(|topic| &topic.configs),
            SettingsOf::Node(node) => Some(self.node_settings(*node)),
            SettingsOf::Group(group) => Some(self.group_settings(group)),
            SettingsOf::Mirror(_) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Applied;

    #[test]
    fn of_two_changes_made_from_one_image_the_later_is_refused() {
        let set = |value: &str| Record::AlterSettings {
            of: SettingsOf::Node(None),
            changes: [("log.cleanup.policy".to_owned(), Some(value.to_owned()))].into(),
        };
        let mut image = Image::default();
        image.admit(doppel_runtime::NodeId(1));
        let [first, second] = ["delete", "compact"].map(|it| image.if_still_held(set(it)));
        assert_eq!(image.apply(&first), Ok(Applied::Changed));
        assert_eq!(image.apply(&second), Err(Refusal::SettingsChanged));
        assert_eq!(image.node_settings(None)["log.cleanup.policy"], "delete");
        let again = image.if_still_held(set("delete,compact"));
        assert_eq!(image.apply(&again), Ok(Applied::Changed));
    }
}
