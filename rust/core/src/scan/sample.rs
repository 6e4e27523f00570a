//! Looks at a few of a batch's files, to learn whether the page cache is likely to hold the rest.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use super::stat::FileStat;
use crate::source::MIN_LARGE_BYTES;
use crate::sys;

/// Each cold file in the sample costs a disk a seek.
const SAMPLE_FILES: usize = 9;

/// Which kinds of file seem not to be cached. A wrong guess costs only speed.
#[derive(Clone, Copy, Default)]
pub struct Coldness {
    /// Whether most files are small, and not cached.
    pub small: bool,
    /// Whether some large ones are not cached.
    pub large: bool,
}

pub fn coldness(paths: &[PathBuf], files: &[FileStat]) -> Coldness {
    let is_cold = |file: &&FileStat| {
        let opened =
            File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&paths[file.index]);
        !file.remote && opened.is_ok_and(|opened| sys::is_cold(&opened, 0..file.stamp.size))
    };
    let is_large = |file: &&FileStat| file.stamp.size >= MIN_LARGE_BYTES;
    let large: Vec<&FileStat> = files.iter().filter(is_large).collect();
    let small = spread(files.len()).map(|index| &files[index]).filter(|file| !is_large(file));
    Coldness {
        // With few files, looking would cost as much as it could save.
        small: files.len() > 100 * SAMPLE_FILES && 2 * small.filter(is_cold).count() > SAMPLE_FILES,
        large: large.len() > 1 && spread(large.len()).map(|index| &large[index]).any(is_cold),
    }
}

/// Some indices below `count`, evenly apart.
fn spread(count: usize) -> impl Iterator<Item = usize> {
    (0..count).step_by(count.div_ceil(SAMPLE_FILES).max(1))
}
