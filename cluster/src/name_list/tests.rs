use super::*;

fn list(text: &str) -> NameList {
    NameList::parse(text).unwrap()
}

fn matched<'a>(text: &str, names: &[&'a str]) -> Vec<&'a str> {
    let list = list(text);
    names
        .iter()
        .copied()
        .filter(|name| list.matches(name))
        .collect()
}

fn error(text: &str) -> String {
    NameList::parse(text).unwrap_err().to_string()
}

#[test]
fn a_pattern_must_match_the_whole_name() {
    assert_eq!(
        matched("a|ab, c.*", &["a", "ab", "abb", "xa", "cat", "scat"]),
        ["a", "ab", "cat"]
    );
}

#[test]
fn the_dots_of_a_plain_name_are_literal() {
    assert_eq!(
        matched("eu.orders", &["eu.orders", "eu-orders"]),
        ["eu.orders"]
    );
}

#[test]
fn a_bare_star_matches_everything_and_an_empty_list_nothing() {
    assert_eq!(matched(" * ", &["a", "__b"]), ["a", "__b"]);
    assert!(list(" , ").is_empty() && !list("").matches("a"));
}

#[test]
fn commas_inside_a_pattern_do_not_split_it() {
    let patterns = [
        "t[0-9]{1,3}",
        "[a,b]x",
        "(c,|d)",
        r"e\,f",
        "[],(]",
        "[[:alpha:],]",
        r"\(g",
    ];
    let list = list(&format!(" {} ,plain,,plain", patterns.join(" , ")));
    assert_eq!(list.patterns().collect::<Vec<_>>(), patterns);
    assert_eq!(list.names().collect::<Vec<_>>(), ["plain"]);
    assert!(list.matches("t123") && !list.matches("t1234"));
}

#[test]
fn entries_that_match_nothing_are_reported_by_kind() {
    let unmatched = list("orders, ordres, pay.*, p.*, old-.*").unmatched(["orders", "payments"]);
    assert_eq!(unmatched.names, ["ordres"]);
    assert_eq!(unmatched.patterns, ["old-.*"]);
}

#[test]
fn a_bad_pattern_is_named_with_its_problem() {
    assert_eq!(
        error("ok, t[0-9"),
        "'t[0-9' is not a valid regular expression: unclosed character class"
    );
    assert!(error("*.orders").ends_with("write '.*' for any text"));
    assert!(error("(?!tmp).*").ends_with("in the exclude list"));
    assert!(error("a)|(b").contains("unopened group"));
    assert!(error("\u{1b}[2J").starts_with(r"'\u{1b}[2J'"));
}

#[test]
fn quoted_names_and_other_separators_are_refused() {
    for text in ["\"a,b\"", "a, 'b'", "a b", "a;b", "a\nb"] {
        assert!(error(text).contains("separate names with commas"), "{text}");
    }
}

#[test]
fn oversized_lists_and_patterns_are_refused_with_the_limit() {
    assert!(error(&"a".repeat(LIST_BYTES + 1)).contains("65536"));
    assert!(error("(a{1000}){1000}").contains("compiles to more than 1048576 bytes"));
    assert!(error("b+, (a{300}){300}").starts_with("'(a{300}){300}'"));
    let many: Vec<String> = (0..100).map(|i| format!("(a{{100}}){{100}}{i}")).collect();
    assert_eq!(
        NameList::parse(&many.join(",")).unwrap_err(),
        ListError::TooComplex
    );
    assert!(list(r"\w{1,249}").matches("orders"));
}

#[test]
fn a_long_list_of_plain_names_picks_its_own_from_a_hundred_thousand() {
    let names: Vec<String> = (0..100_000).map(|i| format!("t.{i}")).collect();
    let chosen: Vec<&str> = names.iter().step_by(20).map(String::as_str).collect();
    let list = list(&chosen.join(","));
    assert!(list.0.compiled.is_none());
    assert!(names.iter().filter(|name| list.matches(name)).eq(&chosen));
    assert_eq!(list.unmatched(&names), Unmatched::default());
}

#[test]
fn any_text_parses_or_gives_a_one_line_error() {
    let mut rng = fastrand::Rng::with_seed(1);
    let alphabet: Vec<char> = "ab1.,*+?|\\[]^(){}-# \né".chars().collect();
    for _ in 0..3000 {
        let text: String = (0..rng.usize(..10))
            .map(|_| rng.choice(&alphabet).unwrap())
            .collect();
        match NameList::parse(&text) {
            Ok(list) => assert!(list.names().all(|name| list.matches(name))),
            Err(error) => assert!(!error.to_string().contains('\n'), "{text:?}"),
        }
    }
}
