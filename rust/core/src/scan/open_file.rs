//! The state of one file while it is being scanned, including its entries in the cache.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::options::{Outcome, ScanOptions, Sink};
use crate::cache::{Cache, Journal, Key, ResumePoint};
use crate::content::{Analyser, HEAD_BYTES, TailAccess};
use crate::hashing::Hashers;
use crate::scanner::Report;
use crate::seek::{Pages, seek_key};
use crate::source::Input;

/// Resume points are saved only at multiples of this offset. It is a multiple of every window size
/// that a scan starts with, and of BLAKE3's subtree size.
const RESUME_POINT_SPACING: u64 = 2 << 20;

/// Resume points, by the index of their file's path.
pub type ResumePoints = HashMap<usize, ResumePoint>;

/// How the reading of a file ended in one pass.
#[allow(clippy::large_enum_variant, reason = "nearly every file ends as the large one")]
pub enum FileEnd {
    Read(Outcome),
    /// The file is left for a later pass, in which its decoder may need this many bytes.
    Deferred(u64),
}

/// Where a file's result is to be recorded.
#[derive(Clone, Copy)]
pub enum CacheEntry<'a> {
    File(&'a Cache, Key),
    /// An object's key depends on the version that is read, which may not be the `listed` one.
    Object {
        cache: &'a Cache,
        name: &'a Path,
        listed: Option<Key>,
    },
}

impl<'a> CacheEntry<'a> {
    /// The journal and the key, if they are known before the reading ends.
    fn at_start(self) -> Option<(&'a Journal, Key)> {
        match self {
            CacheEntry::File(cache, key) => Some((&cache.journal, key)),
            CacheEntry::Object { cache, listed, .. } => Some((&cache.journal, listed?)),
        }
    }

    fn record(self, report: &Report) {
        match (self, &report.version) {
            (CacheEntry::File(cache, key), _) => cache.journal.record(key, report),
            (CacheEntry::Object { cache, name, .. }, Some(version)) => {
                cache.journal.record(cache.versioned_key(name, report.size, version), report);
            }
            (CacheEntry::Object { .. }, None) => {}
        }
    }
}

/// An open file, with its hash states and its row counter.
pub struct OpenFile<'a> {
    pub source: Box<dyn Input>,
    /// Gets each window as it is loaded.
    pub copy: Option<Sink>,
    pub hashers: Hashers,
    pub analyser: Analyser,
    /// If seek points are wanted: the pages' checksums, and the file's name.
    pub seek: Option<(Pages, PathBuf)>,
    /// The bytes of the decoder budget that this file has reserved.
    pub reserved: u64,
    /// Set if reading has stopped before the last byte.
    pub early_end: Option<FileEnd>,
    cache_entry: Option<CacheEntry<'a>>,
    last_saved: Option<Instant>,
}

impl<'a> OpenFile<'a> {
    pub fn new(
        source: Box<dyn Input>,
        name: &Path,
        options: &ScanOptions,
        cache_entry: Option<CacheEntry<'a>>,
    ) -> OpenFile<'a> {
        let pages = options.spool.as_ref().map(|_| Pages::for_size(source.size()));
        let mut analyser = Analyser::new(name, &options.read, TailAccess::Seekable);
        analyser.mark_spacing = pages.as_ref().map(|pages| pages.page_bytes as u64);
        OpenFile {
            source,
            copy: None,
            hashers: Hashers::new(options.hashes),
            analyser,
            seek: pages.map(|pages| (pages, name.into())),
            reserved: 0,
            early_end: None,
            cache_entry,
            last_saved: None,
        }
    }

    /// Skips to where an earlier scan stopped, if that scan read this version of the file.
    pub fn resume(
        &mut self,
        path: &Path,
        options: &ScanOptions,
        point: &ResumePoint,
    ) -> Option<()> {
        self.cache_entry?.at_start().filter(|(_, key)| *key == point.key)?;
        // A resume point does not hold the seek points before it.
        self.seek.is_none().then_some(())?;
        let hashers = Hashers::restore(point.hashers.clone(), point.offset, options.hashes)?;
        let analyser = Analyser::new(path, &options.read, TailAccess::Seekable);
        self.analyser = analyser.restore(&self.source.first(HEAD_BYTES)?, &point.analyser)?;
        self.hashers = hashers;
        self.source.skip_to(point.offset);
        Some(())
    }

    pub fn has_ended(&self) -> bool {
        self.early_end.is_some() || self.source.remaining() == 0
    }

    /// Loads the next window, once the last is used up. Returns false if it has not come in time.
    pub fn load(&mut self, timeout: Duration) -> bool {
        if self.early_end.is_none() {
            let loaded = self.source.load(timeout).and_then(|has_come| {
                self.copy.as_mut().map_or(Ok(()), |copy| copy(self.source.available()))?;
                Ok(has_come)
            });
            match loaded {
                // Only now is it certain that the last window was read without a fault.
                Ok(true) => _ = self.save_resume_point(),
                Ok(false) => return false,
                Err(error) => self.early_end = Some(FileEnd::Read(Err(error))),
            }
        }
        true
    }

    /// Saves the state in the cache, if the offset is suitable and enough time has passed.
    fn save_resume_point(&mut self) -> Option<()> {
        let (journal, key) = self.cache_entry?.at_start().filter(|_| self.seek.is_none())?;
        let offset = self.source.size() - self.source.remaining();
        if offset > 0
            && offset.is_multiple_of(RESUME_POINT_SPACING)
            && self.last_saved.get_or_insert_with(Instant::now).elapsed() >= Journal::INTERVAL / 2
        {
            self.last_saved = Some(Instant::now());
            let (hashers, analyser) = (self.hashers.save(), self.analyser.save()?);
            journal.record_resume_point(ResumePoint { key, offset, hashers, analyser });
        }
        Some(())
    }

    pub fn finish(self, options: &ScanOptions) -> FileEnd {
        let OpenFile { mut source, hashers, analyser, early_end, cache_entry, seek, .. } = self;
        early_end.unwrap_or_else(|| {
            let (size, (sha256, blake3)) = (source.size(), hashers.finish(&options.engine));
            let summary = analyser.finish(Some(&*source));
            let version = source.version().map(Into::into);
            let summary = source.close().and(summary);
            let outcome = summary.map(|(summary, places)| {
                if let (Some(spool), Some((pages, name)), Some(digest)) =
                    (&options.spool, seek, sha256.or(blake3))
                {
                    spool.add(seek_key(&digest.to_string(), &name), size, pages, places);
                }
                Report { size, sha256, blake3, summary, version }
            });
            if let (Some(entry), Ok(report)) = (cache_entry, &outcome) {
                entry.record(report);
            }
            FileEnd::Read(outcome)
        })
    }
}
