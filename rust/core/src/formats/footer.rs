//! Helpers for binary formats that begin with a magic number and end with a footer.

use serde::{Deserialize, Serialize};

use crate::error::Failure;
use crate::problem::Problem;

/// Bounds the memory for one footer or metadata message.
pub const MAX_METADATA_BYTES: u64 = 256 << 20;

/// Access to the end of a shard, after all of it has been read.
pub trait Tail {
    /// The size of the whole file.
    fn size(&self) -> u64;

    /// Returns the last `count` bytes. `count` must not exceed the size.
    fn last(&self, count: usize) -> Result<Vec<u8>, Failure>;

    /// Returns `count` bytes from within the file, or None if they can no longer be read.
    fn read_at(&self, _offset: u64, _count: usize) -> Result<Option<Vec<u8>>, Failure> {
        Ok(None)
    }
}

/// The last `N` bytes, or None if there are fewer.
pub fn trailer<const N: usize>(tail: &dyn Tail) -> Result<Option<[u8; N]>, Failure> {
    if tail.size() < N as u64 {
        return Ok(None);
    }
    Ok(tail.last(N)?.try_into().ok())
}

/// Reads the footer of a file laid out as `magic`, data, footer, four bytes of `length`, `magic`.
pub fn footer(
    tail: &dyn Tail,
    length: [u8; 4],
    magic: &[u8],
    format: &str,
) -> Result<Vec<u8>, Failure> {
    let length = u64::from(u32::from_le_bytes(length));
    let after = 4 + magic.len() as u64;
    if magic.len() as u64 + length + after > tail.size() {
        return Err(
            Problem::corrupt(format_args!("the {format} footer is longer than the file")).into()
        );
    }
    if length > MAX_METADATA_BYTES {
        return Err(Problem::past_limit(format_args!("the {format} footer"), "256 MiB").into());
    }
    let mut bytes = tail.last((length + after) as usize)?;
    bytes.truncate(length as usize);
    Ok(bytes)
}

/// Checks that a file begins with one of several magic numbers, which must have the same length.
#[derive(Default, Serialize, Deserialize)]
pub struct MagicCheck(Vec<u8>);

impl MagicCheck {
    pub fn update(&mut self, bytes: &[u8], format: &str, magics: &[&[u8]]) -> Result<(), Failure> {
        self.0.extend(bytes.iter().take(magics[0].len() - self.0.len()));
        if magics.iter().any(|magic| magic.starts_with(&self.0)) {
            return Ok(());
        }
        Err(Problem::corrupt(format_args!("the file does not begin as {format} does")).into())
    }
}
