//! Kafka's rules for turning a certificate's subject or a Kerberos name into a user's name.

use std::sync::LazyLock;

use doppel_runtime::limits::PATTERN_PROGRAM_BYTES;
use regex::{Captures, Regex, RegexBuilder};

/// `ssl.principal.mapping.rules`. `None` stands for `DEFAULT`.
#[derive(Clone, Debug)]
pub struct CertificateRules(Vec<Option<Rewrite>>);

/// `sasl.kerberos.principal.to.local.rules`. `None` stands for `DEFAULT`.
#[derive(Clone, Debug)]
pub struct KerberosRules(Vec<Option<KerberosRule>>);

#[derive(Clone, Debug)]
struct KerberosRule {
    components: usize,
    format: String,
    rewrite: Rewrite,
}

#[derive(Clone, Debug)]
struct Rewrite {
    /// The rule applies to the names that this matches whole.
    guard: Option<Regex>,
    /// What to find, what to put there, and how often, where 0 means always.
    replace: Option<(Regex, String, usize)>,
    case: String,
}

impl Rewrite {
    fn apply(&self, name: &str) -> Option<String> {
        if self.guard.as_ref().is_some_and(|it| !it.is_match(name)) {
            return None;
        }
        let name = match &self.replace {
            Some((find, with, times)) => {
                find.replacen(name, *times, |it: &Captures<'_>| expand(with, it))
            }
            None => name.into(),
        };
        Some(match self.case.as_str() {
            "L" => name.to_lowercase(),
            "U" => name.to_uppercase(),
            _ => name.into_owned(),
        })
    }
}

/// Java's syntax, in which `$1x` is group 1 and an x. Kafka leaves a group that does not exist as text.
fn expand(template: &str, found: &Captures<'_>) -> String {
    static PARTS: LazyLock<Regex> = LazyLock::new(|| fixed(r"\\(.)|\$(\d+)|\$\{(\w+)\}"));
    let part = |part: &Captures<'_>| {
        let text = |group: Option<regex::Match<'_>>| group.map_or("", |it| it.as_str()).to_owned();
        if let Some(name) = part.get(3) {
            return text(found.name(name.as_str()));
        }
        let Some(digits) = part.get(2).map(|it| it.as_str()) else {
            return text(part.get(1));
        };
        let group = |length: usize| {
            let number = digits
                .get(..length)?
                .parse()
                .ok()
                .filter(|&it| it < found.len())?;
            Some(text(found.get(number)) + &digits[length..])
        };
        let longest = (1..=digits.len()).rev().find_map(group);
        longest.unwrap_or_else(|| part[0].to_owned())
    };
    PARTS.replace_all(template, part).into_owned()
}

