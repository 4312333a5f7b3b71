//! The pages of docs/runbooks/. Their commands are taken from the Markdown, and run as written.

mod disaster_recovery;
mod drill;
mod from_mirror_maker;
mod migration;
mod page;
mod running_clients;
mod site;
mod switch;

#[test]
fn every_runbook_has_its_test() {
    let files = std::fs::read_dir(page::FOLDER).unwrap();
    let mut names = Vec::from_iter(files.map(|file| file.unwrap().file_name()));
    names.sort();
    let tested = [
        page::APPLICATIONS,
        page::DISASTER_RECOVERY,
        page::DRILL,
        page::FROM_MIRROR_MAKER,
        page::MIGRATION,
    ];
    assert_eq!(names, tested);
}
