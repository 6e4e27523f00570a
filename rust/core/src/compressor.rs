//! Compresses an output file with the codec that its suffix names.

use std::io;
use std::path::Path;

use crate::codecs::Encoder;
use crate::content::NameClaim;

/// Deflate's output depends on how its input is divided, so it always gets pieces of this size.
const PIECE_BYTES: usize = 128 << 10;

/// A streaming compressor. The same bytes give the same output, however they are divided.
pub struct Compressor {
    encoder: Box<dyn Encoder>,
    pending: Vec<u8>,
}

impl Compressor {
    /// Returns None if the name has no compression suffix.
    pub fn for_name(name: &Path) -> io::Result<Option<Compressor>> {
        let encoder = NameClaim::of(name, &Default::default())
            .codec
            .map(|codec| (codec.encoder)())
            .transpose()?;
        Ok(encoder.map(|encoder| Compressor { encoder, pending: Vec::new() }))
    }

    /// Takes the next bytes, and returns the output that is ready.
    pub fn compress(&mut self, mut bytes: &[u8]) -> io::Result<Vec<u8>> {
        while let Some((front, rest)) = bytes.split_at_checked(PIECE_BYTES - self.pending.len()) {
            self.pending.extend_from_slice(front);
            self.encoder.write_all(&self.pending)?;
            self.pending.clear();
            bytes = rest;
        }
        self.pending.extend_from_slice(bytes);
        Ok(std::mem::take(self.encoder.output()))
    }

    /// Ends the stream, and returns the remaining output.
    pub fn finish(mut self) -> io::Result<Vec<u8>> {
        self.encoder.write_all(&self.pending)?;
        self.encoder.end()
    }
}