fn fixed(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

fn compile(pattern: &str) -> Result<Regex, String> {
    let built = RegexBuilder::new(pattern)
        .size_limit(PATTERN_PROGRAM_BYTES)
        .build();
    built.map_err(|error| {
        let cause = error.to_string();
        let cause = cause
            .lines()
            .last()
            .unwrap_or_default()
            .trim_start_matches("error: ");
        format!("the pattern {pattern:?} cannot be used: {cause}")
    })
}

fn whole(pattern: &str) -> Result<Regex, String> {
    compile(pattern).and_then(|_| compile(&format!("^(?:{pattern})$")))
}

/// `syntax` matches one rule at the start of the text, and the comma after it.
fn parse_rules<R>(
    text: &str,
    syntax: &Regex,
    form: &str,
    rule: impl Fn(&Captures<'_>) -> Result<R, String>,
) -> Result<Vec<Option<R>>, String> {
    let (mut rest, mut rules) = (text.trim(), Vec::new());
    while !rest.is_empty() {
        let problem = || format!("{rest:?} does not begin with a rule; write DEFAULT or {form}");
        let found = syntax.captures(rest).ok_or_else(problem)?;
        rules.push(found.get(1).map(|_| rule(&found)).transpose()?);
        rest = &rest[found[0].len()..];
    }
    Ok(rules)
}

impl CertificateRules {
    pub fn parse(text: &str) -> Result<Self, String> {
        let syntax = r"^(?:DEFAULT|RULE:((?:\\.|[^\\/])*)/((?:\\.|[^\\/])*)/([LU]?))\s*(?:,\s*|$)";
        let rule = |found: &Captures<'_>| {
            Ok(Rewrite {
                guard: Some(whole(&found[1])?),
                replace: Some((compile(&found[1])?, found[2].to_owned(), 0)),
                case: found[3].to_owned(),
            })
        };
        parse_rules(text, &fixed(syntax), "RULE:pattern/replacement/[LU]", rule).map(Self)
    }

    /// By the first rule that applies to a subject in the form of RFC 2253.
    pub fn apply(&self, subject: &str) -> Option<String> {
        self.0.iter().find_map(|rule| match rule {
            Some(rule) => rule.apply(subject),
            None => Some(subject.to_owned()),
        })
    }
}

impl KerberosRules {
    pub fn parse(text: &str) -> Result<Self, String> {
        let syntax = r"^(?:DEFAULT|RULE:\[([0-9]{1,3}):([^\]]*)\](?:\(([^)]*)\))?(?:s/([^/]*)/([^/]*)/(g)?)?/?([LU]?))\s*(?:,\s*|$)";
        let rule = |found: &Captures<'_>| {
            let times = usize::from(found.get(6).is_none());
            let replace = |find: regex::Match<'_>| {
                Ok::<_, String>((compile(find.as_str())?, found[5].to_owned(), times))
            };
            Ok(KerberosRule {
                components: found[1].parse().unwrap_or_default(),
                format: found[2].to_owned(),
                rewrite: Rewrite {
                    guard: found.get(3).map(|it| whole(it.as_str())).transpose()?,
                    replace: found.get(4).map(replace).transpose()?,
                    case: found[7].to_owned(),
                },
            })
        };
        let form = "RULE:[n:format](pattern)s/find/replacement/[g][/L]";
        parse_rules(text, &fixed(syntax), form, rule).map(Self)
    }

    /// For `name@REALM` or `name/host@REALM`. A result with a slash or an @ is refused, as in Kafka.
    pub fn apply(&self, principal: &str, default_realm: &str) -> Option<String> {
        let (name, realm) = principal.split_once('@')?;
        let parts = Vec::from_iter(std::iter::once(realm).chain(name.split('/')));
        if parts.len() > 3 || realm.contains(['/', '@']) {
            return None;
        }
        let short = self.0.iter().find_map(|rule| match rule {
            None => (realm == default_realm).then(|| parts[1].to_owned()),
            Some(rule) if rule.components + 1 == parts.len() => {
                rule.rewrite.apply(&format(&rule.format, &parts)?)
            }
            Some(_) => None,
        });
        short.filter(|it| !it.contains(['/', '@']))
    }
}

/// Puts part N in place of each `$N`.
fn format(template: &str, parts: &[&str]) -> Option<String> {
    let mut pieces = template.split('$');
    let start = pieces.next()?.to_owned();
    pieces.try_fold(start, |text, piece| {
        let rest = piece.trim_start_matches(|it: char| it.is_ascii_digit());
        let number: usize = piece[..piece.len() - rest.len()].parse().ok()?;
        Some(text + parts.get(number)? + rest)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_rule_that_matches_a_whole_subject_names_its_user() {
        let rules = r"RULE:^CN=(.*?),OU=Ops.*$/$1x/, RULE:CN=([^,]*),O=a\/b/$1\/$2$12/U,RULE:CN=(?<n>b.*)/${n}/L";
        let with_default = CertificateRules::parse(&format!("{rules} , DEFAULT")).unwrap();
        let without = CertificateRules::parse(rules).unwrap();
        for (subject, user) in [
            ("CN=ann,OU=Ops,O=x", "annx"),
            ("CN=ann,O=a/b", "ANN/$2ANN2"),
            ("CN=bOB", "bob"),
        ] {
            assert_eq!(without.apply(subject).as_deref(), Some(user));
        }
        assert_eq!(without.apply("OU=x,CN=bob"), None);
        assert_eq!(with_default.apply("OU=x,CN=bob").unwrap(), "OU=x,CN=bob");
        for (rules, problem) in [
            ("RULE:a/b", "does not begin"),
            ("RULE:(?=a)/b/", "look-around"),
        ] {
            assert!(
                CertificateRules::parse(rules)
                    .unwrap_err()
                    .contains(problem)
            );
        }
    }

    #[test]
    fn a_kerberos_name_of_another_realm_needs_a_rule() {
        let rules = r"RULE:[1:$1@$0](.*@FAR\.ORG)s/@.*///L,RULE:[2:$1-$2](app.*)s/a/A/g,RULE:[1:$1@$0](.*@ODD),DEFAULT";
        let rules = KerberosRules::parse(rules).unwrap();
        for (principal, user) in [
            ("Ann@FAR.ORG", Some("ann")),
            ("app/a1@ANY", Some("App-A1")),
            ("kafka/host@HOME", Some("kafka")),
            ("ann@HOME", Some("ann")),
            ("ann@OTHER", None),
            ("ann@ODD", None),
            ("a/b/c@HOME", None),
        ] {
            assert_eq!(
                rules.apply(principal, "HOME").as_deref(),
                user,
                "{principal}"
            );
        }
    }
}
