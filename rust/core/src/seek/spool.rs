//! Appends each file's entry to a spool as the file ends, so that none stays in memory.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Mutex;

use crc_fast::crc32_iscsi;

use super::entry::{self, Entry, MIN_SEEKABLE_BYTES};
use super::pages::Pages;
use crate::content::Places;
use crate::task::lock;

/// A file of entries, each after the record that the seek file's directory will have for it.
pub struct Spool(Mutex<Writer>);

struct Writer {
    file: File,
    /// Nothing is written after a failure, which may have left half an entry.
    error: Option<io::Error>,
}

impl Spool {
    /// Appends to a file that exists.
    pub fn open(path: &Path) -> io::Result<Spool> {
        let file = File::options().append(true).open(path)?;
        Ok(Spool(Mutex::new(Writer { file, error: None })))
    }

    pub(crate) fn add(&self, key: [u8; 16], size: u64, pages: Pages, places: Places) {
        if size < MIN_SEEKABLE_BYTES {
            return;
        }
        let Entry { tables, windows } = entry::encode(size, pages, places);
        let lengths = [tables.len(), windows.len()].map(|length| (length as u64).to_le_bytes());
        let checksum = crc32_iscsi(&tables).to_le_bytes();
        let record = [&key, lengths.as_flattened(), &checksum, &tables, &windows].concat();
        let writer = &mut *lock(&self.0);
        if writer.error.is_none() {
            writer.error = writer.file.write_all(&record).err();
        }
    }

    /// Fails if some entry could not be written.
    pub fn check(&self) -> io::Result<()> {
        lock(&self.0).error.take().map_or(Ok(()), Err)
    }
}
