//! Folds the records about ACLs. A binding stays for as long as anyone who added it wants it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use doppel_runtime::limits::ACLS;
use serde::{Deserialize, Serialize};

use super::apply::Outcome;
use super::{Acl, Applied, Image, Refusal};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AlterAcls {
    /// A mirror's sync only gives up its own claim. With `None`, a binding is removed whoever added it.
    pub mirror: Option<String>,
    pub add: Vec<Acl>,
    pub remove: Vec<Acl>,
}

/// Who has added a binding.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owners {
    /// A client of this cluster.
    pub local: bool,
    pub mirrors: BTreeSet<String>,
    /// For those mirrors whose source had itself copied the binding.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub via: BTreeMap<String, super::Route>,
}

impl Image {
    /// All bindings, sorted.
    pub fn acls(&self) -> impl Iterator<Item = (&Acl, &Owners)> {
        self.acls.iter()
    }

    pub(super) fn alter_acls(&mut self, alter: &AlterAcls) -> Outcome {
        if let Some(mirror) = &alter.mirror {
            self.known_mirror(mirror)?;
        }
        let (mut acls, mut changed) = (self.acls.clone(), false);
        let mut index = self.acl_index.clone();
        for acl in &alter.remove {
            let Some(owners) = acls.get_mut(acl) else {
                continue;
            };
            let by_mirror = |mirror: &String| owners.mirrors.remove(mirror);
            changed |= alter.mirror.as_ref().is_none_or(by_mirror);
            if alter.mirror.is_none() || *owners == Owners::default() {
                acls.remove(acl);
                Arc::make_mut(&mut index).remove(acl);
            }
        }
        for acl in &alter.add {
            if !acls.contains_key(acl) {
                Arc::make_mut(&mut index).insert(acl);
            }
            let owners = acls.entry(acl.clone()).or_default();
            changed |= match &alter.mirror {
                Some(mirror) => owners.mirrors.insert(mirror.clone()),
                None => !std::mem::replace(&mut owners.local, true),
            };
        }
        if acls.len() > ACLS {
            return Err(Refusal::TooManyAcls);
        }
        if !changed {
            return Ok(Applied::Unchanged);
        }
        (self.acls, self.acl_index) = (acls, index);
        Ok(Applied::Changed)
    }
}
