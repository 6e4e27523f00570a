//! Lets a parser work on complete parts of a format, such as headers, although its input arrives in
//! pieces of any size.

use std::collections::TryReserveError;

use serde::{Deserialize, Serialize};

/// Skips a given number of bytes, and then collects a part of a given length.
#[derive(Default, Serialize, Deserialize)]
pub struct PartBuffer {
    skip: u64,
    wanted: usize,
    bytes: Vec<u8>,
    /// The total of the bytes skipped and collected so far.
    pub position: u64,
}

impl PartBuffer {
    pub fn new(wanted: usize) -> PartBuffer {
        PartBuffer { wanted, ..PartBuffer::default() }
    }

    /// Starts the next part. Memory is allocated as input arrives, so a false length costs nothing.
    pub fn expect(&mut self, skip: u64, wanted: usize) {
        self.bytes.clear();
        (self.skip, self.wanted) = (skip, wanted);
    }

    /// Takes what it needs from the front of `input`. Returns true once the part is complete.
    pub fn fill(&mut self, input: &mut &[u8]) -> Result<bool, TryReserveError> {
        let skipped = self.skip.min(input.len() as u64);
        self.skip -= skipped;
        let rest = &input[skipped as usize..];
        let (taken, rest) = rest.split_at(rest.len().min(self.wanted - self.bytes.len()));
        self.bytes.try_reserve(taken.len())?;
        self.bytes.extend_from_slice(taken);
        self.position += skipped + taken.len() as u64;
        *input = rest;
        Ok(self.skip == 0 && self.bytes.len() == self.wanted)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The first four bytes of the part, which must have them, as a little-endian number.
    pub fn word(&self) -> u32 {
        u32::from_le_bytes(*self.bytes.first_chunk().expect("a part of four bytes or more"))
    }

    pub fn is_skipping(&self) -> bool {
        self.skip > 0
    }

    /// True if the input has stopped exactly at the start of a part.
    pub fn is_between(&self) -> bool {
        self.skip == 0 && self.bytes.is_empty()
    }
}
