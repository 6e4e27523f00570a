//! Seek points, which let a reader start anywhere in a shard and check what it reads.
//!
//! A scan computes a checksum of each *page* of a file, while its counter notes *marks*, where rows
//! begin, and its decoder notes *points*, where decoding can begin. `entry` puts these together,
//! and `spool` stores them as each file ends. `docs/formats/seek.md` specifies the format.

mod entry;
mod pages;
mod spool;
mod unpacker;

pub use entry::{MIN_SEEKABLE_BYTES, seek_key};
pub use pages::{Pages, page_checksums};
pub use spool::Spool;
pub use unpacker::Unpacker;
