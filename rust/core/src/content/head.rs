//! Collects the first bytes of a stream, by which its compression and format are recognised.

use std::borrow::Cow;

/// How many of a file's first bytes are used to recognise its content.
pub const HEAD_BYTES: usize = 1024;

/// Buffers the first bytes of a stream until it has `HEAD_BYTES`.
#[derive(Default)]
pub struct Head(pub Vec<u8>);

impl Head {
    /// Adds bytes. Once the head is complete, returns it and the bytes that follow it.
    pub fn fill<'a>(&mut self, bytes: &'a [u8]) -> Option<(Cow<'a, [u8]>, &'a [u8])> {
        let (wanted, rest) = bytes.split_at(bytes.len().min(HEAD_BYTES - self.0.len()));
        if wanted.len() == HEAD_BYTES {
            return Some((wanted.into(), rest));
        }
        self.0.extend_from_slice(wanted);
        (self.0.len() == HEAD_BYTES).then(|| (std::mem::take(&mut self.0).into(), rest))
    }
}
