//! Remembers what scans learned, so that an unchanged file need not be read again.
//!
//! Each scan appends to a log of its own, so there are no locks. An entry is found only by a key
//! made from all that it depends on, and only in a block whose checksum holds. Whatever goes wrong
//! with the cache therefore ends in a file being read.

mod entries;
mod folder;
mod journal;
mod log;

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::content::ReadOptions;
use crate::hashing::Hashes;
use crate::scanner::Report;
use crate::stamp::Stamp;
use crate::task::Cancel;
use entries::Block;
pub(crate) use entries::Bookmark;
use folder::Listed;
pub(crate) use journal::Journal;

/// How one scan uses the cache.
#[derive(Clone, Debug)]
pub struct CacheOptions {
    /// Where the cache lies.
    pub folder: PathBuf,
    /// An absolute folder that holds all the files. Only logs for related folders are searched.
    pub scope: PathBuf,
    /// Names the inputs and options. A finished scan replaces earlier logs of the same job.
    pub job: String,
    /// Whether to use what is known, and not only to add to it.
    pub reuse: bool,
}

pub(crate) type Key = [u8; 16];

fn short_hash(bytes: &[u8]) -> Key {
    *blake3::hash(bytes).as_bytes().first_chunk().expect("a digest of 32 bytes")
}

pub(crate) struct Cache<'a> {
    options: &'a CacheOptions,
    /// What every result depends on besides its file.
    salt: Key,
    working_folder: PathBuf,
    logs: Vec<Listed>,
    /// How many entries the same job's earlier logs hold.
    earlier_entries: usize,
    pub journal: Journal,
}

/// What the cache knows of a batch, by place in it.
#[derive(Default)]
pub(crate) struct Known {
    pub reports: Vec<Option<Report>>,
    pub bookmarks: HashMap<usize, Bookmark>,
}

impl<'a> Cache<'a> {
    pub fn open(options: &'a CacheOptions, read: ReadOptions) -> Cache<'a> {
        // Another build may count differently.
        let salt = short_hash(format!("{} {read:?}", crate::BUILD).as_bytes());
        Cache {
            options,
            salt,
            working_folder: std::env::current_dir().unwrap_or_default().join(""),
            logs: folder::list(&options.folder),
            earlier_entries: 0,
            journal: Journal::new(folder::new_name(&options.folder, &options.job), &options.scope),
        }
    }

    /// The device is left out, as its number changes between mounts. The path stands in for it.
    pub fn key(&self, path: &Path, stamp: &Stamp) -> Key {
        let above = if path.is_absolute() { Path::new("") } else { &self.working_folder };
        let (above, path) = (above.as_os_str().as_bytes(), path.as_os_str().as_bytes());
        let mut text = Vec::with_capacity(64 + above.len() + path.len());
        text.extend(self.salt);
        for pair in [[stamp.size as i64, stamp.inode as i64], stamp.modified, stamp.changed] {
            text.extend(pair.map(i64::to_le_bytes).as_flattened());
        }
        text.extend(above);
        text.extend(path);
        short_hash(&text)
    }

    /// Later logs overrule earlier ones, so a full read corrects what was known before it.
    pub fn look_up(&mut self, keys: &[Key], hashes: Hashes, cancel: &Cancel) -> Known {
        let places: foldhash::HashMap<&Key, usize> = keys.iter().zip(0..).collect();
        let mut known = Known { reports: vec![None; keys.len()], ..Known::default() };
        for listed in &self.logs {
            let Some(mut blocks) = log::Reader::open(&listed.path) else { continue };
            let Some(Block::Scope(scope)) = blocks.next() else { continue };
            let scope = Path::new(std::ffi::OsStr::from_bytes(&scope));
            if !(scope.starts_with(&self.options.scope) || self.options.scope.starts_with(scope)) {
                continue;
            }
            let mut used = false;
            for block in blocks.by_ref().take_while(|_| !cancel.is_set()) {
                match block {
                    Block::Finished(batch) => {
                        if listed.is_of(&self.options.job) {
                            self.earlier_entries += batch.len();
                        }
                        for (key, report) in batch.reports() {
                            if let Some(&place) = places.get(&key) {
                                used = true;
                                overrule(&mut known.reports[place], report);
                            }
                        }
                    }
                    Block::Unfinished(bookmarks) => {
                        let placed = |mark: Bookmark| Some((*places.get(&mark.key)?, mark));
                        known.bookmarks.extend(bookmarks.into_iter().filter_map(placed));
                    }
                    Block::Scope(_) => break,
                }
            }
            if used {
                blocks.mark_used();
            }
        }
        for report in &mut known.reports {
            *report = report.take().and_then(|report| with_only(hashes, report));
        }
        known
    }

    /// After a whole scan, drops the job's earlier logs if little of them is still of use.
    pub fn close<'r>(
        self,
        reused: impl ExactSizeIterator<Item = (Key, &'r Report)>,
    ) -> io::Result<()> {
        const MOST_LOGS_A_JOB: usize = 8;
        let earlier: Vec<_> = self.logs.iter().filter(|log| log.is_of(&self.options.job)).collect();
        let replace = reused.len() == 0
            || earlier.len() >= MOST_LOGS_A_JOB
            || self.earlier_entries > 2 * reused.len();
        if replace {
            reused.for_each(|(key, report)| self.journal.record(key, report));
        }
        self.journal.close()?;
        for listed in earlier.into_iter().filter(|listed| replace || listed.holds_bookmarks()) {
            let _ = fs::remove_file(&listed.path);
        }
        Ok(())
    }

    pub fn trim(&self) {
        folder::trim(&self.options.folder);
    }
}

/// Digests from separate scans add up, unless one shows that the bytes changed under their stamp.
fn overrule(known: &mut Option<Report>, mut later: Report) {
    let agree = |a: Option<_>, b: Option<_>| a.zip(b).is_none_or(|(a, b)| a == b);
    if let Some(earlier) = known
        && agree(earlier.sha256, later.sha256)
        && agree(earlier.blake3, later.blake3)
    {
        later.sha256 = later.sha256.or(earlier.sha256);
        later.blake3 = later.blake3.or(earlier.blake3);
    }
    *known = Some(later);
}

fn with_only(hashes: Hashes, report: Report) -> Option<Report> {
    let sha256 = if hashes.sha256() { Some(report.sha256?) } else { None };
    let blake3 = if hashes.blake3() { Some(report.blake3?) } else { None };
    Some(Report { sha256, blake3, ..report })
}
