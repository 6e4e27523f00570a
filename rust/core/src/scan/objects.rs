//! Scans objects in a store, with the workers, the lanes and the cache that files have.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::open_file::{CacheEntry, FileEnd, OpenFile, ResumePoints};
use super::options::{Outcome, Progress, ScanOptions, Scanned};
use super::worker::{DECODER_BUDGET, Pass, Supply};
use crate::cache::{Cache, Key};
use crate::error::FileError;
use crate::remote::{DownloadPool, ObjectInfo, ObjectSource, RANGE_BYTES, Store};
use crate::sys;
use crate::task::{Cancel, Signal, Task};

/// The requests in flight by default. A distant store needs many, to hide its latency.
const IO_DEPTH: usize = 64;
/// Objects of up to this size on average are all latency and need little memory, so twice as many
/// are requested at once.
const SMALL_BYTES: u64 = 256 << 10;
/// The most ranges of one object that are fetched at once.
const MAX_RANGES: u64 = 16;
/// How often an object is begun again because it was replaced.
const MAX_RESTARTS: usize = 3;

/// An object to scan.
#[derive(Clone, Debug)]
pub struct Object {
    /// What a listing has said of it.
    pub info: ObjectInfo,
    /// Its name in the cache, which holds no secret. The suffixes tell its format.
    pub name: PathBuf,
    /// Stands in for the size, if that is not known.
    pub estimate: u64,
    /// Whether reading a range costs no more than the bytes in it.
    pub has_ranges: bool,
}

impl Object {
    fn size(&self) -> u64 {
        self.info.size.unwrap_or(self.estimate)
    }

    fn key(&self, cache: &Cache) -> Option<Key> {
        Some(cache.versioned_key(&self.name, self.info.size?, self.info.strong_version()?))
    }
}

/// Starts scanning the objects in the background.
pub fn scan_objects(
    store: Arc<dyn Store>,
    objects: Vec<Object>,
    options: ScanOptions,
    progress: Arc<Progress>,
) -> io::Result<Task<Scanned>> {
    Task::spawn(move |cancel| {
        let outcomes =
            objects.iter().map(|_| Err(FileError::from_errno(libc::ECANCELED))).collect();
        ObjectScan { store, objects, options: &options, progress: &progress, cancel, outcomes }
            .run()
    })
}

/// The state of one call to `scan_objects`.
struct ObjectScan<'a> {
    store: Arc<dyn Store>,
    objects: Vec<Object>,
    options: &'a ScanOptions,
    progress: &'a Progress,
    cancel: &'a Cancel,
    outcomes: Vec<Outcome>,
}

