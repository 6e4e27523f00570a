//! Compresses an output file with the codec that its suffix names.

use std::io;
use std::path::Path;

use crate::codecs::Encoder;
use crate::content::Claim;

/// Deflate's output depends on how its input is divided, so it always gets pieces of this size.
const PIECE: usize = 128 << 10;

/// A streaming compressor. The same bytes give the same output, however they are divided.
pub struct Packer {
    encoder: Box<dyn Encoder>,
    held: Vec<u8>,
}

impl Packer {
    /// Returns None if the name has no compression suffix.
    pub fn for_name(name: &Path) -> io::Result<Option<Packer>> {
        let encoder = Claim::of(name).codec.map(|codec| (codec.encoder)()).transpose()?;
        Ok(encoder.map(|encoder| Packer { encoder, held: Vec::new() }))
    }

    /// Takes the next bytes, and returns the output that is ready.
    pub fn pack(&mut self, mut bytes: &[u8]) -> io::Result<Vec<u8>> {
        while let Some((front, rest)) = bytes.split_at_checked(PIECE - self.held.len()) {
            self.held.extend_from_slice(front);
            self.encoder.write_all(&self.held)?;
            self.held.clear();
            bytes = rest;
        }
        self.held.extend_from_slice(bytes);
        Ok(std::mem::take(self.encoder.output()))
    }

    /// Ends the stream, and returns the remaining output.
    pub fn finish(mut self) -> io::Result<Vec<u8>> {
        self.encoder.write_all(&self.held)?;
        self.encoder.end()
    }
}
