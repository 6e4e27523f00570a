//! The format of a cache file: a sequence of blocks, each preceded by its length and checksum.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;
use std::time::SystemTime;

use super::entries::{Block, Key, short_hash};

pub fn append(file: &mut File, block: &Block) -> io::Result<()> {
    let bytes = postcard::to_allocvec(block).map_err(io::Error::other)?;
    let length = u32::try_from(bytes.len()).map_err(io::Error::other)?;
    file.write_all(&[&length.to_le_bytes()[..], &short_hash(&bytes), &bytes].concat())
}

/// Iterates over a log's blocks, and stops at the first that is truncated or damaged.
pub struct Reader(BufReader<File>);

impl Reader {
    pub fn open(path: &Path) -> Option<Reader> {
        // The buffer is small, because many logs are rejected after their first block.
        Some(Reader(BufReader::with_capacity(512, File::open(path).ok()?)))
    }

    /// Updates the modification time, so that unused logs are evicted before this one.
    pub fn mark_used(&self) {
        let _ = self.0.get_ref().set_modified(SystemTime::now());
    }
}

impl Iterator for Reader {
    type Item = Block;

    fn next(&mut self) -> Option<Block> {
        let (mut length, mut checksum, mut bytes) = ([0; 4], Key::default(), Vec::new());
        self.0.read_exact(&mut length).and_then(|()| self.0.read_exact(&mut checksum)).ok()?;
        let length = u32::from_le_bytes(length);
        let read = self.0.by_ref().take(length.into()).read_to_end(&mut bytes).ok()?;
        (read == length as usize && short_hash(&bytes) == checksum)
            .then(|| postcard::from_bytes(&bytes).ok())?
    }
}
