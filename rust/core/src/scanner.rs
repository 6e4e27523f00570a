//! Scans a single stream or file on the calling thread, without the scheduler or the cache.

use std::path::Path;
use std::sync::Arc;

use shardflow_sha256::{Digest, Engine};

use crate::content::{Analyser, Summary, TailAccess};
use crate::error::{Failure, FileError, try_copy};
use crate::formats::{self, ParquetFooter, Tail};
use crate::hashing::{Hashers, Hashes};
use crate::options::ReadOptions;
use crate::problem::Problem;
use crate::source::{Access, Cold, Input, MIN_LARGE_BYTES, ReadPool, Source};
use crate::stamp::require_regular;
use crate::sys;
use crate::task::{CANCEL_POLL, Cancel};

/// The result of reading one shard.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    /// The number of bytes read.
    pub size: u64,
    /// The SHA-256 digest, if it was requested.
    pub sha256: Option<Digest>,
    /// The BLAKE3 digest, if it was requested.
    pub blake3: Option<Digest>,
    /// The format, the row count and any problem.
    pub summary: Summary,
    /// The strong version of the object that was read. A file has none.
    pub version: Option<Box<str>>,
}

/// Scans bytes that the caller supplies, with the same result as for a file of that name.
pub struct Scanner {
    engine: Engine,
    size: u64,
    hashers: Hashers,
    analyser: Analyser,
}

impl Scanner {
    /// Starts a stream. Only the suffixes of `name` are used.
    pub fn new(name: &Path, hashes: Hashes, engine: Engine, options: &ReadOptions) -> Scanner {
        let analyser = Analyser::new(name, options, TailAccess::Streamed);
        Scanner { engine, size: 0, hashers: Hashers::new(hashes), analyser }
    }

    /// For a caller that wants no digest, and ends with [`Scanner::finish_with`].
    pub fn counting_only(name: &Path, engine: Engine, options: &ReadOptions) -> Self {
        let analyser = Analyser::new(name, options, TailAccess::Seekable);
        Scanner { engine, size: 0, hashers: Hashers { sha256: None, blake3: None }, analyser }
    }

    /// Takes the next bytes, in pieces of any size.
    pub fn update(&mut self, bytes: &[u8]) {
        self.size += bytes.len() as u64;
        for piece in bytes.chunks(PIECE_BYTES) {
            self.engine.update(self.hashers.sha256.as_mut().map(|stream| (stream, piece)));
            if let Some(tree) = &mut self.hashers.blake3 {
                tree.update(piece);
            }
            self.analyser.update(piece, &mut |_| true);
        }
    }

    /// Ends the stream.
    pub fn finish(self) -> Result<Report, FileError> {
        self.report(None)
    }

    /// Ends a stream whose last bytes can be read through `tail`. A format that is counted from its
    /// footer does not need the middle of the stream to have been supplied.
    pub fn finish_with(mut self, tail: &dyn Tail) -> Result<Report, FileError> {
        self.size = tail.size();
        self.report(Some(tail))
    }

    fn report(self, tail: Option<&dyn Tail>) -> Result<Report, FileError> {
        let (summary, _) = self.analyser.finish(tail)?;
        let (sha256, blake3) = self.hashers.finish(&self.engine);
        Ok(Report { size: self.size, sha256, blake3, summary, version: None })
    }
}

/// Small enough to stay in the CPU's cache between being hashed and being counted.
const PIECE_BYTES: usize = 128 << 10;

fn open(path: &Path, cold: Cold) -> Result<Source, FileError> {
    require_regular(path.metadata()?)?;
    Source::open(path, Access { guard: None, window: PIECE_BYTES, cold })
}

/// The number of LF bytes in a file.
pub fn count_newlines(path: &Path, cancel: &Cancel) -> Result<u64, FileError> {
    let bypasses = path.metadata()?.len() >= MIN_LARGE_BYTES && !sys::is_remote(path);
    let cold = if bypasses { Cold::Bypass(Arc::new(ReadPool::new(2))) } else { Cold::Cache };
    let mut source = open(path, cold)?;
    let mut count = 0;
    loop {
        source.load(CANCEL_POLL)?;
        let bytes = source.available();
        count += memchr::memchr_iter(b'\n', bytes).count() as u64;
        source.consume(bytes.len());
        if source.remaining() == 0 {
            return source.close().map(|()| count);
        }
        if cancel.is_set() {
            return Err(FileError::from_errno(libc::ECANCELED));
        }
    }
}

/// Checks that a file of this size, with these last bytes, has a valid Parquet footer that is
/// within our limits.
pub fn check_parquet(end: &[u8], size: u64) -> Result<(), Failure> {
    struct End<'a>(&'a [u8], u64);

    impl Tail for End<'_> {
        fn size(&self) -> u64 {
            self.1
        }

        fn last(&self, count: usize) -> Result<Vec<u8>, Failure> {
            let start = self.0.len().checked_sub(count);
            let start = start.ok_or_else(|| Problem::truncated("the Parquet footer is missing"))?;
            Ok(try_copy(&self.0[start..])?)
        }
    }

    formats::parquet_footer(&End(end, size)).map(drop)
}

/// Reads only the footer of a Parquet file.
pub fn parquet_footer(path: &Path) -> Result<ParquetFooter, Failure> {
    let mut source = open(path, Cold::Cache)?;
    let footer = formats::parquet_footer(&source);
    source.close()?;
    footer
}
