//! The rules of `acls.include` and `acls.exclude`.

use doppel_runtime::limits::ACL_RULES;

use crate::quoted::Quoted;
use crate::{Acl, ListError, NameList, Operation, Permission, ResourceType};

const FORM: &str = "resourceType;name;operation;permission;principal;host";

/// Rules joined by `||`. A binding matches if any one of them does.
#[derive(Clone, Debug, Default)]
pub struct AclRules(Vec<Rule>);

/// `None` matches anything.
#[derive(Clone, Debug)]
struct Rule {
    resource: Option<ResourceType>,
    name: Option<NameList>,
    operation: Option<Operation>,
    permission: Option<Permission>,
    principal: Option<String>,
    host: Option<NameList>,
}

impl AclRules {
    pub fn parse(text: &str) -> Result<Self, String> {
        let rules = text.split("||").map(str::trim).filter(|it| !it.is_empty());
        let rules = Vec::from_iter(rules);
        if rules.len() > ACL_RULES {
            let count = rules.len();
            return Err(format!(
                "it has {count} rules, and the limit is {ACL_RULES}; put several names in one rule"
            ));
        }
        // The limit of one list holds for all their patterns together.
        let lists = rules.iter().flat_map(|it| it.split(';').skip(1).step_by(4));
        if let Err(error @ ListError::TooComplex) =
            NameList::parse(&Vec::from_iter(lists).join(","))
        {
            return Err(error.to_string());
        }
        let parse = |rule| {
            Rule::parse(rule).map_err(|problem| format!("in the rule {}, {problem}", Quoted(rule)))
        };
        rules
            .into_iter()
            .map(parse)
            .collect::<Result<_, _>>()
            .map(Self)
    }

    pub fn matches(&self, acl: &Acl) -> bool {
        self.0.iter().any(|rule| rule.matches(acl))
    }

    pub fn matches_all(&self) -> bool {
        self.0.iter().any(|it| {
            (it.resource, it.operation, it.permission) == (None, None, None)
                && it.name.is_none()
                && it.principal.is_none()
                && it.host.is_none()
        })
    }
}

impl Rule {
    fn parse(text: &str) -> Result<Self, String> {
        let fields = Vec::from_iter(text.split(';').map(str::trim));
        if fields.len() > FORM.split(';').count() {
            return Err(format!(
                "there are too many fields; write {FORM}, and join rules with ||"
            ));
        }
        let given = |place: usize| {
            let field = fields.get(place).copied();
            field.filter(|it| !["", "*", ".*"].contains(it))
        };
        let list = |place| {
            let list = given(place).map(NameList::parse).transpose();
            list.map_err(|error| error.to_string())
        };
        Ok(Self {
            resource: one_of(
                given(0),
                "resource type",
                ResourceType::VALUES,
                ResourceType::named,
            )?,
            name: list(1)?,
            operation: one_of(given(2), "operation", Operation::VALUES, Operation::named)?,
            permission: one_of(
                given(3),
                "permission",
                Permission::VALUES,
                Permission::named,
            )?,
            principal: given(4).map(principal).transpose()?,
            host: list(5)?,
        })
    }

    fn matches(&self, acl: &Acl) -> bool {
        self.resource.is_none_or(|it| it == acl.resource)
            && self.operation.is_none_or(|it| it == acl.operation)
            && self.permission.is_none_or(|it| it == acl.permission)
            && (self.principal.as_deref()).is_none_or(|it| it == &*acl.principal)
            && (self.name.as_ref()).is_none_or(|it| it.matches(&acl.name))
            && (self.host.as_ref()).is_none_or(|it| it.matches(&acl.host))
    }
}

fn one_of<T: std::fmt::Debug>(
    field: Option<&str>,
    what: &str,
    all: &[T],
    named: fn(&str) -> Option<T>,
) -> Result<Option<T>, String> {
    let Some(field) = field.filter(|it| !it.eq_ignore_ascii_case("any")) else {
        return Ok(None);
    };
    named(field).map(Some).ok_or_else(|| {
        let all = Vec::from_iter(all.iter().map(|it| format!("{it:?}"))).join(", ");
        format!("{} is no {what}; write one of {all}, or Any", Quoted(field))
    })
}

/// Either mistake would match nothing, which in `acls.exclude` nobody would notice.
fn principal(field: &str) -> Result<String, String> {
    let problem = if !field.contains(':') {
        "has no type; write it as in User:alice"
    } else if field.contains(".*") {
        "is compared whole, not as a pattern; give each principal a rule"
    } else {
        return Ok(field.to_owned());
    };
    Err(format!("the principal {} {problem}", Quoted(field)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::PatternType;

    #[test]
    fn each_field_narrows_a_rule_and_any_rule_is_enough() {
        let acl = Acl {
            resource: ResourceType::TransactionalId,
            pattern: PatternType::Prefixed,
            name: "pay-1".into(),
            principal: "User:CN=a,O=b".into(),
            host: "10.0.0.1".into(),
            operation: Operation::Write,
            permission: Permission::Allow,
        };
        for (text, matches, is_all) in [
            (".*", true, true),
            ("ANY;*;any;;.*;", true, true),
            (
                r"TRANSACTIONAL_ID;pay-\d;WRITE;ALLOW;User:CN=a,O=b;10\..*",
                true,
                false,
            ),
            ("TOPIC || transactional-id ; x, pay-1 ||", true, false),
            ("", false, false),
            ("TOPIC", false, false),
            (";pay", false, false),
            (";;ALL", false, false),
            (";;;DENY", false, false),
            (";;;;User:*", false, false),
            (";;;;;10.0.0.2", false, false),
        ] {
            let rules = AclRules::parse(text).unwrap();
            let found = (rules.matches(&acl), rules.matches_all());
            assert_eq!(found, (matches, is_all), "{text}");
        }
    }

    #[test]
    fn an_error_names_the_bad_rule_and_what_is_wrong_with_it() {
        for (rule, words) in [
            (
                "TOPICS;a",
                "'TOPICS' is no resource type; write one of Topic,",
            ),
            ("TOPIC;a,GROUP;b", "'b' is no operation"),
            ("TOPIC;a;READ;YES", "'YES' is no permission"),
            ("TOPIC;(a", "not a valid regular expression"),
            (";;;;alice", "has no type"),
            (";;;;User:app-.*", "not as a pattern"),
            (";;;;;;", "too many fields"),
        ] {
            let error = AclRules::parse(&format!("GROUP || {rule}")).unwrap_err();
            assert!(
                error.starts_with(&format!("in the rule '{rule}', ")),
                "{error}"
            );
            assert!(error.contains(words), "{error}");
        }
        let error = AclRules::parse(&"TOPIC||".repeat(ACL_RULES + 1)).unwrap_err();
        assert!(error.contains("limit"), "{error}");
    }
}
