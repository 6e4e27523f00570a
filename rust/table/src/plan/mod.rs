//! Divides a table's shards among workers.
//!
//! Workers plan independently and must agree, even across releases, so every result here is part of
//! `shardflow.plan.v1`. That includes the constants, which cannot be tuned without a new version.
//! For the same reason, effort is counted in steps and never in time.

mod balance;
mod bins;
mod exact;
mod order;
mod search;
mod twister;

use crate::table::Table;

/// A half-open range of one record's rows or bytes.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Piece {
    pub record: usize,
    pub start: u64,
    pub end: u64,
}

impl Piece {
    fn len(&self) -> u64 {
        self.end - self.start
    }
}

/// The ranges that one worker reads, in order.
#[derive(Clone, Default)]
pub struct Share {
    /// The worker's own ranges, followed by any that are repeated as padding.
    pub pieces: Vec<Piece>,
    /// How many of the ranges are padding.
    pub repeats: usize,
}

impl Share {
    /// The total rows or bytes.
    pub fn load(&self) -> u128 {
        self.pieces.iter().map(|piece| u128::from(piece.len())).sum()
    }
}

/// How to divide the shards. The byte slices are the prefix for the hash that orders them, which
/// encodes the seed and the epoch.
#[derive(Clone, Copy)]
pub enum Strategy<'a> {
    /// Round-robin, after Python's `random.shuffle` from this freshly seeded generator state.
    Shuffle(&'a [u32; twister::WORDS]),
    /// Whole records, balanced by size.
    Bytes(&'a [u8]),
    /// Whole records, balanced by rows.
    Rows(&'a [u8]),
    /// Ranges that add up to this many rows, dropping or repeating some to get there.
    Exact(&'a [u8], u64),
}

/// The most rows or bytes that can be balanced without overflow in the arithmetic on loads.
pub const MOST_WEIGHT: u64 = 1 << 61;

impl Table {
    /// Assigns every record except those in `left_out`, and also `parts`, which are ranges of some
    /// of those. Returns None if the total weight exceeds `MOST_WEIGHT`.
    pub fn plan(
        &self,
        strategy: Strategy,
        workers: usize,
        left_out: &[usize],
        parts: &[Piece],
    ) -> Option<Vec<Share>> {
        let by_size = matches!(strategy, Strategy::Shuffle(_) | Strategy::Bytes(_));
        let weights = if by_size { &self.sizes } else { &self.rows };
        let mut wanted = vec![true; self.len()];
        left_out.iter().for_each(|record| wanted[*record] = false);
        let whole = |record: usize| Piece {
            record,
            start: 0,
            end: weights[record].unwrap_or(0).max(0) as u64,
        };
        let mut pieces: Vec<_> = (0..self.len()).filter(|n| wanted[*n]).map(whole).collect();
        pieces.extend(parts);

        let mut shares = vec![Share::default(); workers];
        let (prefix, rows) = match strategy {
            Strategy::Shuffle(state) => {
                twister::shuffle(&mut pieces, state);
                for (place, piece) in pieces.into_iter().enumerate() {
                    shares[place % workers].pieces.push(piece);
                }
                return Some(shares);
            }
            Strategy::Bytes(prefix) | Strategy::Rows(prefix) => (prefix, None),
            Strategy::Exact(prefix, rows) => (prefix, Some(rows)),
        };
        let total = pieces.iter().try_fold(0u64, |sum, piece| sum.checked_add(piece.len()))?;
        if total.max(rows.unwrap_or(0)) > MOST_WEIGHT {
            return None;
        }
        let (pieces, dice) = (order::by_hash(self, prefix, pieces), order::Dice::new(prefix));
        match rows {
            None => balance::share(&pieces, dice, &mut shares),
            Some(rows) => exact::share(self, pieces, rows, dice, &mut shares),
        }
        // Otherwise the first worker would get the largest record in every epoch.
        dice.fork(u64::MAX).shuffle(&mut shares);
        Some(shares)
    }

    /// Whether a range of rows is all of its record.
    fn is_whole(&self, piece: &Piece) -> bool {
        self.rows[piece.record] == Some(piece.len() as i64)
    }

    /// Counts the records that an exact plan splits or uses only in part, ignoring padding.
    pub fn count_cut(&self, shares: &[Share]) -> usize {
        let own = shares.iter().flat_map(|s| &s.pieces[..s.pieces.len() - s.repeats]);
        let mut cut: Vec<_> = own.filter(|p| !self.is_whole(p)).map(|p| p.record).collect();
        cut.sort_unstable();
        cut.dedup();
        cut.len()
    }
}
