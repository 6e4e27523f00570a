//! Finds the size, stamp and kind of file system of many files in parallel, without reading them.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::error::FileError;
use crate::source::{IoMode, MIN_LARGE_BYTES};
use crate::stamp::{Stamp, require_regular};
use crate::sys;
use crate::task::{Cancel, Task, map_in_parallel};

/// What is known about a regular file before it is opened.
#[derive(Clone, Copy)]
pub struct FileStat {
    /// The index of the file's path in the batch.
    pub index: usize,
    pub stamp: Stamp,
    pub device: u64,
    pub remote: bool,
    pub in_memory: bool,
    /// Whether it takes less space than its size.
    pub sparse: bool,
}

impl FileStat {
    pub(super) fn is_mapped(&self, io: IoMode) -> bool {
        match io {
            // In tmpfs, a hole that is read through a mapping takes memory from then on.
            IoMode::Auto if self.remote || self.in_memory && self.sparse => false,
            IoMode::Auto => self.stamp.size >= MIN_LARGE_BYTES,
            IoMode::Mmap => true,
            IoMode::Direct | IoMode::Read => false,
        }
    }
}

/// Chooses how many requests to have in flight, from the file system of the first path.
pub(super) fn io_depth_for(paths: &[PathBuf], threads: usize, io_depth: Option<usize>) -> usize {
    let remote = || paths.len() > 1 && sys::is_remote(&paths[0]);
    let depth = io_depth.unwrap_or_else(|| sys::default_io_depth(threads, remote()));
    depth.min(sys::open_file_budget())
}

fn regular_metadata(path: &Path) -> Result<Metadata, FileError> {
    require_regular(path.metadata()?)
}

/// Gets up-to-date metadata. NFS answers `stat` from a cache that may be a minute old, but asks the
/// server on `open`.
pub(super) fn fresh_metadata(path: &Path) -> Result<Metadata, FileError> {
    Ok(File::open(path)?.metadata()?)
}

/// Calls `stat` on the paths at these indices. Returns the regular files in order, and the index
/// and error of every other path.
pub fn stat_files(
    paths: &[PathBuf],
    indices: &[usize],
    io_depth: usize,
    cancel: &Cancel,
) -> (Vec<FileStat>, Vec<(usize, FileError)>) {
    let found = map_in_parallel(indices, io_depth, cancel, |index| {
        regular_metadata(&paths[*index]).map(|file| (Stamp::of(&file), file.dev(), file.blocks()))
    });
    let (mut files, mut failed) = (Vec::with_capacity(found.len()), Vec::new());
    let mut devices: HashMap<u64, (bool, bool), foldhash::fast::FixedState> = HashMap::default();
    for (&index, found) in indices.iter().zip(found) {
        match found {
            Ok((stamp, device, blocks)) => {
                let kind = || (sys::is_remote(&paths[index]), sys::is_in_memory(&paths[index]));
                let (remote, in_memory) = *devices.entry(device).or_insert_with(kind);
                let sparse = blocks < stamp.size / 512;
                files.push(FileStat { index, stamp, device, remote, in_memory, sparse });
            }
            Err(error) => failed.push((index, error)),
        }
    }
    (files, failed)
}

/// Starts finding the size of each regular file. With `open`, each must also be readable.
pub fn sizes(
    paths: Vec<PathBuf>,
    open: bool,
    threads: usize,
    io_depth: Option<usize>,
) -> io::Result<Task<Vec<Result<u64, FileError>>>> {
    Task::spawn(move |cancel| {
        map_in_parallel(&paths, io_depth_for(&paths, threads, io_depth), cancel, |path| {
            let size = regular_metadata(path)?.len();
            if open {
                File::open(path)?;
            }
            Ok(size)
        })
    })
}
