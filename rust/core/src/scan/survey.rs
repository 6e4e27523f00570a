//! Learns of files without reading them.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::error::FileError;
use crate::source::require_regular;
use crate::stamp::Stamp;
use crate::sys;
use crate::task::{Cancel, Task, map_in_parallel};

#[derive(Clone, Copy)]
pub struct Surveyed {
    /// The place of its path in the batch.
    pub index: usize,
    pub stamp: Stamp,
    pub device: u64,
    pub remote: bool,
    pub in_memory: bool,
}

/// How many requests to have in flight for these paths, which are judged by the first.
pub(super) fn depth_for(paths: &[PathBuf], threads: usize, io_depth: Option<usize>) -> usize {
    let remote = || paths.len() > 1 && sys::is_remote(&paths[0]);
    let depth = io_depth.unwrap_or_else(|| sys::default_io_depth(threads, remote()));
    depth.min(sys::open_file_budget())
}

fn regular(path: &Path) -> Result<Metadata, FileError> {
    require_regular(path.metadata()?)
}

/// NFS answers `stat` from what it saw up to a minute ago, but asks the server on `open`.
pub(super) fn opened(path: &Path) -> Result<Metadata, FileError> {
    Ok(File::open(path)?.metadata()?)
}

/// Of the paths at these places, the regular files, in order, and those that are something else.
pub fn survey(
    paths: &[PathBuf],
    places: &[usize],
    depth: usize,
    cancel: &Cancel,
) -> (Vec<Surveyed>, Vec<(usize, FileError)>) {
    let found = map_in_parallel(places, depth, cancel, |index| {
        regular(&paths[*index]).map(|file| (Stamp::of(&file), file.dev()))
    });
    let (mut files, mut failed) = (Vec::with_capacity(found.len()), Vec::new());
    let mut devices: HashMap<u64, (bool, bool), foldhash::fast::FixedState> = HashMap::default();
    for (&index, found) in places.iter().zip(found) {
        match found {
            Ok((stamp, device)) => {
                let kind = || (sys::is_remote(&paths[index]), sys::is_in_memory(&paths[index]));
                let (remote, in_memory) = *devices.entry(device).or_insert_with(kind);
                files.push(Surveyed { index, stamp, device, remote, in_memory });
            }
            Err(error) => failed.push((index, error)),
        }
    }
    (files, failed)
}

/// Starts finding each regular file's size. With `open`, it must be readable too.
pub fn sizes(
    paths: Vec<PathBuf>,
    open: bool,
    threads: usize,
    io_depth: Option<usize>,
) -> io::Result<Task<Vec<Result<u64, FileError>>>> {
    Task::spawn(move |cancel| {
        map_in_parallel(&paths, depth_for(&paths, threads, io_depth), cancel, |path| {
            let size = regular(path)?.len();
            if open {
                File::open(path)?;
            }
            Ok(size)
        })
    })
}
