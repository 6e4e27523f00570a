//! The state of one message being hashed.

use std::fmt;

use crate::constants::{BLOCK, Block, INITIAL_STATE, State};

/// A partly hashed message. It is not tied to a kernel, so any kernel can continue it.
#[derive(Clone, Debug)]
pub struct Stream {
    pub(crate) state: State,
    /// Bytes that do not yet fill a block.
    pub(crate) partial: Block,
    length: u64,
}

impl Default for Stream {
    fn default() -> Self {
        Stream { state: INITIAL_STATE, partial: [0; BLOCK], length: 0 }
    }
}

impl Stream {
    /// The state to pass to `resume`. The length so far must be a multiple of the block size.
    pub fn midstate(&self) -> [u32; 8] {
        assert_eq!(self.buffered(), 0);
        self.state
    }

    /// Continues from a midstate that was saved after `length` bytes.
    pub fn resume(midstate: [u32; 8], length: u64) -> Stream {
        Stream { state: midstate, partial: [0; BLOCK], length }
    }

    fn buffered(&self) -> usize {
        (self.length % BLOCK as u64) as usize
    }

    /// Moves bytes from the front of `input` into a block begun earlier. True if it is now full.
    pub(crate) fn fill_partial(&mut self, input: &mut &[u8]) -> bool {
        let buffered = self.buffered();
        if buffered == 0 {
            return false;
        }
        let (taken, rest) = input.split_at(input.len().min(BLOCK - buffered));
        self.partial[buffered..buffered + taken.len()].copy_from_slice(taken);
        self.length += taken.len() as u64;
        *input = rest;
        self.buffered() == 0
    }

    /// Returns the whole blocks of `input`, and buffers the rest. Call `fill_partial` first.
    pub(crate) fn whole_blocks<'a>(&mut self, input: &'a [u8]) -> &'a [Block] {
        let (blocks, rest) = input.as_chunks();
        self.partial[..rest.len()].copy_from_slice(rest);
        self.length += input.len() as u64;
        blocks
    }

    /// The last one or two blocks: what is buffered, a set bit, zeros and the length in bits.
    pub(crate) fn padded<'a>(&self, space: &'a mut [Block; 2]) -> &'a [Block] {
        let buffered = self.buffered();
        let count = if buffered < BLOCK - 8 { 1 } else { 2 };
        *space = [[0; BLOCK]; 2];
        space[0][..buffered].copy_from_slice(&self.partial[..buffered]);
        space[0][buffered] = 0x80;
        space[count - 1][BLOCK - 8..].copy_from_slice(&(self.length << 3).to_be_bytes());
        &space[..count]
    }
}

/// A digest of 256 bits. It displays as lower-case hex.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub(crate) fn from_state(state: State) -> Self {
        Digest(std::array::from_fn(|i| state[i / 4].to_be_bytes()[i % 4]))
    }

    /// The digest as lower-case hex digits.
    pub fn hex(&self) -> [u8; 64] {
        let digit = |nibble: u8| nibble + if nibble < 10 { b'0' } else { b'a' - 10 };
        let pairs = self.0.map(|byte| [digit(byte >> 4), digit(byte & 15)]);
        pairs.as_flattened().try_into().expect("two digits a byte")
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(str::from_utf8(&self.hex()).map_err(|_| fmt::Error)?)
    }
}
