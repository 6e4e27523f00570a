//! Identifies the kind of file system that a file is on, and requests read-ahead.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};

/// True for network and FUSE file systems, where requests are slow and page faults are slower. Also
/// true for any other on which two `stat` calls in a row each take over a millisecond.
pub fn is_remote(path: &Path) -> bool {
    let is_slow = || {
        let started = Instant::now();
        let _ = path.metadata();
        started.elapsed() > Duration::from_millis(1)
    };
    is_remote_kind(path) || is_slow() && is_slow()
}

#[cfg(target_os = "linux")]
fn is_remote_kind(path: &Path) -> bool {
    // The `f_type` values of statfs(2), and those of file systems kept outside the kernel's tree.
    const REMOTE: &[u32] = &[
        0x0000_6969, // NFS
        0x6573_5546, // FUSE, and virtiofs
        0x0000_517b, // SMB
        0xff53_4d42, // CIFS
        0xfe53_4d42, // SMB2
        0x00c3_6400, // Ceph
        0x0102_1997, // 9P
        0x5346_414f, // OpenAFS
        0x6b41_4653, // kAFS
        0x0116_1970, // GFS2
        0x7461_636f, // OCFS2
        0x0bd0_0bd0, // Lustre
        0x4750_4653, // GPFS
        0x1983_0326, // BeeGFS
        0xaad7_aaea, // PanFS
        0x1803_1977, // WekaFS
    ];
    rustix::fs::statfs(path).is_ok_and(|found| REMOTE.contains(&(found.f_type as u32)))
}

#[cfg(target_os = "macos")]
fn is_remote_kind(path: &Path) -> bool {
    rustix::fs::statfs(path).is_ok_and(|found| found.f_flags & libc::MNT_LOCAL as u32 == 0)
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn is_remote_kind(_: &Path) -> bool {
    false
}

/// True for file systems with no disk, where a write through a mapping may never update the times.
#[cfg(target_os = "linux")]
pub fn is_in_memory(path: &Path) -> bool {
    const IN_MEMORY: &[u32] = &[
        0x0102_1994, // tmpfs
        0x8584_58f6, // ramfs
        0x9584_58f6, // hugetlbfs
    ];
    rustix::fs::statfs(path).is_ok_and(|found| IN_MEMORY.contains(&(found.f_type as u32)))
}

#[cfg(not(target_os = "linux"))]
pub fn is_in_memory(_: &Path) -> bool {
    false
}

/// Starts reading a range into the page cache, without waiting for it.
#[cfg(target_os = "linux")]
pub fn read_ahead(file: &File, range: std::ops::Range<u64>) {
    use rustix::fs::{Advice, fadvise};
    // Linux cuts each hint down to the device's largest request or its read-ahead size.
    const PIECE: u64 = 512 << 10;
    for start in range.clone().step_by(PIECE as usize) {
        let length = std::num::NonZero::new(PIECE.min(range.end - start));
        // A refused hint costs only speed.
        let _ = fadvise(file, start, length, Advice::WillNeed);
    }
}

#[cfg(not(target_os = "linux"))]
pub fn read_ahead(_: &File, _: std::ops::Range<u64>) {}
