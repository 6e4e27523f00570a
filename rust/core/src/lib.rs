//! The byte-level half of shardflow: finding files, and hashing and counting each in one read.
//!
//! [`walk`] lists files and [`scan`] reads them. Both return a [`Task`] that runs on threads of its
//! own, so nothing is shared between calls and a forked child can call them too.

mod codecs;
mod content;
mod error;
mod formats;
mod json;
mod pieces;
mod problem;
mod scan;
mod scanner;
mod simd;
mod source;
mod sys;
mod task;
mod walk;

pub use content::{Depth, ReadOptions, Summary};
pub use error::FileError;
pub use formats::{Column, Failure, ParquetFooter};
pub use problem::{Problem, ProblemKind};
pub use scan::{Outcome, Progress, ScanOptions, scan};
pub use scanner::{Report, Scanner, count_newlines, parquet_footer};
pub use shardflow_sha256::{Engine, Kernel};
pub use source::IoMode;
pub use sys::default_threads;
pub use task::{Cancel, Task};
pub use walk::{Filters, Listing, Root, Skip, walk};
