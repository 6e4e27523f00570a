//! Lets a counter watch the outer levels of the value that a `Validator` is parsing.

use serde::{Deserialize, Serialize};

/// A longer key is cut to this length, which bounds the memory.
const MAX_KEY_BYTES: usize = 1024;

/// Is told of the outermost object's keys, and of the values up to two levels down.
pub trait Observer {
    /// Takes the next bytes of a key, as they are written between its quotes. It is called at least
    /// once for each key.
    fn key(&mut self, _part: &[u8]) {}

    /// A value begins, inside this many arrays and objects, at this offset of the input.
    fn value(&mut self, _depth: usize, _first_byte: u8, _offset: u64) {}
}

impl Observer for () {}

/// Gathers the key that comes before a value.
#[derive(Default, Serialize, Deserialize)]
pub struct KeyBuffer {
    bytes: Vec<u8>,
    is_pending: bool,
}

impl KeyBuffer {
    pub fn push(&mut self, part: &[u8]) {
        if !std::mem::replace(&mut self.is_pending, true) {
            self.bytes.clear();
        }
        self.bytes.extend_from_slice(&part[..part.len().min(MAX_KEY_BYTES - self.bytes.len())]);
    }

    /// The key as it is written, unless it has been taken already.
    pub fn take(&mut self) -> Option<&[u8]> {
        std::mem::take(&mut self.is_pending).then_some(&self.bytes)
    }

    pub fn take_name(&mut self) -> Option<String> {
        self.take().map(key_name)
    }
}

/// Decodes a key's escapes. A key that is no valid text keeps them.
pub fn key_name(key: &[u8]) -> String {
    let decoded =
        key.contains(&b'\\').then(|| serde_json::from_slice(&[b"\"", key, b"\""].concat()).ok());
    decoded.flatten().unwrap_or_else(|| String::from_utf8_lossy(key).into())
}
