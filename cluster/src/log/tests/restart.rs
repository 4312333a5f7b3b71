use doppel_runtime::ControlDisk;
use doppel_storage::frames::FrameWriter;
use doppel_storage::read_file;

use super::*;

#[test]
fn a_restart_on_a_real_disk_restores_the_image_with_and_without_a_snapshot() {
    let temporary = tempfile::tempdir().unwrap();
    let folder = temporary.path().join("metadata");
    let open = async || {
        MetadataLog::open(Rc::new(ControlDisk), &folder, NodeId(0), 4 << 20)
            .await
            .unwrap()
    };
    run(async {
        let mut log = open().await;
        let results = log.propose(every_record()).await.unwrap();
        assert!(results.len() == 7 && results.iter().all(Result::is_ok));
        for (number, with_snapshot) in [(10, false), (11, true), (12, false)] {
            if with_snapshot {
                snapshot(&log).await;
            }
            log.propose(vec![topic(&format!("t{number}"), number, 1)])
                .await
                .unwrap();
            let image = log.image();
            log.shutdown().await;
            log = open().await;
            assert_eq!(log.image(), image);
            let delta = log.take_delta().unwrap();
            assert!(image.topics().all(|topic| delta.topics.contains(&topic.id)));
            assert_eq!(delta.mirrors, ["m"]);
        }
        assert_eq!(log.image().version(), 10);
    });
}

#[test]
fn each_record_gets_its_own_result_and_deltas_merge() {
    run(async {
        let log = open(&SimDisk::new(1)).await.unwrap();
        assert!(log.take_delta().is_none());
        let results = log
            .propose(vec![topic("a", 1, 1), topic("a", 2, 1), topic("b", 3, 1)])
            .await;
        assert!(matches!(
            results.unwrap()[..],
            [Ok(_), Err(Refusal::TopicExists { .. }), Ok(_)]
        ));
        log.propose(vec![raise(&[(1, 0, 5)]), mirror("m")])
            .await
            .unwrap();

        let delta = log.take_delta().unwrap();
        assert_eq!(
            (delta.topics, delta.mirrors),
            (vec![id(1), id(3)], vec!["m".to_owned()])
        );
        assert_eq!(delta.image, log.image());
        log.propose(vec![raise(&[(1, 0, 5)])]).await.unwrap();
        assert!(log.take_delta().is_none());
        log.propose(vec![raise(&[(3, 0, 5)])]).await.unwrap();
        assert_eq!(log.take_delta().unwrap().topics, [id(3)]);
    });
}

#[test]
fn proposals_from_many_tasks_all_apply() {
    run(async {
        let log = Rc::new(open(&SimDisk::new(1)).await.unwrap());
        let mut tasks = tokio::task::JoinSet::new();
        for number in 1..=40 {
            let (log, record) = (log.clone(), topic(&format!("t{number}"), number, 1));
            tasks.spawn_local(async move { log.propose(vec![record]).await.unwrap() });
        }
        assert_eq!(
            tasks.join_all().await.concat(),
            vec![Ok(Applied::Changed); 40]
        );
        assert_eq!(log.image().topic_count(), 40);
    });
}

#[test]
fn snapshots_keep_the_log_short() {
    run(async {
        let disk = SimDisk::new(1);
        let log = open(&disk).await.unwrap();
        log.propose(vec![topic("a", 1, 1)]).await.unwrap();
        for epoch in 1..=300 {
            log.propose(vec![raise(&[(1, 0, epoch)])]).await.unwrap();
            let raft = log.raft.metrics().borrow().clone();
            let held = raft.last_log_index.unwrap() - raft.purged.map_or(0, |last| last.index);
            assert!(
                held < 50 && log.files.store.file_bytes().await < 50 * 8192,
                "{held} entries"
            );
        }
        log.shutdown().await;
        assert_eq!(open(&disk).await.unwrap().image().version(), 301);
    });
}

#[test]
fn an_oversized_proposal_is_refused_and_the_log_goes_on() {
    run(async {
        let log = open(&SimDisk::new(1)).await.unwrap();
        // Each of these characters is stored as six.
        let huge = select("m", &"\0".repeat(PROPOSAL_BYTES / 6), "");
        assert!(matches!(
            log.propose(vec![huge]).await,
            Err(LogError::TooLarge { .. })
        ));
        assert_eq!(
            log.propose(vec![mirror("m")]).await.unwrap(),
            [Ok(Applied::Changed)]
        );
    });
}

#[test]
fn a_proposal_after_shutdown_is_an_error() {
    run(async {
        let log = open(&SimDisk::new(1)).await.unwrap();
        log.shutdown().await;
        assert!(matches!(
            log.propose(vec![mirror("m")]).await,
            Err(LogError::Stopped(_))
        ));
    });
}

