//! What the caller passes to a scan: its options, and the counters that report its progress.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use shardflow_sha256::Engine;

use crate::cache::CacheOptions;
use crate::hashing::Hashes;
use crate::options::ReadOptions;
use crate::source::IoMode;

/// How a batch is to be scanned.
#[derive(Clone, Debug)]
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
