//! Writes the lists of APIs in docs/compatibility.md, from the table that serves them.

use doppel_net::api_name;
use kafka_protocol::messages::ApiKey;

use super::table::{Api, apis};
use crate::generated::check_page;

fn lists() -> String {
    let mut served = Vec::from_iter(apis());
    served.sort_by_key(|api| api.key as i16);
    let row = |api: &&Api| {
        let (key, note) = (api.key as i16, api.note);
        let versions = match (api.versions.start(), api.versions.end()) {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}–{last}"),
        };
        format!("| {key} | {} | {versions} | {note} |\n", api_name(key))
    };
    let rows = String::from_iter(served.iter().map(row));
    let others = ApiKey::iter().filter(|key| served.iter().all(|api| api.key != *key));
    let others = Vec::from_iter(others.map(|key| api_name(key as i16))).join(", ");
    format!("| key | API | versions | notes |\n|---|---|---|---|\n{rows}\nNot served: {others}.\n")
}

#[test]
fn the_compatibility_page_matches_the_table() {
    check_page("compatibility.md", "broker/src/api/table.rs", &lists());
}
