//! Compresses an output file with the codec that its suffix names.

use std::io;
use std::path::Path;

use crate::codecs::{Codec, Encoder};
use crate::content::NameClaim;

/// Deflate's output depends on how its input is divided, so it always gets pieces of this size.
const PIECE_BYTES: usize = 128 << 10;
/// A new member begins after this many pieces, or 4 MiB, so that a reader can start there.
const PIECES_PER_MEMBER: u64 = 32;

/// A streaming compressor. The same bytes give the same output, however they are divided.
pub struct Compressor {
    codec: &'static Codec,
    encoder: Box<dyn Encoder>,
    pending: Vec<u8>,
    /// The pieces in the current member.
    pieces: u64,
}

impl Compressor {
    /// Returns None if the name has no compression suffix.
    pub fn for_name(name: &Path) -> io::Result<Option<Compressor>> {
        let Some(codec) = NameClaim::of(name, &Default::default()).codec else { return Ok(None) };
        Ok(Some(Compressor { codec, encoder: (codec.encoder)()?, pending: Vec::new(), pieces: 0 }))
    }

    /// Takes the next bytes, and returns the output that is ready.
    pub fn compress(&mut self, mut bytes: &[u8]) -> io::Result<Vec<u8>> {
        let mut output = Vec::new();
        while let Some((front, rest)) = bytes.split_at_checked(PIECE_BYTES - self.pending.len()) {
            self.pending.extend_from_slice(front);
            self.write_pending(&mut output)?;
            bytes = rest;
        }
        self.pending.extend_from_slice(bytes);
        Ok(output)
    }

    /// Ends the stream, and returns the remaining output.
    pub fn finish(mut self) -> io::Result<Vec<u8>> {
        let mut output = Vec::new();
        if !self.pending.is_empty() {
            self.write_pending(&mut output)?;
        }
        output.extend(self.encoder.end()?);
        Ok(output)
    }

    fn write_pending(&mut self, output: &mut Vec<u8>) -> io::Result<()> {
        if self.pieces == PIECES_PER_MEMBER {
            output.extend(std::mem::replace(&mut self.encoder, (self.codec.encoder)()?).end()?);
            self.pieces = 0;
        }
        self.encoder.write_all(&self.pending)?;
        self.pending.clear();
        self.pieces += 1;
        output.append(self.encoder.output());
        Ok(())
    }
}
