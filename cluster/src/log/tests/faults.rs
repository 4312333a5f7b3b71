use doppel_runtime::limits::BLOCK_BYTES;
use doppel_storage::frames::FrameError;

use super::*;

/// Proposal `number` makes two topics, so that half a proposal would show.
pub(super) fn proposal(number: usize) -> Vec<Record> {
    let first = 2 * number as u128 + 1;
    [first, first + 1]
        .map(|id| topic(&format!("t{id}"), id, 1 + number % 3))
        .into()
}

/// How many seeds a test runs, unless `DOPPEL_SEEDS` says otherwise.
pub(super) fn seeds(short: u64) -> u64 {
    std::env::var("DOPPEL_SEEDS").map_or(short, |seeds| seeds.parse().unwrap())
}

/// Crashes one disk several times, from its first start on. Gives the proposals that got through and the
/// power losses, or says what was lost.
async fn crash_repeatedly(seed: u64, mut disk: SimDisk) -> Result<(usize, usize), String> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let (mut acknowledged, mut power_losses) = (0, 0);
    for last_boot in [false, false, false, false, true] {
        if !last_boot {
            let longest = if rng.bool() { 60 } else { 250 };
            disk.halt_after(rng.u64(..longest));
            if rng.u8(..5) == 0 {
                disk.fail_next_sync();
            }
        } else {
            disk.heal();
        }
        match open(&disk).await {
            Ok(log) => {
                let image = log.image();
                let stored = image.topic_count() / 2;
                let mut expected = Image::default();
                for record in (0..stored).flat_map(proposal) {
                    expected.apply(&record).unwrap();
                }
                if stored < acknowledged || stored > acknowledged + 1 || image != expected {
                    return Err(format!(
                        "{acknowledged} were acknowledged, and {stored} stored"
                    ));
                }
                // What a start has shown must last too.
                acknowledged = stored;
                while !last_boot && !disk.is_halted() {
                    match rng.u8(..40) {
                        0 => disk.fail_next_sync(),
                        1 => disk.fail_next_folder_sync(),
                        2..12 => disk.set_full(rng.bool()),
                        _ => {}
                    }
                    match log.propose(proposal(acknowledged)).await {
                        Ok(_) => acknowledged += 1,
                        Err(LogError::DiskFull { .. }) => {}
                        Err(_) => break,
                    }
                }
                log.shutdown().await;
            }
            Err(error) if disk.is_halted() || error.to_string().contains("simulated I/O") => {}
            Err(error) => return Err(error.to_string()),
        }
        disk.set_full(false);
        disk = if rng.u8(..4) == 0 {
            disk.kill()
        } else {
            power_losses += usize::from(!last_boot);
            disk.lose_power()
        };
    }
    Ok((acknowledged, power_losses))
}

#[test]
fn crashes_lose_no_acknowledged_proposal() {
    let (seeds, mut proposals, mut power_losses) = (seeds(200), 0, 0);
    for seed in 0..seeds {
        let survived = run(crash_repeatedly(seed, SimDisk::new(seed)));
        let survived = survived.unwrap_or_else(|problem| panic!("seed {seed}: {problem}"));
        (proposals, power_losses) = (proposals + survived.0, power_losses + survived.1);
    }
    println!("{power_losses} power losses over {seeds} seeds");
    assert!(
        proposals as u64 > 4 * seeds,
        "only {proposals} proposals got through"
    );
}

#[test]
fn without_syncs_the_same_crashes_lose_proposals() {
    let loses = |seed| {
        let disk = SimDisk::new(seed);
        disk.ignore_syncs();
        run(crash_repeatedly(seed, disk)).is_err()
    };
    assert!((0..20).any(loses));
}

#[test]
fn a_failed_sync_ends_the_log() {
    run(async {
        let disk = SimDisk::new(1);
        let log = open(&disk).await.unwrap();
        disk.fail_next_sync();
        for number in 0..2 {
            let error = log.propose(proposal(number)).await.unwrap_err();
            assert!(
                matches!(&error, LogError::Stopped(cause) if cause.contains("simulated I/O")),
                "{error}"
            );
        }
        assert_eq!(log.image().topic_count(), 0);
    });
}

#[test]
fn a_full_disk_refuses_proposals_until_there_is_space() {
    run(async {
        let disk = SimDisk::new(1);
        let log = open(&disk).await.unwrap();
        log.propose(proposal(0)).await.unwrap();
        disk.set_full(true);
        let mut stored = 1;
        let error = loop {
            match log.propose(proposal(stored)).await {
                Ok(_) => stored += 1,
                Err(error) => break error,
            }
        };
        assert!(matches!(error, LogError::DiskFull { .. }), "{error}");
        // A snapshot fell due meanwhile, and failed without ending the log.
        assert!(log.files.store.file_bytes().await > log.snapshot_after_bytes);
        assert_eq!(log.files.machine.snapshot_bytes(), 0);
        disk.set_full(false);
        log.propose(proposal(stored)).await.unwrap();
        log.shutdown().await;

        let disk = disk.lose_power();
        disk.set_full(true);
        assert_eq!(
            open(&disk).await.unwrap().image().topic_count(),
            2 * (stored + 1)
        );
    });
}

#[test]
fn damage_to_the_newest_entry_is_an_error_and_not_a_torn_tail() {
    run(async {
        let disk = SimDisk::new(1);
        let log = open(&disk).await.unwrap();
        log.propose(proposal(0)).await.unwrap();
        let newest = log.files.store.file_bytes().await as usize - 2 * BLOCK_BYTES;
        log.shutdown().await;
        disk.damage(Path::new(LOG), |bytes| bytes[newest + 60] ^= 1);
        assert!(matches!(
            open(&disk).await,
            Err(LogError::Frames(FrameError::Damaged { .. }))
        ));
    });
}

#[test]
fn a_damaged_snapshot_or_a_missing_file_is_an_error() {
    for missing in [None, Some(LOG), Some(SNAPSHOT)] {
        run(async {
            let disk = SimDisk::new(1);
            let log = open(&disk).await.unwrap();
            log.propose(proposal(0)).await.unwrap();
            snapshot(&log).await;
            log.shutdown().await;
            match missing {
                Some(path) => disk.remove(Path::new(path)).await.unwrap(),
                None => disk.damage(Path::new(SNAPSHOT), |bytes| bytes[20] ^= 1),
            }
            assert!(
                matches!(open(&disk).await, Err(LogError::Damaged { .. })),
                "{missing:?}"
            );
        });
    }
}