impl ObjectScan<'_> {
    fn run(mut self) -> Scanned {
        let mut unread = Vec::from_iter(0..self.objects.len());
        let Some(cache_options) = &self.options.cache else {
            self.read(unread, None, &ResumePoints::new());
            return Scanned { outcomes: self.outcomes, reused: 0, cache_error: None };
        };
        let mut cache = Cache::open(cache_options, &self.options.read);
        let (mut reused, mut resume_points) = (Vec::new(), ResumePoints::new());
        if cache_options.reuse {
            let keys = self.objects.iter().map(|object| object.key(&cache).unwrap_or_default());
            let keys: Vec<Key> = keys.collect();
            let mut hits = cache.look_up(&keys, self.options.hashes, self.cancel);
            unread.retain(|&index| {
                let Some(mut report) = hits.reports[index].take() else { return true };
                report.version = self.objects[index].info.version.as_deref().map(Into::into);
                self.outcomes[index] = Ok(report);
                reused.push((keys[index], index));
                false
            });
            resume_points = hits.resume_points;
        }
        cache.trim();
        cache.journal.flush_during(|| self.read(unread, Some(&cache), &resume_points));
        Scanned::closing(cache, self.outcomes, &reused, self.cancel)
    }

    fn read(&mut self, mut unread: Vec<usize>, cache: Option<&Cache>, points: &ResumePoints) {
        let ObjectScan { options, progress, cancel, .. } = *self;
        let left = |&index: &usize| {
            let done = points.get(&index).map_or(0, |point| point.offset);
            self.objects[index].size().saturating_sub(done)
        };
        let total = unread.iter().map(left).fold(0, u64::saturating_add);
        progress.total.store(total, Relaxed);

        let are_small = total <= SMALL_BYTES * unread.len() as u64;
        let usual_depth = if are_small { 2 * IO_DEPTH } else { IO_DEPTH };
        // Each download has a socket, and two objects are open for it, whose copies are open twice.
        let io_depth =
            options.io_depth.unwrap_or(usual_depth).min(sys::open_file_budget() / 5).max(1);
        let pool = Arc::new(DownloadPool::new(io_depth));
        let (mut open_limit, mut budget) = (2 * io_depth, DECODER_BUDGET);
        let mut restarts = vec![0; self.objects.len()];
        while !unread.is_empty() && !cancel.is_set() {
            let sizes = unread.iter().map(|&index| self.objects[index].size());
            let downloads = Downloads {
                scan: self,
                indices: &unread,
                pool: &pool,
                io_depth,
                unfinished_bytes: AtomicU64::new(sizes.fold(0, u64::saturating_add)),
                cache,
                resume_points: points,
            };
            let inputs =
                unread.iter().map(|&at| (&*self.objects[at].name, self.objects[at].size()));
            let workers = options.threads;
            let pass = Pass::new(options, progress, cancel, inputs, workers, workers);
            let ended = pass.run(&downloads, open_limit, budget);

            let (indices, mut largest_decoder) = (std::mem::take(&mut unread), None);
            for (index, end) in ended.into_iter().map(|(at, end)| (indices[at], end)) {
                match end {
                    FileEnd::Read(Err(FileError::Replaced)) if restarts[index] < MAX_RESTARTS => {
                        restarts[index] += 1;
                        let object = &mut self.objects[index];
                        object.estimate = object.size();
                        (object.info.size, object.info.version) = (None, None);
                        unread.push(index);
                    }
                    FileEnd::Read(outcome) => self.outcomes[index] = outcome,
                    FileEnd::Deferred(memory) => {
                        largest_decoder = largest_decoder.max(Some(memory));
                        unread.push(index);
                    }
                }
            }
            // Objects whose decoders would not fit in memory together are read a few at a time.
            if let Some(memory) = largest_decoder {
                (open_limit, budget) =
                    (open_limit.min((DECODER_BUDGET / memory) as usize), u64::MAX);
            }
        }
        progress.done.store(total, Relaxed);
    }
}

/// The objects of one pass.
struct Downloads<'a> {
    scan: &'a ObjectScan<'a>,
    indices: &'a [usize],
    pool: &'a Arc<DownloadPool>,
    io_depth: usize,
    unfinished_bytes: AtomicU64,
    cache: Option<&'a Cache>,
    resume_points: &'a ResumePoints,
}

impl Downloads<'_> {
    /// An object's share of half the requests is its share of the bytes that are left.
    fn ranges_for(&self, object: &Object) -> Option<usize> {
        let can_split = object.has_ranges && object.info.strong_version().is_some();
        let size = object.info.size.filter(|_| can_split)?;
        let left = self.unfinished_bytes.load(Relaxed).max(1);
        let share = (size as f64 / left as f64 * self.io_depth as f64 / 2.0).ceil() as u64;
        Some(share.min(size / RANGE_BYTES).clamp(1, MAX_RANGES) as usize)
    }
}

impl<'a> Supply<'a> for Downloads<'a> {
    fn index_in_scan(&self, index: usize) -> usize {
        self.indices[index]
    }

    fn open(&self, index: usize, _decodes: bool) -> Result<OpenFile<'a>, Box<FileEnd>> {
        let (index, ObjectScan { store, objects, options, .. }) = (self.indices[index], self.scan);
        let (object, pool) = (&objects[index], self.pool.clone());
        let (info, ranges) = (object.info.clone(), self.ranges_for(object));
        let source = ObjectSource::new(store.clone(), pool, info, object.estimate, ranges);
        let entry = self.cache.map(|cache| CacheEntry::Object {
            cache,
            name: &object.name,
            listed: object.key(cache),
        });
        let mut file = OpenFile::new(Box::new(source), &object.name, options, entry);
        if let Some(point) = self.resume_points.get(&index) {
            file.resume(&object.name, options, point);
        }
        Ok(file)
    }

    fn max_new_files(&self, opening: usize) -> usize {
        self.pool.free_threads().saturating_sub(opening)
    }

    fn keeps_storage_busy(&self, _size: u64) -> bool {
        true
    }

    fn arrivals(&self) -> Option<&Signal> {
        Some(self.pool.arrivals())
    }

    fn ended(&self, index: usize) {
        let size = self.scan.objects[self.indices[index]].size();
        self.unfinished_bytes.fetch_sub(size, Relaxed);
    }
}
