//! Buffers the end of a stream, for formats whose footer can only be located at the last byte.

use std::collections::{TryReserveError, VecDeque};

use crate::error::Failure;
use crate::formats::Tail;
use crate::problem::Problem;

/// Bounds the memory for one stream, and so the size of its footer.
const MAX_TAIL_BYTES: usize = 64 << 20;

/// Whether the end of the input can be read again later, or must be buffered as it passes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TailAccess {
    Seekable,
    Streamed,
}

/// The end of a stream, up to `MAX_TAIL_BYTES`, and the stream's total size.
#[derive(Default)]
pub struct TailBuffer {
    bytes: VecDeque<u8>,
    size: u64,
}

impl TailBuffer {
    pub fn update(&mut self, bytes: &[u8]) -> Result<(), TryReserveError> {
        self.size += bytes.len() as u64;
        let bytes = &bytes[bytes.len().saturating_sub(MAX_TAIL_BYTES)..];
        self.bytes.drain(..(self.bytes.len() + bytes.len()).saturating_sub(MAX_TAIL_BYTES));
        let needed = self.bytes.len() + bytes.len();
        if needed > self.bytes.capacity() {
            self.bytes.try_reserve_exact(needed.next_power_of_two() - self.bytes.len())?;
        }
        self.bytes.extend(bytes);
        Ok(())
    }
}

impl Tail for TailBuffer {
    fn size(&self) -> u64 {
        self.size
    }

    fn last(&self, count: usize) -> Result<Vec<u8>, Failure> {
        let too_long =
            || Problem::past_limit("the footer", "64 MiB for a streamed or compressed file");
        let start = self.bytes.len().checked_sub(count).ok_or_else(too_long)?;
        let mut last = Vec::new();
        last.try_reserve_exact(count)?;
        last.extend(self.bytes.range(start..));
        Ok(last)
    }

    fn read_at(&self, offset: u64, count: usize) -> Result<Option<Vec<u8>>, Failure> {
        let start = offset.checked_sub(self.size - self.bytes.len() as u64).map(|at| at as usize);
        Ok(start.map(|start| self.bytes.range(start..start + count).copied().collect()))
    }
}
