//! The last offset of each key, in a fixed amount of memory.

use std::hash::{BuildHasher, RandomState};

use doppel_runtime::Offset;
use doppel_runtime::limits::{KEY_MAP_MAX_BYTES, KEY_MAP_MIN_BYTES};

/// 128 bits of keyed hash, so that nobody can make two keys collide, and the offset plus one. An
/// empty slot is all zeros, so the pages that are never used cost nothing.
type Slot = [u64; 3];

pub(super) struct KeyMap {
    hashers: [RandomState; 2],
    slots: Vec<Slot>,
    /// How many more keys fit. A tenth of the slots stays empty, which ends every probe.
    room: usize,
}

impl KeyMap {
    /// For at most `records`.
    pub(super) fn new(bytes: usize, records: usize) -> Self {
        let most = bytes.clamp(KEY_MAP_MIN_BYTES, KEY_MAP_MAX_BYTES) / size_of::<Slot>();
        let slots = records.saturating_mul(2).saturating_add(2).min(most);
        Self {
            hashers: Default::default(),
            slots: vec![[0; 3]; slots],
            room: slots * 9 / 10,
        }
    }

    /// False if the key is new and there is no room.
    pub(super) fn put(&mut self, key: &[u8], offset: Offset) -> bool {
        let (at, [high, low]) = self.find(key);
        if self.slots[at][2] == 0 {
            let Some(room) = self.room.checked_sub(1) else {
                return false;
            };
            self.room = room;
        }
        self.slots[at] = [high, low, offset.0 as u64 + 1];
        true
    }

    pub(super) fn get(&self, key: &[u8]) -> Option<Offset> {
        let offset = self.slots[self.find(key).0][2].checked_sub(1)?;
        Some(Offset(offset as i64))
    }

    /// The key's slot or the empty one for it, and its hash.
    fn find(&self, key: &[u8]) -> (usize, [u64; 2]) {
        let hash = self.hashers.each_ref().map(|hasher| hasher.hash_one(key));
        let mut at = (hash[0] % self.slots.len() as u64) as usize;
        while self.slots[at][2] != 0 && self.slots[at][..2] != hash {
            at = (at + 1) % self.slots.len();
        }
        (at, hash)
    }
}

#[test]
fn a_full_map_takes_newer_offsets_and_no_new_keys() {
    let mut map = KeyMap::new(2400, usize::MAX);
    let key = |number: i64| number.to_be_bytes();
    let held = (0..).take_while(|&n| map.put(&key(n), Offset(n))).count();
    assert_eq!(held, 90);
    assert!(map.put(&key(0), Offset(500)));
    let found = [0, 89, 90].map(|number| map.get(&key(number)));
    assert_eq!(found, [Some(Offset(500)), Some(Offset(89)), None]);
}
