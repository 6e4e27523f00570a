//! The state of one file while it is being scanned, including its entries in the cache.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use super::options::ScanOptions;
use crate::cache::{Cache, Journal, Key, ResumePoint};
use crate::content::{Analyser, HEAD_BYTES, TailAccess};
use crate::error::FileError;
use crate::hashing::Hashers;
use crate::scanner::Report;
use crate::source::{Access, Source};

/// Resume points are saved only at multiples of this offset. It is a multiple of every window size
/// that a scan starts with, and of BLAKE3's subtree size.
const RESUME_POINT_SPACING: u64 = 2 << 20;

/// The report on one file, or why it could not be read.
pub type Outcome = Result<Report, FileError>;

/// Resume points, by the index of their file's path.
pub type ResumePoints = HashMap<usize, ResumePoint>;

/// How the reading of a file ended in one pass.
#[allow(clippy::large_enum_variant, reason = "nearly every file ends as the large one")]
pub enum FileEnd {
    Read(Outcome),
    /// The file is left for a later pass, in which its decoder may need this many bytes.
    Deferred(u64),
}

/// An open file, with its hash states and its row counter.
pub struct OpenFile<'a> {
    pub source: Source,
    pub hashers: Hashers,
    pub analyser: Analyser,
    /// The bytes of the decoder budget that this file has reserved.
    pub reserved: u64,
    /// Set if reading has stopped before the last byte.
    pub early_end: Option<FileEnd>,
    /// Where to record the result. None if there is no cache, or if the file could change without
    /// its stamp changing.
    cache_entry: Option<(&'a Journal, Key)>,
    last_saved: Option<Instant>,
}

impl<'a> OpenFile<'a> {
    pub fn open(
        path: &Path,
        access: Access,
        options: &ScanOptions,
        cache: Option<&'a Cache>,
        remote: bool,
    ) -> Result<OpenFile<'a>, FileError> {
        let source = Source::open(path, access)?;
        let cache = cache.filter(|_| {
            source.stamp().is_settled(SystemTime::now(), remote) && source.expose_mapped_writes()
        });
        Ok(OpenFile {
            cache_entry: cache.map(|cache| (&cache.journal, cache.key(path, source.stamp()))),
            source,
            hashers: Hashers::new(options.hashes),
            analyser: Analyser::new(path, &options.read, TailAccess::Seekable),
            reserved: 0,
            early_end: None,
            last_saved: None,
        })
    }

    /// Skips to where an earlier scan stopped, if that scan read this version of the file.
    pub fn resume(
        &mut self,
        path: &Path,
        options: &ScanOptions,
        point: &ResumePoint,
    ) -> Option<()> {
        self.cache_entry.filter(|(_, key)| *key == point.key)?;
        let hashers = Hashers::restore(point.hashers.clone(), point.offset, options.hashes)?;
        let analyser = Analyser::new(path, &options.read, TailAccess::Seekable);
        self.analyser = analyser.restore(&self.source.first::<HEAD_BYTES>()?, &point.analyser)?;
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
            match self.source.load(timeout) {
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
        let (journal, key) = self.cache_entry?;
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
        let OpenFile { source, hashers, analyser, early_end, cache_entry, .. } = self;
        early_end.unwrap_or_else(|| {
            let (size, (sha256, blake3)) = (source.size(), hashers.finish(&options.engine));
            let summary = analyser.finish(Some(&source));
            let summary = source.close().and(summary);
            let outcome = summary.map(|summary| Report { size, sha256, blake3, summary });
            if let (Some((journal, key)), Ok(report)) = (cache_entry, &outcome) {
                journal.record(key, report);
            }
            FileEnd::Read(outcome)
        })
    }
}
