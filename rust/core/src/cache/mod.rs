//! Stores the results of scans, so that an unchanged file need not be read again.
//!
//! Each scan appends to its own log, so no locks are needed. An entry's key is a hash of everything
//! that the result depends on, and a block is used only if its checksum matches. Any fault in the
//! cache therefore only causes a file to be read again.

mod entries;
mod folder;
mod journal;
mod log;

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::hashing::Hashes;
use crate::options::ReadOptions;
use crate::scanner::Report;
use crate::stamp::Stamp;
use crate::task::Cancel;
use entries::{Block, short_hash};
pub(crate) use entries::{Key, ResumePoint};
use folder::CacheFile;
pub(crate) use journal::Journal;

/// Identifies this build. It changes with the Rust source or its libraries, as results then may.
pub const BUILD: &str = env!("SOURCE_DIGEST");

/// How one scan uses the cache.
#[derive(Clone, Debug)]
pub struct CacheOptions {
    /// The folder that holds the cache's files.
    pub folder: PathBuf,
    /// An absolute folder that holds all the scanned files. A log is searched only if its own scope
    /// contains this one or is inside it.
    pub scope: PathBuf,
    /// Identifies the inputs and options. A finished scan replaces earlier logs of the same job.
    pub job: String,
    /// Whether to use cached results. New results are recorded either way.
    pub reuse: bool,
}

/// The cache as one scan sees it: the logs that existed at its start, and its own journal.
pub(crate) struct Cache {
    options: CacheOptions,
    /// A hash of the build and the read options, on which every result depends.
    salt: Key,
    working_folder: PathBuf,
    logs: Vec<CacheFile>,
    /// How many entries the same job's earlier logs hold.
    earlier_entries: usize,
    pub journal: Journal,
}

/// What the cache holds for a list of keys, by index into that list.
#[derive(Default)]
pub(crate) struct CacheHits {
    pub reports: Vec<Option<Report>>,
    pub resume_points: HashMap<usize, ResumePoint>,
}

impl Cache {
    pub fn open(options: &CacheOptions, read: &ReadOptions) -> Cache {
        // Another build may count rows differently.
        let salt = short_hash(format!("{BUILD} {read:?}").as_bytes());
        Cache {
            options: options.clone(),
            salt,
            working_folder: std::env::current_dir().unwrap_or_default().join(""),
            logs: folder::list(&options.folder),
            earlier_entries: 0,
            journal: Journal::new(folder::new_paths(&options.folder, &options.job), &options.scope),
        }
    }

    /// The key for one version of a file. It uses the path in place of the device number, because
    /// that number changes between mounts.
    pub fn key(&self, path: &Path, stamp: &Stamp) -> Key {
        let prefix = if path.is_absolute() { Path::new("") } else { &self.working_folder };
        let (prefix, path) = (prefix.as_os_str().as_bytes(), path.as_os_str().as_bytes());
        let mut text = Vec::with_capacity(64 + prefix.len() + path.len());
        text.extend(self.salt);
        for pair in [[stamp.size as i64, stamp.inode as i64], stamp.modified, stamp.changed] {
            text.extend(pair.map(i64::to_le_bytes).as_flattened());
        }
        text.extend(prefix);
        text.extend(path);
        short_hash(&text)
    }

    /// The key for one version of an object, or of anything else whose version is a text.
    pub fn versioned_key(&self, name: &Path, size: u64, version: &str) -> Key {
        let lengths = [size, version.len() as u64].map(u64::to_le_bytes);
        let name = name.as_os_str().as_bytes();
        short_hash(
            &[b"text", &self.salt[..], lengths.as_flattened(), version.as_bytes(), name].concat(),
        )
    }

