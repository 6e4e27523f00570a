//! The formats whose rows we count. To add one, write a module with a `Format` and a `Counter`, and
//! list it in `FORMATS`.

mod arrow;
pub mod csv;
mod footer;
mod format;
pub mod json;
mod npy;
mod parquet;
mod tar;
pub mod text;
mod types;
mod vortex;

pub use footer::Tail;
pub use format::{Count, Counter, Format, FormatKind};
pub use parquet::{NAME as PARQUET_NAME, ParquetFooter, read_footer as parquet_footer};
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
];
