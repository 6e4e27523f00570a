//! Divides a table's shards among workers.
//!
//! Workers plan independently and must agree, even across releases, so every result here is part of
//! `shardflow.plan.v1`. That includes the constants, which cannot be tuned without a new version.
//! For the same reason, effort is counted in steps and never in time.

mod assignment;
mod balance;
mod bins;
mod exact;
mod mt19937;
mod order;
mod search;

use crate::table::Table;
pub use assignment::{Assignment, RecordRange};

/// How to divide the shards. The byte slices are the prefix for the hash that orders them, which
/// encodes the seed and the epoch.
#[derive(Clone, Copy)]
pub enum Strategy<'a> {
    /// Round-robin, after Python's `random.shuffle` from this freshly seeded generator state.
    Shuffle(&'a [u32; mt19937::STATE_WORDS]),
    /// Whole records, balanced by size.
    Bytes(&'a [u8]),
    /// Whole records, balanced by rows.
    Rows(&'a [u8]),
    /// Ranges that add up to this many rows, dropping or repeating some to get there.
    Exact(&'a [u8], u64),
}

/// The most rows or bytes that can be balanced without overflow in the arithmetic on loads.
pub const MAX_WEIGHT: u64 = 1 << 61;

impl Table {
    /// Assigns every record except those in `left_out`, and also `parts`, which are ranges of some
    /// of those. Returns None if the total weight exceeds `MAX_WEIGHT`.
    pub fn plan(
        &self,
        strategy: Strategy,
        workers: usize,
        left_out: &[usize],
        parts: &[RecordRange],
    ) -> Option<Vec<Assignment>> {
        let by_size = matches!(strategy, Strategy::Shuffle(_) | Strategy::Bytes(_));
        let weights = if by_size { &self.sizes } else { &self.rows };
        let mut wanted = vec![true; self.len()];
        left_out.iter().for_each(|record| wanted[*record] = false);
        let whole = |record: usize| RecordRange {
            record,
            start: 0,
            end: weights[record].unwrap_or(0).max(0) as u64,
        };
        let mut ranges: Vec<_> = (0..self.len()).filter(|n| wanted[*n]).map(whole).collect();
        ranges.extend(parts);

        let mut assignments = vec![Assignment::default(); workers];
        let (prefix, rows) = match strategy {
            Strategy::Shuffle(state) => {
                mt19937::shuffle(&mut ranges, state);
                for (index, range) in ranges.into_iter().enumerate() {
                    assignments[index % workers].ranges.push(range);
                }
                return Some(assignments);
            }
            Strategy::Bytes(prefix) | Strategy::Rows(prefix) => (prefix, None),
            Strategy::Exact(prefix, rows) => (prefix, Some(rows)),
        };
        let total = ranges.iter().try_fold(0u64, |sum, range| sum.checked_add(range.len()))?;
        if total.max(rows.unwrap_or(0)) > MAX_WEIGHT {
            return None;
        }
        let (ranges, random) =
            (order::sort_by_hash(self, prefix, ranges), order::SeededOrder::new(prefix));
        match rows {
            None => balance::assign(&ranges, random, &mut assignments),
            Some(rows) => exact::assign(self, ranges, rows, random, &mut assignments),
        }
        // Otherwise the first worker would get the largest record in every epoch.
        random.fork(u64::MAX).shuffle(&mut assignments);
        Some(assignments)
    }

    /// Counts the records that an exact plan splits or uses only in part, ignoring padding.
    pub fn count_split(&self, assignments: &[Assignment]) -> usize {
        let own = assignments.iter().flat_map(|s| &s.ranges[..s.ranges.len() - s.repeats]);
        let mut split: Vec<_> = own.filter(|r| !r.is_whole(self)).map(|r| r.record).collect();
        split.sort_unstable();
        split.dedup();
        split.len()
    }
}