    /// Finds the cached reports and resume points for these keys. Later logs override earlier ones,
    /// so a scan that reads a file again corrects what was cached before it.
    pub fn look_up(&mut self, keys: &[Key], hashes: Hashes, cancel: &Cancel) -> CacheHits {
        let indices: foldhash::HashMap<&Key, usize> = keys.iter().zip(0..).collect();
        let mut hits = CacheHits { reports: vec![None; keys.len()], ..CacheHits::default() };
        for file in &self.logs {
            let Some(mut blocks) = log::Reader::open(&file.path) else { continue };
            let Some(Block::Scope(scope)) = blocks.next() else { continue };
            let scope = Path::new(std::ffi::OsStr::from_bytes(&scope));
            if !(scope.starts_with(&self.options.scope) || self.options.scope.starts_with(scope)) {
                continue;
            }
            let mut used = false;
            for block in blocks.by_ref().take_while(|_| !cancel.is_set()) {
                match block {
                    Block::Finished(batch) => {
                        if file.belongs_to(&self.options.job) {
                            self.earlier_entries += batch.len();
                        }
                        for (key, report) in batch.reports() {
                            if let Some(&index) = indices.get(&key) {
                                used = true;
                                merge_report(&mut hits.reports[index], report);
                            }
                        }
                    }
                    Block::Unfinished(resume_points) => {
                        let indexed = |point: ResumePoint| Some((*indices.get(&point.key)?, point));
                        hits.resume_points.extend(resume_points.into_iter().filter_map(indexed));
                    }
                    Block::Scope(_) => break,
                }
            }
            if used {
                blocks.mark_used();
            }
        }
        for report in &mut hits.reports {
            *report = report.take().and_then(|report| keep_requested_digests(hashes, report));
        }
        hits
    }

    /// Ends a scan that ran to completion. If the job's earlier logs are numerous or mostly stale,
    /// the `reused` entries are copied to the new log and the earlier logs are removed.
    pub fn close<'r>(
        self,
        reused: impl ExactSizeIterator<Item = (Key, &'r Report)>,
    ) -> io::Result<()> {
        /// Every log is opened at each look-up, so their number must not grow with every run.
        const MAX_LOGS_PER_JOB: usize = 8;
        let earlier: Vec<_> =
            self.logs.iter().filter(|log| log.belongs_to(&self.options.job)).collect();
        let replace = reused.len() == 0
            || earlier.len() >= MAX_LOGS_PER_JOB
            || self.earlier_entries > 2 * reused.len();
        if replace {
            reused.for_each(|(key, report)| self.journal.record(key, report));
        }
        self.journal.close()?;
        for file in earlier.into_iter().filter(|file| replace || file.holds_resume_points()) {
            let _ = fs::remove_file(&file.path);
        }
        Ok(())
    }

    /// Removes all that this job has recorded, now or earlier.
    pub fn discard(self) {
        let _ = self.journal.close();
        let logs = folder::list(&self.options.folder);
        for log in logs.iter().filter(|log| log.belongs_to(&self.options.job)) {
            let _ = fs::remove_file(&log.path);
        }
    }

    pub fn trim(&self) {
        folder::trim(&self.options.folder);
    }
}

/// Replaces a report with a later one. A digest that only the earlier report has is kept, unless
/// the other digest shows that the bytes changed while the file's stamp did not.
fn merge_report(cached: &mut Option<Report>, mut later: Report) {
    let agree = |a: Option<_>, b: Option<_>| a.zip(b).is_none_or(|(a, b)| a == b);
    if let Some(earlier) = cached
        && agree(earlier.sha256, later.sha256)
        && agree(earlier.blake3, later.blake3)
    {
        later.sha256 = later.sha256.or(earlier.sha256);
        later.blake3 = later.blake3.or(earlier.blake3);
    }
    *cached = Some(later);
}

/// Drops the digests that were not requested. Returns None if a requested one is missing.
fn keep_requested_digests(hashes: Hashes, report: Report) -> Option<Report> {
    let sha256 = if hashes.sha256() { Some(report.sha256?) } else { None };
    let blake3 = if hashes.blake3() { Some(report.blake3?) } else { None };
    Some(Report { sha256, blake3, ..report })
}
