//! What passes between a scan and its caller: the options, the progress and the results.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use shardflow_sha256::Engine;

use crate::cache::{Cache, CacheOptions, Key};
use crate::error::FileError;
use crate::hashing::Hashes;
use crate::options::ReadOptions;
use crate::scanner::Report;
use crate::seek::Spool;
use crate::source::IoMode;
use crate::task::Cancel;

/// The report on one file, or why it could not be read.
pub type Outcome = Result<Report, FileError>;

/// Takes a file's bytes, in order.
pub type Sink = Box<dyn FnMut(&[u8]) -> Result<(), FileError> + Send>;

/// Follows a scan file by file, on the scan's threads. An index is a place in the scan's inputs.
pub trait Observer: Send + Sync {
    /// Returns where to copy a file that is about to be read. It is asked again if the file is
    /// begun again. The copy has the bytes that are hashed only if the file is not mapped.
    fn copy_of(&self, index: usize) -> Result<Option<Sink>, FileError>;

    /// Tells of a file that was opened, or failed to open, once its copy is complete.
    fn ended(&self, index: usize, outcome: &Outcome);
}

/// How a batch is to be scanned.
#[derive(Clone)]
pub struct ScanOptions {
    /// The digests to compute.
    pub hashes: Hashes,
    /// The SHA-256 kernels to use.
    pub engine: Engine,
    /// What to find out about each file besides its digest.
    pub read: ReadOptions,
    /// Whether files are mapped or read.
    pub io: IoMode,
    /// The most threads that hash or decode at once.
    pub threads: usize,
    /// The most threads that wait on storage at once. With None, it depends on the file system.
    pub io_depth: Option<usize>,
    /// The cache to use, if any.
    pub cache: Option<CacheOptions>,
    /// Whether a walk has just found the paths to be regular files, so that they may be opened
    /// without a `stat` first.
    pub listed: bool,
    /// The device and inode of a file to leave unread, whatever its name.
    pub excluded: Option<(u64, u64)>,
    /// Who is to hear of each file.
    pub observer: Option<Arc<dyn Observer>>,
    /// Where to put the seek points of each file that is read.
    pub spool: Option<Arc<Spool>>,
}

/// The results of a scan.
pub struct Scanned {
    /// One outcome for each input, in the same order.
    pub outcomes: Vec<Outcome>,
    /// How many of them came from the cache.
    pub reused: usize,
    /// Why the cache could not be written.
    pub cache_error: Option<io::Error>,
}

impl Scanned {
    /// Ends a scan that used the cache. `reused` has the key and the index of each cached result.
    pub(super) fn closing(
        cache: Cache,
        outcomes: Vec<Outcome>,
        reused: &[(Key, usize)],
        cancel: &Cancel,
    ) -> Scanned {
        let report = |&(key, index): &(Key, usize)| {
            (key, outcomes[index].as_ref().expect("a reused report"))
        };
        let finished = !cancel.is_set();
        let cache_error = finished.then(|| cache.close(reused.iter().map(report)).err()).flatten();
        Scanned { outcomes, reused: reused.len(), cache_error }
    }
}

/// How far a scan has come, in bytes.
#[derive(Debug, Default)]
pub struct Progress {
    pub(super) done: AtomicU64,
    pub(super) total: AtomicU64,
}

impl Progress {
    /// Bytes done and bytes in all. Both are zero until the files' sizes are known.
    pub fn get(&self) -> (u64, u64) {
        let total = self.total.load(Relaxed);
        (self.done.load(Relaxed).min(total), total)
    }
}
