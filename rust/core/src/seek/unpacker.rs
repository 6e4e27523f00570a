//! Decompresses a shard from one of its points.

use crate::codecs::{CODECS, Decoder, Gzip};
use crate::error::Failure;

const WINDOW_BYTES: usize = 32 << 10;

/// A decoder that gives as much output as is asked for.
pub struct Unpacker {
    decoder: Box<dyn Decoder>,
    input: Vec<u8>,
    input_used: usize,
    output: Vec<u8>,
    output_used: usize,
}

impl Unpacker {
    /// Starts at a point, given its fields. Returns None if the codec or the window is not valid.
    pub fn new(codec: &str, window: &[u8], used_bits: u8) -> Option<Unpacker> {
        let decoder = if window.is_empty() {
            (CODECS.iter().find(|known| known.name == codec)?.decoder)()
        } else {
            let history = zstd::bulk::decompress(window, WINDOW_BYTES).ok()?;
            (used_bits < 8).then(|| Box::new(Gzip::at_block(&history, used_bits.into())))?
        };
        Some(Unpacker { decoder, input: vec![], input_used: 0, output: vec![], output_used: 0 })
    }

    /// Takes the next stored bytes.
    pub fn feed(&mut self, bytes: &[u8]) {
        self.input.drain(..std::mem::take(&mut self.input_used));
        self.input.extend_from_slice(bytes);
    }

    /// Returns up to `limit` bytes. They are fewer only if more input is needed.
    pub fn read(&mut self, limit: usize) -> Result<&[u8], Failure> {
        if self.output.len() - self.output_used < limit {
            self.output.drain(..std::mem::take(&mut self.output_used));
            let (mut input, output) = (&self.input[self.input_used..], &mut self.output);
            self.decoder.feed(&mut input, &mut |piece, _| {
                output.extend_from_slice(piece);
                output.len() < limit
            })?;
            self.input_used = self.input.len() - input.len();
        }
        let start = self.output_used;
        self.output_used = self.output.len().min(start + limit);
        Ok(&self.output[start..self.output_used])
    }
}
