//! Which bindings a request describes or deletes.

use super::{Acl, Image, Operation, PatternType, Permission, ResourceType, WILDCARD};

/// A part that is `None` matches anything. Every other must be equal, so `*` finds only `*`.
#[derive(Clone, Copy, Debug, Default)]
pub struct AclFilter<'a> {
    pub resource: Option<ResourceType>,
    pub pattern: PatternFilter,
    pub name: Option<&'a str>,
    pub principal: Option<&'a str>,
    pub host: Option<&'a str>,
    pub operation: Option<Operation>,
    pub permission: Option<Permission>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PatternFilter {
    #[default]
    Any,
    /// All that cover the name: the literal one, the wildcard, and its prefixes.
    Match,
    Only(PatternType),
}

impl PatternFilter {
    pub fn code(self) -> i8 {
        match self {
            Self::Any => AclFilter::ANY,
            Self::Match => 2,
            Self::Only(pattern) => pattern.code(),
        }
    }

    pub fn from_code(code: i8) -> Option<Self> {
        let wide = [Self::Any, Self::Match]
            .into_iter()
            .find(|it| it.code() == code);
        wide.or(PatternType::from_code(code).map(Self::Only))
    }
}

impl AclFilter<'_> {
    /// The code that stands for `None` in a request.
    pub const ANY: i8 = 1;

    pub fn matches(&self, acl: &Acl) -> bool {
        let is_named = |name: &str| match (self.pattern, acl.pattern) {
            (PatternFilter::Match, PatternType::Prefixed) => name.starts_with(&*acl.name),
            (PatternFilter::Match, PatternType::Literal) => [name, WILDCARD].contains(&&*acl.name),
            _ => *name == *acl.name,
        };
        self.resource.is_none_or(|it| it == acl.resource)
            && !matches!(self.pattern, PatternFilter::Only(it) if it != acl.pattern)
            && self.name.is_none_or(is_named)
            && self.principal.is_none_or(|it| *it == *acl.principal)
            && self.host.is_none_or(|it| *it == *acl.host)
            && self.operation.is_none_or(|it| it == acl.operation)
            && self.permission.is_none_or(|it| it == acl.permission)
    }
}

impl Image {
    /// The bindings among which a filter's are, sorted: those of its resource, if it names just one.
    pub fn acls_near<'a>(&'a self, filter: &AclFilter<'a>) -> impl Iterator<Item = &'a Acl> {
        let only = match (filter.resource, filter.pattern, filter.name) {
            (Some(resource), PatternFilter::Only(pattern), Some(name)) => {
                Some((resource, pattern, name))
            }
            _ => None,
        };
        let first = (ResourceType::VALUES[0], PatternType::VALUES[0], "");
        let (resource, pattern, name) = only.unwrap_or(first);
        let least = Acl {
            resource,
            pattern,
            name: name.into(),
            principal: "".into(),
            host: "".into(),
            operation: Operation::VALUES[0],
            permission: Permission::VALUES[0],
        };
        let from = self.acls.range(least..).map(|(acl, _)| acl);
        from.take_while(move |it| {
            only.is_none_or(|only| only == (it.resource, it.pattern, &*it.name))
        })
    }
}
