//! Compresses a file as its name asks.

use std::io;
use std::path::Path;

use crate::codecs::Encoder;
use crate::content::Claim;

/// Deflate's output depends on how its input is cut, so it always gets pieces of this size.
const PIECE: usize = 128 << 10;

/// The same bytes give the same output, however they arrive.
pub struct Packer {
    encoder: Box<dyn Encoder>,
    held: Vec<u8>,
}

impl Packer {
    /// None if the name has no codec's suffix.
    pub fn for_name(name: &Path) -> io::Result<Option<Packer>> {
        let encoder = Claim::of(name).codec.map(|codec| (codec.encoder)()).transpose()?;
        Ok(encoder.map(|encoder| Packer { encoder, held: Vec::new() }))
    }

    /// Returns the output that is ready.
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

    /// Returns the rest.
    pub fn finish(mut self) -> io::Result<Vec<u8>> {
        self.encoder.write_all(&self.held)?;
        self.encoder.end()
    }
}
