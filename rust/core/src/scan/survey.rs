//! Learns every file's size before any is read, so that the largest can start first.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::error::FileError;
use crate::source::require_regular;
use crate::sys;
use crate::task::{Cancel, in_parallel};

const PATHS_A_CLAIM: usize = 16;

#[derive(Clone, Copy)]
pub struct Surveyed {
    /// The place of its path in the batch.
    pub index: usize,
    pub size: u64,
    pub remote: bool,
}

/// The regular files, in input order, and the paths that are something else.
pub fn survey(
    paths: &[PathBuf],
    threads: usize,
    cancel: &Cancel,
) -> (Vec<Surveyed>, Vec<(usize, FileError)>) {
    let next = AtomicUsize::new(0);
    let shares = in_parallel(threads.min(paths.len().div_ceil(PATHS_A_CLAIM)), cancel, || {
        let (mut files, mut failed) = (Vec::new(), Vec::new());
        let mut remote_devices = HashMap::new();
        loop {
            let first = next.fetch_add(PATHS_A_CLAIM, Relaxed);
            if first >= paths.len() || cancel.is_set() {
                return (files, failed);
            }
            for (index, path) in (first..).zip(paths[first..].iter().take(PATHS_A_CLAIM)) {
                match path.metadata().map_err(FileError::from).and_then(require_regular) {
                    Ok(found) => {
                        let remote = remote_devices.entry(found.dev());
                        let remote = *remote.or_insert_with(|| sys::is_remote(path));
                        files.push(Surveyed { index, size: found.len(), remote });
                    }
                    Err(error) => failed.push((index, error)),
                }
            }
        }
    });
    let (files, failed): (Vec<_>, Vec<_>) = shares.into_iter().unzip();
    let mut files = files.concat();
    files.sort_by_key(|file| file.index);
    (files, failed.into_iter().flatten().collect())
}
