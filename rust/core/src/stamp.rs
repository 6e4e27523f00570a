//! A file's stamp: the metadata that identifies one version of it.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use crate::error::FileError;

/// Fails for anything but a regular file. Call it before `Source::open`, because opening a device
/// can have side effects.
pub fn require_regular(metadata: Metadata) -> Result<Metadata, FileError> {
    match metadata.file_type() {
        kind if kind.is_file() => Ok(metadata),
        kind if kind.is_dir() => Err(FileError::from_errno(libc::EISDIR)),
        _ => Err(FileError::NotRegular),
    }
}

/// The size, inode and times of a file. The change time detects a writer that restores the
/// modification time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub size: u64,
    pub inode: u64,
    /// In seconds and nanoseconds.
    pub modified: [i64; 2],
    pub changed: [i64; 2],
}

/// Linux stamps files from a clock that ticks at least every 10 ms. This allows three ticks.
const LOCAL_TICK: Duration = Duration::from_millis(30);
/// FAT has a resolution of two seconds, and a file server's clock may also lag a little.
const COARSE_TICK: Duration = Duration::from_secs(3);

impl Stamp {
    pub fn of(file: &Metadata) -> Stamp {
        Stamp {
            size: file.len(),
            inode: file.ino(),
            modified: [file.mtime(), file.mtime_nsec()],
            changed: [file.ctime(), file.ctime_nsec()],
        }
    }

    /// Whether the stamp is old enough that any write from `moment` on is sure to change it.
    pub fn is_settled(&self, moment: SystemTime, remote: bool) -> bool {
        let coarse = remote || self.changed[1] == 0;
        let tick = if coarse { COARSE_TICK } else { LOCAL_TICK };
        moment.duration_since(SystemTime::UNIX_EPOCH + tick).is_ok_and(|limit| {
            self.modified.max(self.changed) < [limit.as_secs() as i64, limit.subsec_nanos().into()]
        })
    }

    /// Whether Linux may not have written the file to disk yet. It starts after 30 s, and writing
    /// takes some time too.
    pub fn is_recent(&self, moment: SystemTime) -> bool {
        let now = moment.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        self.changed[0] > now.as_secs() as i64 - 120
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_settled_once_its_clock_has_ticked() {
        let settled = |modified, changed, remote, millis| {
            let moment = SystemTime::UNIX_EPOCH + Duration::from_millis(millis);
            Stamp { size: 0, inode: 0, modified, changed }.is_settled(moment, remote)
        };
        assert!(settled([5, 0], [100, 1], false, 100_031));
        assert!(!settled([5, 0], [100, 1], false, 100_029));
        assert!(!settled([200, 1], [5, 1], false, 100_031));
        for (changed, remote) in [([100, 0], false), ([100, 1], true)] {
            assert!(!settled([5, 0], changed, remote, 102_900));
            assert!(settled([5, 0], changed, remote, 103_100));
        }
    }
}
