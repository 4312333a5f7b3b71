//! The bindings again, arranged so that a decision looks only at those that concern it.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};

use super::{Acl, Operation, PatternType, Permission, ResourceType};

/// A binding without its resource.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Entry {
    pub principal: Arc<str>,
    pub host: Arc<str>,
    pub operation: Operation,
    pub permission: Permission,
}

/// Each list is sorted, and never empty.
type ByName = OrdMap<Arc<str>, Arc<Vec<Entry>>>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct AclIndex {
    by_resource: BTreeMap<(ResourceType, PatternType), ByName>,
    /// The bindings that allow writing to topics, by principal. `None` only marks where one's begin.
    writers: OrdSet<(Arc<str>, Option<Acl>)>,
}

impl AclIndex {
    pub fn insert(&mut self, acl: &Acl) {
        let names = (self.by_resource.entry((acl.resource, acl.pattern))).or_default();
        let (entries, entry) = (names.entry(acl.name.clone()).or_default(), Entry::of(acl));
        if let Err(place) = entries.binary_search(&entry) {
            Arc::make_mut(entries).insert(place, entry);
        }
        self.writers.extend(as_writer(acl));
    }

    pub fn remove(&mut self, acl: &Acl) {
        let kind = (acl.resource, acl.pattern);
        let Some(names) = self.by_resource.get_mut(&kind) else {
            return;
        };
        if let Some(entries) = names.get_mut(&*acl.name)
            && let Ok(place) = entries.binary_search(&Entry::of(acl))
        {
            Arc::make_mut(entries).remove(place);
            if entries.is_empty() {
                names.remove(&*acl.name);
            }
        }
        if names.is_empty() {
            self.by_resource.remove(&kind);
        }
        if let Some(writer) = as_writer(acl) {
            self.writers.remove(&writer);
        }
    }

    pub fn literal(&self, resource: ResourceType, name: &str) -> Option<&[Entry]> {
        let names = self.by_resource.get(&(resource, PatternType::Literal))?;
        Some(&names.get(name)?[..])
    }

    /// The entries of each prefix of `name`, the longest first.
    pub fn prefixed<'a>(
        &'a self,
        resource: ResourceType,
        name: &'a str,
    ) -> impl Iterator<Item = &'a [Entry]> {
        let names = self.by_resource.get(&(resource, PatternType::Prefixed));
        let mut rest = Some(name);
        // No prefix of `name` sorts between the one before it and what the two have in common.
        std::iter::from_fn(move || {
            loop {
                let name = rest?;
                let (before, entries) = names?.get_prev(name)?;
                let pairs = name.bytes().zip(before.bytes());
                let common = pairs.take_while(|(a, b)| a == b).count();
                let is_prefix = common == before.len();
                let next = common.checked_sub(usize::from(is_prefix));
                rest = next.map(|end| &name[..name.floor_char_boundary(end)]);
                if is_prefix {
                    return Some(&entries[..]);
                }
            }
        })
    }

    /// The bindings that let exactly this principal write to topics.
    pub fn writes_of<'a>(&'a self, principal: &'a str) -> impl Iterator<Item = &'a Acl> {
        let start: (Arc<str>, Option<Acl>) = (principal.into(), None);
        let from = self.writers.range(start..);
        from.map_while(move |(of, acl)| acl.as_ref().filter(|_| **of == *principal))
    }
}

impl<'a> FromIterator<&'a Acl> for AclIndex {
    fn from_iter<I: IntoIterator<Item = &'a Acl>>(acls: I) -> Self {
        let mut index = Self::default();
        acls.into_iter().for_each(|acl| index.insert(acl));
        index
    }
}

impl Entry {
    fn of(acl: &Acl) -> Self {
        Self {
            principal: acl.principal.clone(),
            host: acl.host.clone(),
            operation: acl.operation,
            permission: acl.permission,
        }
    }
}

fn as_writer(acl: &Acl) -> Option<(Arc<str>, Option<Acl>)> {
    let writes = matches!(acl.operation, Operation::Write | Operation::All);
    (writes && (acl.resource, acl.permission) == (ResourceType::Topic, Permission::Allow))
        .then(|| (acl.principal.clone(), Some(acl.clone())))
}
