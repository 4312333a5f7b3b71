//! doppel as a client of a secured Kafka.

use super::clients::{self, Client, assert_java_works};
use super::site::{cli, destination, java, kafka};
use crate::peer::assert_mirrored;
use crate::rig::batch;
use crate::rig::{Doppel, Outcome, Wire};

/// Has `doppel` create the client's mirror of the shared Kafka.
#[track_caller]
pub fn create_mirror(doppel: &Doppel, client: &Client) -> Outcome {
    let (name, source) = (client.name, kafka().bootstrap_of(client.listener));
    let line = format!(
        "mirror create {name} --source {source} --config-file {}",
        client.file()
    );
    cli(doppel.address(), &line)
}

#[track_caller]
pub fn start_mirror(doppel: &Doppel, name: &str) {
    let line = format!("mirror start {name} --topics {name} --timeout 120");
    doppel.cli(&line).succeeds();
}

/// Adds a record to a topic of the shared Kafka.
pub fn append(topic: &str) {
    Wire::connect(&kafka().bootstrap()).append(topic, 0, &batch::plain(&["more"]));
}

#[test]
fn one_node_mirrors_with_every_file_that_the_java_client_takes() {
    let (source, mut doppel) = (kafka().bootstrap(), destination());
    let mut names = Vec::new();
    for client in clients::all() {
        let listener = kafka().bootstrap_of(client.listener);
        assert_java_works(&client, &source, &listener);

        let line = format!(
            "topic consume {} --command-config {}",
            client.name,
            client.file()
        );
        assert_eq!(cli(&listener, &line).succeeds().lines().len(), 21);
        create_mirror(&doppel, &client).succeeds();
        names.push(client.name);
        // The client's folder goes here, so from now on the node has only what it has stored.
    }

    for name in &names {
        start_mirror(&doppel, name);
    }
    for name in &names {
        assert_eq!(
            assert_mirrored(&java(), &source, &doppel, name).ends(),
            [21]
        );
    }

    doppel.restart().unwrap();
    names.iter().for_each(|name| append(name));
    for name in &names {
        assert_eq!(
            assert_mirrored(&java(), &source, &doppel, name).ends(),
            [22]
        );
    }
}
