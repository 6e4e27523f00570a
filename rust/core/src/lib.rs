//! The byte-level half of shardflow: finding files, and hashing and counting each in one read.
//!
//! [`walk`] lists files and [`scan`] reads them. Both return a [`Task`] that runs on threads of its
//! own, so nothing is shared between calls and a forked child can call them too.

mod cache;
mod codecs;
mod content;
mod error;
mod formats;
mod hashing;
mod json;
mod packer;
mod pieces;
mod problem;
mod records;
mod scan;
mod scanner;
mod simd;
mod source;
mod stamp;
mod sys;
mod task;
mod walk;

pub use cache::CacheOptions;
pub use content::{Depth, ReadOptions, Summary};
pub use error::{Failure, FileError, try_copy};
pub use formats::{Column, ParquetFooter, Tail};
pub use hashing::Hashes;
pub use json::{Array, Values, write_rows};
pub use packer::Packer;
pub use problem::{Problem, ProblemKind};
pub use records::{Batch, Input, ReadError, Reader, Records, claim};
pub use scan::{Outcome, Progress, ScanOptions, Scanned, scan, sizes};
pub use scanner::{Report, Scanner, check_parquet, count_newlines, parquet_footer};
pub use shardflow_sha256::{Digest, Engine, Kernel, Stream};
pub use source::{IoMode, expose_mapped_writes};
pub use sys::{default_threads, prefer_huge_pages};
pub use task::{Cancel, Task};
pub use walk::{Filters, Listing, Root, Skip, match_exactly, walk};

/// Differs between builds whose Rust source or libraries differ, and whose results therefore may.
pub const BUILD: &str = env!("SOURCE_DIGEST");
