//! The byte-level half of shardflow: finding files, and hashing and counting each in one read.
//!
//! [`walk`] lists files and [`scan`] reads them. Both return a [`Task`] that runs on threads of its
//! own, so nothing is shared between calls and a forked child can call them too. [`Scanner`] does
//! the work of a scan on bytes that the caller supplies, and [`Reader`] splits a shard into
//! records.
//!
//! In a scan, `scan` schedules the files and `source` reads them, or `remote` downloads them.
//! Each piece goes to `hashing` and to `content`, which decompresses it with `codecs` and counts
//! its rows with `formats`. The result is stored in `cache`, and any seek points by `seek`.

mod cache;
mod codecs;
mod compressor;
mod content;
mod error;
mod formats;
mod hashing;
mod json;
mod options;
mod part_buffer;
mod problem;
mod records;
mod remote;
mod result_cache;
mod scan;
mod scanner;
mod seek;
mod simd;
mod source;
mod stamp;
mod sys;
mod task;
mod varint;
mod walk;

pub use cache::{BUILD, CacheOptions};
#[cfg(feature = "fuzzing")]
pub use codecs::assert_gzip_agrees;
pub use compressor::Compressor;
pub use content::Summary;
pub use error::{Failure, FileError, try_copy};
pub use formats::tokens::TOKENS_PER_ROW;
pub use formats::{Column, ParquetFooter, Tail, UNCHECKED_PAGES};
pub use hashing::Hashes;
pub use json::{Array, Values, write_rows};
pub use options::{Depth, Encoding, FormatOptions, NumberType, Quoting, ReadOptions, TableOptions};
pub use problem::{Problem, ProblemKind};
pub use records::{
    Batch, BlockSplitter, Feature, Input, ReadError, Reader, Records, format_from_suffix,
    parse_example,
};
pub use remote::{Download, ObjectInfo, Reply, Store};
pub use result_cache::{ResultCache, Versioned};
pub use scan::{
    Object, Observer, Outcome, Progress, ScanOptions, Scanned, Sink, scan, scan_objects, sizes,
};
pub use scanner::{Report, Scanner, check_parquet, count_newlines, parquet_footer};
pub use seek::{MIN_SEEKABLE_BYTES, Spool, Unpacker, page_checksums, seek_key};
pub use shardflow_sha256::{Digest, Engine, Kernel, Stream};
pub use simd::prefetch;
pub use source::{IoMode, ReadMethod, expose_mapped_writes, read_method};
pub use sys::{default_threads, drop_cached, prefer_huge_pages, start_writeback};
pub use task::{Cancel, Task};
pub use walk::{Bookkeeping, Filters, Listing, NameSet, Root, Skip, match_exactly, walk};
