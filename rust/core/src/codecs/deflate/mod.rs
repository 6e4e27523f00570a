//! Decodes DEFLATE (RFC 1951), from one stream or from several in step.
//!
//! It accepts and refuses exactly what zlib does. `kernel` decodes nearly all the symbols, and
//! leaves to this module whatever needs care: headers, the ends of blocks and of the input, faults.

mod bits;
mod kernel;
mod tables;

pub use bits::{Cursor, Stop};
use kernel::{Lane, MIN_INPUT_BYTES, OUTPUT_SLACK};
use tables::{Symbol, Tables};

/// The most streams that it pays to decode in step.
pub const MAX_STREAMS: usize = 3;
const HISTORY_BYTES: usize = tables::MAX_DISTANCE;
/// The output is handed on in pieces of about this size, while it is in the CPU's cache.
const PIECE_BYTES: usize = 96 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    BeforeBlock,
    /// With the number of bytes that are left.
    InStoredBlock(usize),
    InCompressedBlock,
    AtEnd,
}

/// What is to be done next with a stream.
#[derive(PartialEq, Eq)]
pub enum Next {
    /// Pass it to `run`.
    Run,
    /// Take its output, to make room.
    TakeOutput,
    /// A block has just ended, and another follows. This needs no action.
    BlockEnded,
    End,
}

/// The state of one stream.
pub struct Inflater {
    pub cursor: Cursor,
    place: Place,
    is_last_block: bool,
    tables: Box<Tables>,
    window: Box<[u8]>,
    /// The window has history up to `taken`, and then output that is yet to be taken.
    taken: usize,
    filled: usize,
}

impl Inflater {
    pub fn new() -> Inflater {
        Inflater {
            cursor: Cursor::default(),
            place: Place::AtEnd,
            is_last_block: false,
            tables: Tables::new(),
            window: vec![0; HISTORY_BYTES + PIECE_BYTES + OUTPUT_SLACK].into(),
            taken: 0,
            filled: 0,
        }
    }

    /// Starts at any block, given the output before it and how many bits of its first byte belong
    /// to the block before. At the start of a stream there are none of either.
    pub fn start(&mut self, history: &[u8], used_bits: usize) {
        let history = &history[history.len().saturating_sub(HISTORY_BYTES)..];
        self.window[..history.len()].copy_from_slice(history);
        (self.taken, self.filled) = (history.len(), history.len());
        (self.place, self.cursor.used_bits) = (Place::BeforeBlock, used_bits);
    }

    /// Returns the output since the last call.
    pub fn take_output(&mut self) -> &[u8] {
        &self.window[std::mem::replace(&mut self.taken, self.filled)..self.filled]
    }

    /// The output that a block which began here could refer to, and how much of it is not taken.
    pub fn history(&self) -> (&[u8], usize) {
        let start = self.filled.saturating_sub(HISTORY_BYTES);
        (&self.window[start..self.filled], self.filled - self.taken)
    }

    /// Decodes until the kernel can take over, or the caller is needed.
    pub fn prepare(&mut self, input: &mut &[u8]) -> Result<Next, Stop> {
        loop {
            if self.filled > HISTORY_BYTES + PIECE_BYTES {
                if self.taken < self.filled {
                    return Ok(Next::TakeOutput);
                }
                self.window.copy_within(self.filled - HISTORY_BYTES..self.filled, 0);
                (self.taken, self.filled) = (HISTORY_BYTES, HISTORY_BYTES);
            }
            match self.place {
                Place::BeforeBlock => self.begin_block(input)?,
                Place::InStoredBlock(0) => self.end_block(),
                Place::InStoredBlock(left) => self.copy_stored(input, left)?,
                // One symbol is always decoded here, as it may be one that stopped the kernel.
                Place::InCompressedBlock => {
                    self.decode_symbol(input)?;
                    if self.place == Place::InCompressedBlock && input.len() >= MIN_INPUT_BYTES {
                        return Ok(Next::Run);
                    }
                }
                Place::AtEnd => return Ok(Next::End),
            }
            if self.place == Place::BeforeBlock {
                return Ok(Next::BlockEnded);
            }
        }
    }

