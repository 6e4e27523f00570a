//! `shardflow_native._native`: converts arguments, releases the GIL, calls the core, converts back.
//!
//! `_native.pyi` documents everything that Python sees. It has a section for each module that
//! exports something, under the same name.

mod callbacks;
mod convert;
mod download;
mod errors;
mod format_options;
mod manifest;
mod options;
mod parquet_pages;
mod plan;
mod reader;
mod result_cache;
mod scan;
mod scan_each;
mod scan_result;
mod scan_table;
mod scanner;
mod seek;
mod store;
mod table;
mod task;
mod tracks;
mod walk;
mod writer;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use super::download::{Connections, Download, scan_footer};
    #[pymodule_export]
    use super::errors::DamageError;
    #[pymodule_export]
    use super::format_options::check_format_options;
    #[pymodule_export]
    use super::manifest::{
        compress, decompress, encode_parquet_manifest, parse_json_manifest, parse_parquet_manifest,
        prefer_huge_pages,
    };
    #[pymodule_export]
    use super::parquet_pages::{PageReader, ParquetPages, TextColumn};
    #[pymodule_export]
    use super::plan::{TablePlan, WorkerShare, plan_table};
    #[pymodule_export]
    use super::reader::{RecordReader, format_from_suffix, parse_example};
    #[pymodule_export]
    use super::result_cache::ResultCache;
    #[pymodule_export]
    use super::scan::{
        blake3_file, count_newlines, default_threads, expose_mapped_writes, kernel_speeds, kernels,
        parquet_footer, read_method, scan, sha256_file, sha256_hex,
    };
    #[pymodule_export]
    use super::scan_each::scan_each;
    #[pymodule_export]
    use super::scan_result::{ParquetFooter, ScanResult};
    #[pymodule_export]
    use super::scan_table::{TableScan, scan_table, stat_table};
    #[pymodule_export]
    use super::scanner::Scanner;
    #[pymodule_export]
    use super::seek::{BlockSplitter, Spans, Unpacker, page_checksums, seek_keys};
    #[pymodule_export]
    use super::table::Table;
    #[pymodule_export]
    use super::tracks::Tracks;
    #[pymodule_export]
    use super::walk::{
        FolderWalk, are_files, filter_paths, find_bookkeeping, match_paths, walk_folders,
    };
    #[pymodule_export]
    use super::writer::{Compressor, encode_json_lines};

    #[pymodule_export]
    const NOT_UTF8: &str = super::walk::NOT_UTF8;
    #[pymodule_export]
    const UNCHECKED_PAGES: &str = shardflow_core::UNCHECKED_PAGES;
    #[pymodule_export]
    const TOKENS_PER_ROW: u64 = shardflow_core::TOKENS_PER_ROW;
    #[pymodule_export]
    const MIN_SEEKABLE_BYTES: u64 = shardflow_core::MIN_SEEKABLE_BYTES;
    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    #[pymodule_export]
    const BUILD: &str = shardflow_core::BUILD;
    #[pymodule_export]
    const DEBUG_BUILD: bool = cfg!(debug_assertions);
}
