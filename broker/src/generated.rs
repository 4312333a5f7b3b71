//! The parts of the manual that are made from this crate's tables.

const CLOSING: &str = "<!-- End of the generated part. -->";

/// Fails unless the page in docs/ has `part` between its marks. `DOPPEL_UPDATE_DOCS` puts it there.
pub(crate) fn check_page(name: &str, made_from: &str, part: &str) {
    let path = format!("{}/../docs/{name}", env!("CARGO_MANIFEST_DIR"));
    let opening = format!("<!-- Generated from {made_from}. -->\n");
    let stored = std::fs::read_to_string(&path).unwrap();
    let (before, rest) = stored.split_once(&opening).unwrap();
    let (_, after) = rest.split_once(CLOSING).unwrap();
    let page = [before, &opening, part, CLOSING, after].concat();
    if std::env::var_os("DOPPEL_UPDATE_DOCS").is_some() {
        return std::fs::write(path, page).unwrap();
    }
    assert!(
        stored == page,
        "docs/{name} is stale. Regenerate it with:\n\
         DOPPEL_UPDATE_DOCS=1 cargo test --workspace --lib _page_"
    );
}
