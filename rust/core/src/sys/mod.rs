//! The services of the operating system that `std` does not offer.

mod faults;
mod filesystem;
mod limits;
mod mapping;
mod memory;
mod page_cache;
mod slab;
mod writeback;

pub use faults::FaultGuard;
pub use filesystem::{is_in_memory, is_remote, read_ahead};
pub use limits::{default_io_depth, default_threads, has_spare_memory, open_file_budget};
pub use mapping::Mapping;
pub use memory::prefer_huge_pages;
pub use page_cache::{drop_cached, is_cold, open_direct, read_if_cached};
pub use slab::{Buffer, Slab};
pub use writeback::{expose_mapped_writes, start_writeback};
