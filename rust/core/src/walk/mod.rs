//! Lists the files under some folders, on several threads, following links.

mod pattern;
mod select;

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, DirEntry, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use crate::error::FileError;
use crate::sys;
use crate::task::{CANCEL_POLL, Cancel, Task, in_parallel, lock, map_in_parallel};
pub use pattern::NameSet;
pub use select::{Bookkeeping, Filters, Root, match_exactly};
use select::{Position, Selector};

/// The most paths by which one link to a folder may be reached from a root. Where folders link to
/// each other, the paths grow with the factorial of their number.
const MAX_PATHS_PER_LINK: u32 = 64;

/// Why an entry that cannot be a shard was skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skip {
    /// A link to a folder that contains it.
    Loop,
    /// A FIFO, socket or device.
    NotRegular,
}

impl Skip {
    /// The reason, in words for a warning.
    pub fn reason(self) -> &'static str {
        match self {
            Skip::Loop => "a link to a folder that contains it",
            Skip::NotRegular => "a FIFO, socket or device",
        }
    }
}

/// The result of a walk. Every selected entry is in one of these lists, in no particular order.
#[derive(Debug, Default)]
pub struct Listing {
    /// Regular files, and links to them.
    pub files: Vec<PathBuf>,
    /// The files and folders that are bookkeeping. Such a folder is not listed.
    pub left_out: Vec<PathBuf>,
    /// Entries that cannot be shards.
    pub skipped: Vec<(PathBuf, Skip)>,
    /// Entries that could not be examined, and so may hide shards.
    pub errors: Vec<(PathBuf, FileError)>,
}

/// Starts listing, with as many requests in flight as a scan with these settings would have.
///
/// The whole walk fails, with the path concerned, if a link is reached by too many paths or if
/// memory or descriptors run out.
pub fn walk(
    roots: Vec<Root>,
    threads: usize,
    io_depth: Option<usize>,
) -> io::Result<Task<Result<Listing, (PathBuf, FileError)>>> {
    Task::spawn(move |cancel| {
        let remote = roots.first().is_some_and(|root| sys::is_remote(openable(&root.folder)));
        let depth = io_depth.unwrap_or(sys::default_io_depth(threads, remote));
        let folders: Vec<_> = roots.into_iter().filter_map(Folder::root).collect();
        let roots: Vec<_> = folders.iter().map(|folder| folder.shared.clone()).collect();
        let stat_threads = if remote { depth } else { 1 };
        let queue = Queue {
            state: Mutex::new((folders, 0)),
            changed: Condvar::new(),
            stat_threads,
            cancel,
        };
        let mut all = Listing::default();
        for part in in_parallel(depth.min(sys::open_file_budget()), cancel, || queue.work()) {
            all.files.extend(part.files);
            all.left_out.extend(part.left_out);
            all.skipped.extend(part.skipped);
            all.errors.extend(part.errors);
        }
        if let Some(shared) = roots.iter().find(|shared| shared.has_too_many_paths.load(Relaxed)) {
            return Err((openable(&shared.root).to_owned(), FileError::TooManyLinkPaths));
        }
        all.errors.iter().find(|(_, error)| error.is_shortage()).cloned().map_or(Ok(all), Err)
    })
}

/// A device and an inode.
type Identity = (u64, u64);

/// The state that all folders under one root share.
struct RootState {
    root: PathBuf,
    selector: Selector,
    is_bookkeeping: Box<dyn Fn(&str) -> bool + Send + Sync>,
    /// How often each link to a folder has been reached, by the folder that holds it and its name.
    links: Mutex<HashMap<(Identity, OsString), u32>>,
    has_too_many_paths: AtomicBool,
}

impl RootState {
    /// Counts one visit to a link. The final counts do not depend on the order of the walk, so
    /// neither does whether the limit is exceeded.
    fn count_link(&self, folder: &Metadata, name: OsString) {
        let mut links = lock(&self.links);
        let count = links.entry(((folder.dev(), folder.ino()), name)).or_default();
        *count += 1;
        self.has_too_many_paths.fetch_or(*count > MAX_PATHS_PER_LINK, Relaxed);
    }
}

/// A linked list of a folder and the folders that led to it, for detecting loops.
struct Ancestry {
    identity: Identity,
    above: Option<Arc<Ancestry>>,
}

impl Ancestry {
    fn extend(above: Option<Arc<Ancestry>>, folder: &Metadata) -> Option<Arc<Ancestry>> {
        Some(Arc::new(Ancestry { identity: (folder.dev(), folder.ino()), above }))
    }

    fn contains(&self, folder: &Metadata) -> bool {
        std::iter::successors(Some(self), |ancestry| ancestry.above.as_deref())
            .any(|ancestry| ancestry.identity == (folder.dev(), folder.ino()))
    }
}

/// A folder that is waiting to be listed.
struct Folder {
    path: PathBuf,
    above: Option<Arc<Ancestry>>,
    shared: Arc<RootState>,
    position: Position,
}

fn openable(path: &Path) -> &Path {
    if path.as_os_str().is_empty() { Path::new(".") } else { path }
}

