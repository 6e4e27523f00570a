//! Shares a table's records among workers.
//!
//! Workers plan apart and must agree, even across releases, so every result here is part of
//! `shardflow.plan.v1`. That includes the constants: effort is counted in steps, never in time.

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

/// One worker's pieces, in the order to read them.
#[derive(Clone, Default)]
pub struct Share {
    /// Its own pieces, and then any padding.
    pub pieces: Vec<Piece>,
    /// How many of them are padding.
    pub repeats: usize,
}

impl Share {
    /// Its rows or bytes.
    pub fn load(&self) -> u128 {
        self.pieces.iter().map(|piece| u128::from(piece.len())).sum()
    }
}

/// How to share. The bytes are what the order's hash begins with.
#[derive(Clone, Copy)]
pub enum Strategy<'a> {
    /// Round-robin, after Python's `shuffle` from this freshly seeded state.
    Shuffle(&'a [u32; twister::WORDS]),
    /// Whole records, balanced by size.
    Bytes(&'a [u8]),
    /// Whole records, balanced by rows.
    Rows(&'a [u8]),
    /// Ranges that add up to this many rows, dropping or repeating some to get there.
    Exact(&'a [u8], u64),
}

/// The most rows or bytes that can be balanced, which leaves room for their differences.
pub const MOST_WEIGHT: u64 = 1 << 61;

impl Table {
    /// Shares out all records but `left_out`, and `parts` of some that are.
    ///
    /// None if there is too much to balance.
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

    /// How many records an exact plan has only in parts, padding aside.
    pub fn count_cut(&self, shares: &[Share]) -> usize {
        let own = shares.iter().flat_map(|s| &s.pieces[..s.pieces.len() - s.repeats]);
        let mut cut: Vec<_> = own.filter(|p| !self.is_whole(p)).map(|p| p.record).collect();
        cut.sort_unstable();
        cut.dedup();
        cut.len()
    }
}
