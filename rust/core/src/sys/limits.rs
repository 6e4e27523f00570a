//! How much of the machine this process may use.

use rustix::process::{Resource, getrlimit};

/// One thread for each core that CPU affinity and the cgroup's quota allow. `std` checks both.
pub fn default_threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// How many requests to have in flight. A network file system needs many, to hide its latency.
pub fn default_io_depth(threads: usize, remote: bool) -> usize {
    if remote { threads.max(32) } else { threads }
}

/// How many files one call may hold open: half the limit, leaving the rest to the program.
pub fn open_file_budget() -> usize {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (limit / 2).clamp(1, 4096) as usize
}

/// Whether `ulimit -v`, or a strict overcommit policy, leaves room for buffers that only add speed.
/// Without it they would take the memory that the work itself needs.
pub fn has_spare_memory() -> bool {
    memmap2::MmapOptions::new().len(1 << 30).no_reserve_swap().map_anon().is_ok()
}