#[test]
fn another_nodes_log_is_refused() {
    run(async {
        let disk = SimDisk::new(1);
        open(&disk).await.unwrap().shutdown().await;
        let other = MetadataLog::open(Rc::new(disk), Path::new(FOLDER), NodeId(2), 4 << 20).await;
        assert!(matches!(
            other,
            Err(LogError::OtherNode {
                owner: NodeId(1),
                ..
            })
        ));
    });
}

#[test]
fn a_newer_format_is_refused() {
    run(async {
        let disk = SimDisk::new(1);
        let log = open(&disk).await.unwrap();
        snapshot(&log).await;
        log.shutdown().await;
        let (mut writer, _) = FrameWriter::open(&disk, Path::new(LOG)).await.unwrap();
        writer.append(b"\x63[]").await.unwrap();
        assert!(matches!(
            open(&disk).await,
            Err(LogError::Newer { version: 99, .. })
        ));
        disk.damage(Path::new(SNAPSHOT), |bytes| bytes[3] = 99);
        assert!(matches!(
            open(&disk).await,
            Err(LogError::Newer { version: 99, .. })
        ));
    });
}

/// Data folders outlive releases, so a change that breaks this needs a new format version.
#[test]
fn format_version_1_stays_readable() {
    const RECORDS: &str = r#"[
        {"CreateMirror":{"name":"m","config":{"bootstrap.servers":"a:1"},"source_cluster_id":"source"}},
        {"SelectTopics":{"mirror":"m","selection":{"include":"a.*","exclude":"ab"}}},
        {"CreateTopic":{"name":"a.1","id":"AAAAAAAAAAAAAAAAAAAAAg","configs":{},"replaces":null,
            "partitions":[{"leader":1,"replicas":[1],"leader_epoch":0},{"leader":1,"replicas":[1],"leader_epoch":0}],
            "mirror":{"name":"m","desired":"Mirroring","source_topic_id":"AAAAAAAAAAAAAAAAAAAAAg"}}},
        {"RaiseLeaderEpochs":[[{"topic":"AAAAAAAAAAAAAAAAAAAAAg","index":1},10]]},
        {"StopTopics":{"mirror":"m","topics":["AAAAAAAAAAAAAAAAAAAAAg"],"whole_mirror":false}},
        {"AllocateProducerIds":{"count":10,"base":1125899906842624}}]"#;
    const LEADER: &str = r#""leader_id":{"term":1,"node_id":1}"#;
    let steps = format!(
        r#"[{{"Vote":{{{LEADER},"committed":true}}}},
        {{"Append":{{"log_id":{{"leader_id":{{"term":0,"node_id":0}},"index":0}},
            "payload":{{"Membership":{{"configs":[[1]],"nodes":{{"1":{{"addr":""}}}}}}}}}}}},
        {{"Append":{{"log_id":{{{LEADER},"index":1}},"payload":"Blank"}}}},
        {{"Append":{{"log_id":{{{LEADER},"index":2}},"payload":{{"Normal":{RECORDS}}}}}}}]"#
    );
    let mut expected = Image::default();
    for record in every_record() {
        expected.apply(&record).unwrap();
    }
    run(async {
        let disk = SimDisk::new(1);
        disk.create_folder(Path::new(FOLDER)).await.unwrap();
        let mut writer = FrameWriter::create(&disk, Path::new(LOG)).await.unwrap();
        writer
            .append(&[b"\x01", steps.as_bytes()].concat())
            .await
            .unwrap();
        let log = open(&disk).await.unwrap();
        let image = log.image();
        assert!(image.topics().eq(expected.topics()) && image.mirrors().eq(expected.mirrors()));
        assert_eq!(image.next_producer_id(), expected.next_producer_id());

        snapshot(&log).await;
        let bytes = read_file(&disk, Path::new(SNAPSHOT))
            .await
            .unwrap()
            .unwrap();
        assert!(bytes.starts_with(b"DPS\x05"));
        let json: serde_json::Value = serde_json::from_slice(&bytes[8..]).unwrap();
        assert_eq!(
            json["image"]["topics"][0]["partitions"][1]["leader_epoch"],
            10
        );
        assert_eq!(json["image"]["mirrors"][0]["selection"][0]["exclude"], "ab");

        log.shutdown().await;
        let mut old = json;
        let fields = old["image"].as_object_mut().unwrap();
        assert!(fields.remove("node_settings").is_some());
        for (list, added) in [("topics", "run"), ("mirrors", "paused")] {
            let first = fields[list][0].as_object_mut().unwrap();
            assert!(first.remove(added).is_some());
        }
        let old = serde_json::to_vec(&old).unwrap();
        let crc = crc32c::crc32c(&old).to_be_bytes();
        disk.damage(Path::new(SNAPSHOT), |bytes| {
            *bytes = [b"DPS\x01", &crc[..], &old].concat();
        });
        assert_eq!(open(&disk).await.unwrap().image(), image);
    });
}
