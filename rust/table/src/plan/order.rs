//! The deterministic randomness of a plan, all of which derives from the seed and the epoch.

use sha2::{Digest, Sha256};

use super::assignment::RecordRange;
use crate::table::Table;

fn first_word(hasher: Sha256) -> u64 {
    let digest: [u8; 32] = hasher.finalize().into();
    u64::from_be_bytes(*digest.first_chunk().expect("32 bytes"))
}

/// Sorts by the hash of the prefix, the path below the common folder, NUL and the shard id.
pub fn sort_by_hash(table: &Table, prefix: &[u8], ranges: Vec<RecordRange>) -> Vec<RecordRange> {
    let (prefixed, folder) = (Sha256::new_with_prefix(prefix), table.common_folder().len());
    let key = |range: &RecordRange| {
        let mut hasher = prefixed.clone();
        hasher.update(&table.path(range.record)[folder..]);
        hasher.update([0]);
        hasher.update(table.shard_id(range.record));
        first_word(hasher)
    };
    let mut keys: Vec<(u64, usize)> = ranges.iter().map(key).zip(0..).collect();
    keys.sort_unstable_by_key(|(key, _)| *key);
    for tied in keys.chunk_by_mut(|a, b| a.0 == b.0).filter(|tied| tied.len() > 1) {
        tied.sort_by_key(|(_, at)| {
            let RecordRange { record, start, end } = ranges[*at];
            (table.path(record), table.digest(record), start, end, record)
        });
    }
    keys.into_iter().map(|(_, at)| ranges[at]).collect()
}

/// A source of pseudo-random choices, by SplitMix64. It has no state: each draw is addressed by a
/// number.
#[derive(Clone, Copy)]
pub struct SeededOrder(u64);

impl SeededOrder {
    pub fn new(prefix: &[u8]) -> SeededOrder {
        SeededOrder(first_word(Sha256::new_with_prefix(prefix)))
    }

    /// Returns the draw with this number.
    pub fn draw(self, number: u64) -> u64 {
        let mut word = self.0.wrapping_add(number.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        word ^ word >> 31
    }

    /// Derives an independent source.
    pub fn fork(self, number: u64) -> SeededOrder {
        SeededOrder(self.draw(number))
    }

    pub fn shuffle<T>(self, items: &mut [T]) {
        for last in 1..items.len() {
            items.swap(last, (self.draw(last as u64) % (last as u64 + 1)) as usize);
        }
    }

    /// A sort key that puts heavier weights first, but shuffles those within a factor of two.
    pub fn roughly_descending(self, weight: i64, number: u64) -> u64 {
        !(weight as f64 * ((1 << 20) + (self.draw(number) >> 44)) as f64).to_bits()
    }
}
