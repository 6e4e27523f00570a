//! The formats whose rows we count. To add one, write a module with a `Format` and a `Counter`, and
//! list it in `FORMATS`.

mod arrow;
pub mod csv;
mod footer;
mod format;
pub mod json;
mod marks;
mod mds;
mod megatron;
pub mod npy;
mod parquet;
mod safetensors;
mod tar;
pub mod text;
pub mod tfrecord;
pub mod tokens;
mod types;
mod vortex;
mod warc;

pub use footer::Tail;
pub use format::{Count, Counter, Format, FormatKind, NO_COUNT};
pub use marks::{Blocks, Framing, Mark};
pub use parquet::{
    NAME as PARQUET_NAME, ParquetFooter, UNCHECKED_PAGES, read_footer as parquet_footer,
};
pub use types::Column;

pub static FORMATS: &[&Format] = &[
    &json::LINES,
    &json::DOCUMENT,
    &text::FORMAT,
    &csv::CSV,
    &csv::TSV,
    &parquet::FORMAT,
    &arrow::FILE,
    &arrow::STREAM,
    &vortex::FORMAT,
    &npy::FORMAT,
    &tar::FORMAT,
    &megatron::FORMAT,
    &tokens::FORMAT,
    &mds::FORMAT,
    &tfrecord::FORMAT,
    &warc::FORMAT,
    &safetensors::FORMAT,
];
