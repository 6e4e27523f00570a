//! The state of one file while it is being scanned, including its entries in the cache.

use std::path::Path;
use std::time::{Instant, SystemTime};

use super::{Outcome, ScanOptions};
use crate::cache::{Bookmark, Cache, Journal, Key};
use crate::content::{Content, Ends, HEAD};
use crate::error::FileError;
use crate::hashing::Hashers;
use crate::scanner::Report;
use crate::source::{Access, Source};

/// Resume points are saved only at multiples of this offset. It is a multiple of every window size
/// that a scan starts with, and of BLAKE3's subtree size.
const BOOKMARK_SPACING: u64 = 2 << 20;

/// How the reading of a file ended in one pass.
pub enum End {
    Read(Outcome),
    /// The file is left for a later pass, in which its decoder may need this many bytes.
    Deferred(u64),
}

/// An open file, with its hash states and its row counter.
pub struct Reading<'a> {
    pub source: Source,
    pub hashers: Hashers,
    pub content: Content,
    /// The bytes of the decoder budget that this file has reserved.
    pub charged: u64,
    /// Set if reading has stopped before the last byte.
    pub cut: Option<End>,
    /// Where to record the result. None if there is no cache, or if the file could change without
    /// its stamp changing.
    remembered: Option<(&'a Journal, Key)>,
    bookmarked: Option<Instant>,
}

impl<'a> Reading<'a> {
    pub fn open(
        path: &Path,
        access: Access,
        options: &ScanOptions,
        cache: Option<&'a Cache>,
        remote: bool,
    ) -> Result<Reading<'a>, FileError> {
        let source = Source::open(path, access)?;
        let cache = cache.filter(|_| {
            source.stamp().is_settled(SystemTime::now(), remote) && source.expose_mapped_writes()
        });
        Ok(Reading {
            remembered: cache.map(|cache| (&cache.journal, cache.key(path, source.stamp()))),
            source,
            hashers: Hashers::new(options.hashes),
            content: Content::new(path, options.read, Ends::Seekable),
            charged: 0,
            cut: None,
            bookmarked: None,
        })
    }

    /// Skips to where an earlier scan stopped, if that scan read this version of the file.
    pub fn resume(&mut self, path: &Path, options: &ScanOptions, mark: &Bookmark) -> Option<()> {
        self.remembered.filter(|(_, key)| *key == mark.key)?;
        let hashers = Hashers::restore(mark.hashers.clone(), mark.offset, options.hashes)?;
        let content = Content::new(path, options.read, Ends::Seekable);
        self.content = content.restore(&self.source.first::<HEAD>()?, &mark.content)?;
        self.hashers = hashers;
        self.source.skip_to(mark.offset);
        Some(())
    }

    pub fn is_over(&self) -> bool {
        self.cut.is_some() || self.source.remaining() == 0
    }

    /// Loads the next window of the file.
    pub fn load(&mut self) {
        match self.source.load() {
            // Only now is it certain that the last window was read without a fault.
            Ok(()) => _ = self.bookmark(),
            Err(error) => self.cut = Some(End::Read(Err(error))),
        }
    }

    /// Saves the state in the cache, if the offset is suitable and enough time has passed.
    fn bookmark(&mut self) -> Option<()> {
        let (journal, key) = self.remembered?;
        let offset = self.source.size() - self.source.remaining();
        if offset > 0
            && offset.is_multiple_of(BOOKMARK_SPACING)
            && self.bookmarked.get_or_insert_with(Instant::now).elapsed() >= Journal::INTERVAL / 2
        {
            self.bookmarked = Some(Instant::now());
            let (hashers, content) = (self.hashers.save(), self.content.save()?);
            journal.bookmark(Bookmark { key, offset, hashers, content });
        }
        Some(())
    }

    pub fn finish(self, options: &ScanOptions) -> End {
        let Reading { source, hashers, content, cut, remembered, .. } = self;
        cut.unwrap_or_else(|| {
            let (size, (sha256, blake3)) = (source.size(), hashers.finish(&options.engine));
            let summary = content.finish(Some(&source));
            let summary = source.close().and(summary);
            let outcome = summary.map(|summary| Report { size, sha256, blake3, summary });
            if let (Some((journal, key)), Ok(report)) = (remembered, &outcome) {
                journal.record(key, report);
            }
            End::Read(outcome)
        })
    }
}