impl Folder {
    /// Returns None if the filters exclude everything under the root.
    fn root(root: Root) -> Option<Folder> {
        // A link to a folder above the root is a loop too, and must not pull in its other children.
        let real = fs::canonicalize(openable(&root.folder)).unwrap_or_default();
        let parents = real.ancestors().skip(1).filter_map(|parent| parent.metadata().ok());
        let above = parents.fold(None, |ancestry, parent| Ancestry::extend(ancestry, &parent));
        let (selector, position) = Selector::new(&root)?;
        let (links, has_too_many_paths) = Default::default();
        let is_bookkeeping = Box::new(root.bookkeeping.matcher());
        let shared = Arc::new(RootState {
            root: root.folder.clone(),
            selector,
            is_bookkeeping,
            links,
            has_too_many_paths,
        });
        Some(Folder { path: root.folder, above, shared, position })
    }

    /// Adds this folder's entries to `listing`, and returns its subfolders.
    fn list(&self, listing: &mut Listing, queue: &Queue) -> io::Result<Vec<Folder>> {
        if self.shared.has_too_many_paths.load(Relaxed) {
            return Ok(Vec::new());
        }
        let metadata = openable(&self.path).metadata()?;
        if self.above.as_ref().is_some_and(|ancestry| ancestry.contains(&metadata)) {
            listing.skipped.push((self.path.clone(), Skip::Loop));
            return Ok(Vec::new());
        }
        let ancestry = Ancestry::extend(self.above.clone(), &metadata);
        let mut wanted = Vec::new();
        for entry in fs::read_dir(openable(&self.path))?.take_while(|_| !queue.cancel.is_set()) {
            let entry = entry?;
            let name = entry.file_name();
            let text = name.to_string_lossy();
            let Some(position) = self.shared.selector.enter(&self.position, &text) else {
                continue;
            };
            if (self.shared.is_bookkeeping)(&text) {
                listing.left_out.push(join_path(&self.path, &name));
            } else {
                wanted.push((entry, join_path(&self.path, &name), position));
            }
        }
        // Each link takes a request of its own, and a Hugging Face snapshot is all links.
        let stat_threads = queue.stat_threads.min(wanted.len() / 8).max(1);
        let kinds = map_in_parallel(&wanted, stat_threads, queue.cancel, |(entry, ..)| {
            followed_type(entry)
        });
        let mut subfolders = Vec::new();
        for ((entry, path, position), kind) in wanted.into_iter().zip(kinds) {
            match kind {
                Ok(kind) if kind.is_dir() => {
                    if entry.file_type().is_ok_and(|own| own.is_symlink()) {
                        self.shared.count_link(&metadata, entry.file_name());
                    }
                    let (above, shared) = (ancestry.clone(), self.shared.clone());
                    subfolders.push(Folder { path, above, shared, position });
                }
                Ok(_) | Err(FileError::DanglingLink) if !position.is_selected() => {}
                Ok(kind) if kind.is_file() => listing.files.push(path),
                Ok(_) => listing.skipped.push((path, Skip::NotRegular)),
                Err(error) if error.errno() == libc::ELOOP && !position.is_selected() => {}
                Err(error) => listing.errors.push((path, error)),
            }
        }
        Ok(subfolders)
    }
}

/// Unlike `Path::join`, this allocates once.
fn join_path(folder: &Path, name: &OsStr) -> PathBuf {
    let mut path = PathBuf::with_capacity(folder.as_os_str().len() + 1 + name.len());
    path.extend([folder, Path::new(name)]);
    path
}

/// The type of an entry, or of its target if it is a link.
fn followed_type(entry: &DirEntry) -> Result<fs::FileType, FileError> {
    let kind = entry.file_type()?;
    if !kind.is_symlink() {
        return Ok(kind);
    }
    match entry.path().metadata() {
        Ok(target) => Ok(target.file_type()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(FileError::DanglingLink),
        Err(error) => Err(error.into()),
    }
}

/// The folders that remain to be listed, shared by all threads.
struct Queue<'a> {
    /// The folders waiting, and how many are being listed.
    state: Mutex<(Vec<Folder>, usize)>,
    changed: Condvar,
    /// The threads that may examine one folder's entries together.
    stat_threads: usize,
    cancel: &'a Cancel,
}

impl Queue<'_> {
    fn work(&self) -> Listing {
        let mut listing = Listing::default();
        while let Some(folder) = self.take() {
            let subfolders = folder.list(&mut listing, self).unwrap_or_else(|error| {
                listing.errors.push((openable(&folder.path).to_owned(), error.into()));
                Vec::new()
            });
            let (waiting, active) = &mut *lock(&self.state);
            *active -= 1;
            if subfolders.len() > 1 || *active == 0 {
                self.changed.notify_all();
            }
            waiting.extend(subfolders);
        }
        listing
    }

    fn take(&self) -> Option<Folder> {
        let mut state = lock(&self.state);
        while !self.cancel.is_set() {
            let (waiting, active) = &mut *state;
            if let Some(folder) = waiting.pop() {
                *active += 1;
                return Some(folder);
            }
            if *active == 0 {
                break;
            }
            let woken = self.changed.wait_timeout(state, CANCEL_POLL);
            state = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        None
    }
}
