//! Names, lists and evicts the files in the cache folder.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// `shardflow index` skips files with this suffix, in case the cache is inside the data folder.
const SUFFIX: &str = ".shardflow-cache";
/// Marks the name of a file that holds resume points.
const RESUME_POINTS_TAG: &str = ".open";

/// This limit and the next two bound the cache's use of the disk.
const MAX_BYTES: u64 = 1 << 30;
const MAX_FILES: usize = 10_000;
const MAX_UNUSED_TIME: Duration = Duration::from_secs(180 * 24 * 60 * 60);

/// An existing file in the cache folder.
pub struct CacheFile {
    pub path: PathBuf,
    name: String,
    size: u64,
    used: SystemTime,
}

impl CacheFile {
    pub fn belongs_to(&self, job: &str) -> bool {
        self.name.split('.').next().is_some_and(|stem| stem.ends_with(&format!("-{job}")))
    }

    pub fn holds_resume_points(&self) -> bool {
        self.name.contains(RESUME_POINTS_TAG)
    }
}

/// The paths that one scan writes to.
pub struct ScanPaths {
    pub log: PathBuf,
    pub resume_points: PathBuf,
    /// Resume points are written here first, and then renamed into place.
    pub temporary: PathBuf,
}

/// Chooses the paths for a new scan. They begin with the time, so they sort oldest first.
pub fn new_paths(folder: &Path, job: &str) -> ScanPaths {
    let nanos = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    let stem = format!("{nanos:020}-{}-{job}", std::process::id());
    let named = |kind: &str| folder.join(format!("{stem}{kind}{SUFFIX}"));
    ScanPaths {
        log: named(""),
        resume_points: named(RESUME_POINTS_TAG),
        temporary: named(&format!("{RESUME_POINTS_TAG}-draft")),
    }
}

/// Lists the cache's files, oldest first. A file that another user wrote, or could have written, is
/// left out, so it is neither trusted nor removed.
pub fn list(folder: &Path) -> Vec<CacheFile> {
    let user = rustix::process::geteuid().as_raw();
    let ours = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok().filter(|name| name.ends_with(SUFFIX))?;
        let file = entry.metadata().ok()?;
        let private = file.is_file() && file.uid() == user && file.mode() & 0o022 == 0;
        let used = file.modified().ok().filter(|_| private)?;
        Some(CacheFile { path: entry.path(), name, size: file.len(), used })
    };
    let mut logs: Vec<_> =
        fs::read_dir(folder).into_iter().flatten().flatten().filter_map(ours).collect();
    logs.sort_by(|a, b| a.name.cmp(&b.name));
    logs
}

/// Removes the least recently used files until the cache is within its limits.
pub fn trim(folder: &Path) {
    let mut logs = list(folder);
    logs.sort_by_key(|log| std::cmp::Reverse(log.used));
    let mut bytes = 0;
    for (newer, log) in logs.iter().enumerate() {
        bytes += log.size;
        let stale = log.used.elapsed().is_ok_and(|unused| unused > MAX_UNUSED_TIME);
        if stale || newer >= MAX_FILES || newer > 0 && bytes > MAX_BYTES {
            let _ = fs::remove_file(&log.path);
        }
    }
}
