//! The cache for results that no scan in this process makes, such as those of a cluster's nodes.

use std::io;
use std::path::PathBuf;

use crate::cache::{Cache, CacheOptions, Key};
use crate::hashing::Hashes;
use crate::options::ReadOptions;
use crate::scanner::Report;
use crate::task::Cancel;

/// A name, a size, and a text that changes when the bytes do.
pub type Versioned = (PathBuf, u64, String);

/// One job's use of the cache. A scan of objects finds what it records, and the other way round.
pub struct ResultCache {
    cache: Cache,
    reuse: bool,
    hashes: Hashes,
    reused: Vec<(Key, Report)>,
}

impl ResultCache {
    /// Opens the cache for results that are made with these options.
    pub fn open(options: &CacheOptions, read: &ReadOptions, hashes: Hashes) -> ResultCache {
        let cache = Cache::open(options, read);
        cache.trim();
        ResultCache { cache, reuse: options.reuse, hashes, reused: Vec::new() }
    }

    /// Returns the report for each of these versions that has one.
    pub fn look_up(&mut self, wanted: &[Versioned]) -> Vec<Option<Report>> {
        if !self.reuse {
            return vec![None; wanted.len()];
        }
        let keys: Vec<Key> = wanted.iter().map(|each| self.key(each)).collect();
        let reports = self.cache.look_up(&keys, self.hashes, &Cancel::default()).reports;
        let found = keys.into_iter().zip(&reports);
        self.reused.extend(found.filter_map(|(key, report)| Some((key, report.clone()?))));
        reports
    }

    /// Writes reports at once, so that they outlast a kill.
    pub fn record(&self, reports: &[(Versioned, Report)]) {
        for (versioned, report) in reports {
            self.cache.journal.record(self.key(versioned), report);
        }
        self.cache.journal.flush();
    }

    /// Ends a job that ran to completion. Returns the first write error, if any.
    pub fn close(self) -> io::Result<()> {
        self.cache.close(self.reused.iter().map(|(key, report)| (*key, report)))
    }

    /// Ends the job, and forgets all its results.
    pub fn discard(self) {
        self.cache.discard();
    }

    fn key(&self, (name, size, version): &Versioned) -> Key {
        self.cache.versioned_key(name, *size, version)
    }
}