    fn begin_block(&mut self, input: &mut &[u8]) -> Result<(), Stop> {
        (self.is_last_block, self.place) = self.cursor.parse(input, |bits| {
            let header = bits.take(3)?;
            let place = match header >> 1 {
                0 => {
                    bits.skip_to_byte();
                    let sizes = bits.take(32)?;
                    let is_sound = sizes as u16 == !(sizes >> 16) as u16;
                    is_sound
                        .then_some(Place::InStoredBlock(sizes as u16 as usize))
                        .ok_or(Stop::Damaged)
                }
                1 => self.tables.use_fixed_codes().map(|()| Place::InCompressedBlock),
                2 => self.tables.read_codes(bits).map(|()| Place::InCompressedBlock),
                _ => Err(Stop::Damaged),
            };
            Ok((header & 1 == 1, place?))
        })?;
        Ok(())
    }

    fn end_block(&mut self) {
        self.place = if self.is_last_block { Place::AtEnd } else { Place::BeforeBlock };
    }

    fn copy_stored(&mut self, input: &mut &[u8], left: usize) -> Result<(), Stop> {
        let count = left.min(input.len()).min(self.window.len() - self.filled);
        self.window[self.filled..][..count].copy_from_slice(&input[..count]);
        (*input, self.place) = (&input[count..], Place::InStoredBlock(left - count));
        self.filled += count;
        if count > 0 { Ok(()) } else { Err(Stop::NeedsInput) }
    }

    fn decode_symbol(&mut self, input: &mut &[u8]) -> Result<(), Stop> {
        let symbol = self.cursor.parse(input, |bits| {
            let (symbol, used) = self.tables.symbol(bits.peek());
            bits.skip(used).map(|()| symbol)
        })?;
        match symbol {
            Symbol::Literal(byte) => {
                self.window[self.filled] = byte;
                self.filled += 1;
            }
            Symbol::Match { length, distance } if distance <= self.filled => {
                for at in self.filled..self.filled + length {
                    self.window[at] = self.window[at - distance];
                }
                self.filled += length;
            }
            Symbol::EndOfBlock => self.end_block(),
            Symbol::Match { .. } | Symbol::Invalid => return Err(Stop::Damaged),
        }
        Ok(())
    }
}

/// Advances streams for which `prepare` has just returned `Run`, each through its own input.
pub fn run<const N: usize>(mut streams: [(&mut Inflater, &mut &[u8]); N]) {
    let mut lanes = streams.each_mut().map(|(stream, input)| Lane {
        tables: &stream.tables,
        input,
        position: stream.cursor.used_bits,
        window: &mut stream.window,
        filled: stream.filled,
    });
    kernel::run(&mut lanes);
    let ends = lanes.map(|lane| (lane.position, lane.filled));
    for ((stream, input), (position, filled)) in streams.into_iter().zip(ends) {
        (*input, stream.cursor.used_bits, stream.filled) =
            (&input[position / 8..], position % 8, filled);
    }
}

#[cfg(test)]
mod tests {
    use flate2::{Compress, Compression, FlushCompress};

    use super::*;

    #[test]
    fn starts_at_a_block_that_begins_inside_a_byte() {
        let text =
            Vec::from_iter((0..40_000u32).flat_map(|n| format!("{} ", n * 7 % 1000).into_bytes()));
        let (before, after) = text.split_at(100_000);
        let (mut encoder, mut packed) =
            (Compress::new(Compression::new(6), false), Vec::with_capacity(1 << 20));
        // This kind of flush ends the block, and does not fill up the byte.
        encoder.compress_vec(before, &mut packed, FlushCompress::Partial).unwrap();
        encoder.compress_vec(after, &mut packed, FlushCompress::Finish).unwrap();

        // One byte at a time, find the first place between blocks where `before` is complete.
        let (mut first, mut total) = (Inflater::new(), 0);
        first.start(&[], 0);
        let fed = packed.chunks(1).position(|mut byte| {
            while first.prepare(&mut byte).is_ok() {
                total += first.take_output().len();
            }
            total += first.take_output().len();
            total == before.len() && first.place == Place::BeforeBlock && first.cursor.used_bits > 0
        });
        let mut input = &packed[fed.unwrap() + 1 - first.cursor.carried.len()..];

        let (mut second, mut output) = (Inflater::new(), Vec::new());
        second.start(before, first.cursor.used_bits);
        while second.prepare(&mut input).unwrap() != Next::End {
            output.extend_from_slice(second.take_output());
        }
        output.extend_from_slice(second.take_output());
        assert_eq!(output, after);
    }
}
