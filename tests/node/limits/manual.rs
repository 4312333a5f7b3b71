//! Keeps the manual, the constants and the tests of limits in step.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::rows::{INTERNAL, rows};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const UNITS: [(&str, u64); 5] = [
    ("KiB", 1 << 10),
    ("MiB", 1 << 20),
    ("GiB", 1 << 30),
    ("s", 1000),
    ("minutes", 60_000),
];

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

/// The first two cells of each row of each table, without the headings.
fn cells(text: &str) -> Vec<[String; 2]> {
    let tables = text.split("\n\n").filter(|it| it.starts_with('|'));
    let rows = tables.flat_map(|table| table.lines().skip(2));
    let cell = |row: &str, place| row.split('|').nth(place).unwrap().trim().to_owned();
    rows.map(|row| [cell(row, 1), cell(row, 2)]).collect()
}

/// A setting's default, from the page that is generated from the declarations.
pub(super) fn default(key: &str) -> u64 {
    let mut settings = cells(&read("docs/settings.md")).into_iter();
    let [_, value] = settings.find(|it| it[0] == format!("`{key}`")).unwrap();
    value.trim_matches('`').parse().unwrap()
}

/// In bytes, milliseconds, or as they stand.
fn numbers(cell: &str) -> Vec<u64> {
    let words = cell
        .split([' ', '/'])
        .map(|it| it.trim_end_matches([',', ';', ':']));
    let words = Vec::from_iter(words.chain([""]));
    let numbers = words.windows(2).filter_map(|pair| {
        let unit = UNITS.iter().find(|it| it.0 == pair[1]).map_or(1, |it| it.1);
        Some(pair[0].replace(',', "").parse::<u64>().ok()? * unit)
    });
    numbers.collect()
}

fn add_tests(folder: &Path, names: &mut Vec<String>) {
    for path in fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()) {
        let name = path.file_name().unwrap().to_string_lossy();
        if path.is_dir() && !name.starts_with('.') && !["target", "node_modules"].contains(&&*name)
        {
            add_tests(&path, names);
        } else if name.ends_with(".rs") {
            let source = fs::read_to_string(&path).unwrap();
            let tests = source.split("#[test]").skip(1);
            let name = |it: &str| Some(it.split_once("fn ")?.1.split_once('(')?.0.to_owned());
            names.extend(tests.filter_map(name));
        }
    }
}

#[test]
fn each_limit_of_the_manual_has_its_constants_value_and_a_test() {
    let mut stated = cells(&read("docs/limits.md"));
    for page in ["docs/groups.md", "docs/share-groups.md"].map(read) {
        let mut sections = page.split("\n## ");
        stated.extend(cells(sections.find(|it| it.starts_with("Limits")).unwrap()));
    }
    let (mut tests, mut rows) = (Vec::new(), rows().into_iter());
    add_tests(Path::new(ROOT), &mut tests);
    for [what, limit] in stated {
        let row = rows.next().filter(|it| what.starts_with(it.what));
        let row = row.unwrap_or_else(|| panic!("rows.rs needs a row for {what:?} in this place"));
        assert_eq!(numbers(&limit), row.values, "{what}");
        assert_ne!(row.tests, "", "{what:?} needs a test");
        for test in row.tests.split_whitespace() {
            let found = tests.iter().filter(|it| it.starts_with(test)).count();
            assert_eq!(found, 1, "tests that begin with {test}, for {what:?}");
        }
    }
    assert_eq!(rows.next().map(|it| it.what), None);
}

#[test]
fn each_constant_is_in_the_manual_or_is_declared_internal() {
    let source = read("runtime/src/limits.rs");
    let declared = source
        .lines()
        .filter_map(|it| it.strip_prefix("pub const ")?.split(':').next());
    let declared = BTreeSet::from_iter(declared);
    let in_rows = rows()
        .into_iter()
        .flat_map(|it| it.constants.split([' ', ',', '(', ')', '\n']));
    let stated = BTreeSet::from_iter(in_rows.filter(|it| declared.contains(it)));
    let internal = BTreeSet::from_iter(INTERNAL.split_whitespace());
    let misplaced = Vec::from_iter(
        (&declared - &stated)
            .symmetric_difference(&internal)
            .copied(),
    );
    assert_eq!(
        misplaced, [""; 0],
        "each belongs in a row of rows.rs, or else in INTERNAL"
    );
}
