//! The formats whose rows we count. To add one, write a module with a `Format` and a `Counter`, and
//! list it in `FORMATS`.

mod arrow;
pub mod csv;
pub mod json;
mod npy;
mod parquet;
mod tar;
pub mod text;
mod types;
mod vortex;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::content::ReadOptions;
pub use crate::error::Failure;
use crate::problem::Problem;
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

/// Bounds the memory for one footer or metadata message.
const LONGEST_METADATA: u64 = 256 << 20;

/// One file format: how to recognise it, and how to count its rows.
pub struct Format {
    /// The name in messages. Formats with the same name are accepted under each other's suffixes.
    pub name: &'static str,
    pub suffixes: &'static [&'static str],
    pub media_type: &'static str,
    pub shape: Shape,
    pub counter: fn(ReadOptions) -> Box<dyn Counter>,
}

/// Whether a format is text or binary, which decides how it is recognised.
pub enum Shape {
    /// Recognised by suffix alone. Its counter never sees a byte order mark or UTF-16.
    Text {
        /// Whether binary content is a problem.
        structured: bool,
    },
    Binary {
        /// Whether a file's first kilobyte shows it to be of this format.
        signature: fn(&[u8]) -> bool,
        /// Whether the counter reads its `Tail`.
        has_footer: bool,
    },
}

/// Counts the rows of one shard. The result must not depend on how the input is divided.
pub trait Counter: Resumable + Send + Sync {
    /// Takes the next bytes. It is not called again after a failure.
    fn update(&mut self, bytes: &[u8]) -> Result<(), Failure>;

    fn finish(self: Box<Self>, tail: &dyn Tail) -> Result<Count, Failure>;
}

/// Lets a scan continue from the middle of a file. A counter gets it by deriving serde's traits.
pub trait Resumable {
    fn save(&self) -> Option<Vec<u8>>;

    fn restore(&mut self, saved: &[u8]) -> Option<()>;
}

impl<T: Serialize + DeserializeOwned> Resumable for T {
    fn save(&self) -> Option<Vec<u8>> {
        postcard::to_allocvec(self).ok()
    }

    fn restore(&mut self, saved: &[u8]) -> Option<()> {
        postcard::from_bytes(saved).ok().map(|restored| *self = restored)
    }
}

/// The result of a `Counter`.
#[derive(Default)]
pub struct Count {
    pub rows: Option<u64>,
    pub columns: Option<Vec<Column>>,
    /// A problem that does not invalidate the count, such as a wrong suffix.
    pub problem: Option<Problem>,
    pub note: Option<String>,
    /// Whether a table's quoting proved invalid, so that it was counted by its lines.
    pub quotes_are_text: bool,
}

impl Count {
    fn of(rows: u64) -> Count {
        Count { rows: Some(rows), ..Count::default() }
    }

    fn unknown(why: &str) -> Count {
        Count { note: Some(format!("no row count: {why}")), ..Count::default() }
    }
}

/// Access to the end of a shard, after all of it has been read.
pub trait Tail {
    /// The size of the whole file.
    fn size(&self) -> u64;

    /// Returns the last `count` bytes. `count` must not exceed the size.
    fn last(&self, count: usize) -> Result<Vec<u8>, Failure>;
}

/// The last `N` bytes, or None if there are fewer.
fn trailer<const N: usize>(tail: &dyn Tail) -> Result<Option<[u8; N]>, Failure> {
    if tail.size() < N as u64 {
        return Ok(None);
    }
    Ok(tail.last(N)?.try_into().ok())
}

/// Reads the footer of a file laid out as `magic`, data, footer, four bytes of `length`, `magic`.
fn footer(
    tail: &dyn Tail,
    length: [u8; 4],
    magic: &[u8],
    format: &str,
) -> Result<Vec<u8>, Failure> {
    let length = u64::from(u32::from_le_bytes(length));
    let after = 4 + magic.len() as u64;
    if magic.len() as u64 + length + after > tail.size() {
        return Err(
            Problem::corrupt(format_args!("the {format} footer is longer than the file")).into()
        );
    }
    if length > LONGEST_METADATA {
        return Err(Problem::past_limit(format_args!("the {format} footer"), "256 MiB").into());
    }
    let mut bytes = tail.last((length + after) as usize)?;
    bytes.truncate(length as usize);
    Ok(bytes)
}

/// Checks that a file begins with one of several magic numbers, which must have the same length.
#[derive(Default, Serialize, Deserialize)]
struct Opening(Vec<u8>);

impl Opening {
    fn update(&mut self, bytes: &[u8], format: &str, magics: &[&[u8]]) -> Result<(), Failure> {
        self.0.extend(bytes.iter().take(magics[0].len() - self.0.len()));
        if magics.iter().any(|magic| magic.starts_with(&self.0)) {
            return Ok(());
        }
        Err(Problem::corrupt(format_args!("the file does not begin as {format} does")).into())
    }
}
