//! The result of planning: the ranges of shards that each worker gets.

use crate::table::Table;

/// A half-open range of one record's rows or bytes.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct RecordRange {
    pub record: usize,
    pub start: u64,
    pub end: u64,
}

impl RecordRange {
    pub(super) fn len(&self) -> u64 {
        self.end - self.start
    }

    /// Whether this range of rows covers all of its record.
    pub(super) fn is_whole(&self, table: &Table) -> bool {
        table.rows[self.record] == Some(self.len() as i64)
    }
}

/// The ranges that one worker reads, in order.
#[derive(Clone, Default)]
pub struct Assignment {
    /// The worker's own ranges, followed by any that are repeated as padding.
    pub ranges: Vec<RecordRange>,
    /// How many of the ranges are padding.
    pub repeats: usize,
}

impl Assignment {
    /// The total rows or bytes.
    pub fn load(&self) -> u128 {
        self.ranges.iter().map(|range| u128::from(range.len())).sum()
    }
}
