//! Flipped bits and unreadable blocks in the log and the snapshot.

use doppel_runtime::limits::BLOCK_BYTES;
use fastrand::Rng;

use super::faults::{proposal, seeds};
use super::*;

/// An open log with a snapshot, and entries after it.
async fn filled(disk: &SimDisk) -> MetadataLog {
    let log = open(disk).await.unwrap();
    for number in 0..4 {
        log.propose(proposal(number)).await.unwrap();
        if number == 1 {
            snapshot(&log).await;
        }
    }
    log
}

/// Most of the log is padding, so it prefers the start of a block.
fn flip(disk: &SimDisk, path: &Path, rng: &mut Rng) {
    let file = &disk.files()[path];
    let used = file.iter().rposition(|&byte| byte != 0).unwrap() + 1;
    let block = rng.usize(..used.div_ceil(BLOCK_BYTES)) * BLOCK_BYTES;
    let within = rng.choice([32, 400, BLOCK_BYTES]).unwrap();
    let (at, bit) = (rng.usize(block..used.min(block + within)), rng.u8(..8));
    disk.damage(path, |bytes| bytes[at] ^= 1 << bit);
}

#[test]
fn after_a_flipped_bit_the_metadata_is_whole_or_its_file_is_named() {
    run(async {
        let sound = SimDisk::new(1);
        let log = filled(&sound).await;
        let image = log.image();
        log.shutdown().await;
        let (mut opened, mut refused) = (0, 0);
        for seed in 0..seeds(200) {
            let (disk, path) = (sound.copy(seed), [LOG, SNAPSHOT][seed as usize % 2]);
            flip(&disk, path.as_ref(), &mut Rng::with_seed(seed));
            match open(&disk).await {
                Ok(log) => {
                    assert!(log.image() == image, "seed {seed}");
                    log.shutdown().await;
                    opened += 1;
                }
                Err(error) => {
                    assert!(error.to_string().contains(path), "seed {seed}: {error}");
                    refused += 1;
                }
            }
        }
        println!("{opened} opened whole, and {refused} were refused");
        assert!(opened > 0 && refused > opened);
    });
}

#[test]
fn the_scrub_writes_damaged_files_again_from_memory() {
    for seed in 0..12 {
        run(async {
            let (disk, mut rng) = (SimDisk::new(seed), Rng::with_seed(seed));
            let log = filled(&disk).await;
            assert_eq!(log.scrub().await.unwrap(), 0);
            for path in [LOG, SNAPSHOT].map(Path::new) {
                let at = rng.usize(4..28);
                match seed % 2 {
                    0 => disk.spoil_block(path, 0),
                    _ => disk.damage(path, |bytes| bytes[at] ^= 1),
                }
            }
            assert_eq!(log.scrub().await.unwrap(), 2);
            log.propose(proposal(4)).await.unwrap();
            let image = log.image();
            log.shutdown().await;
            let log = open(&disk.lose_power()).await.unwrap();
            assert!(log.image() == image, "seed {seed}");
        });
    }
}
