//! The interface that every format implements.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::footer::Tail;
use super::marks::Blocks;
use super::types::Column;
use crate::error::Failure;
use crate::options::ReadOptions;
use crate::problem::Problem;

/// One file format: how to recognise it, and how to count its rows.
pub struct Format {
    /// The name in messages. Formats with the same name are accepted under each other's suffixes.
    pub name: &'static str,
    pub suffixes: &'static [&'static str],
    pub media_type: &'static str,
    pub kind: FormatKind,
    pub counter: fn(&ReadOptions) -> Box<dyn Counter>,
}

/// Whether a format is text or binary, which decides how it is recognised.
pub enum FormatKind {
    /// Recognised by suffix alone. Its counter sees UTF-8, with no byte order mark.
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
    /// Headers of text, around content of any kind.
    Framed { signature: fn(&[u8]) -> bool },
    /// Binary, with no signature. Only the name tells the format, and any compression around it.
    Unsigned,
}

/// Counts the rows of one shard. The result must not depend on how the input is divided.
pub trait Counter: Resumable + Send + Sync {
    /// Takes the next bytes. It is not called again after a failure.
    fn update(&mut self, bytes: &[u8]) -> Result<(), Failure>;

    /// Asks, before any bytes, for a mark about every `spacing` bytes. A format whose rows can be
    /// found without marks has none.
    fn start_marking(&mut self, _spacing: u64) {}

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
    pub tokens: Option<u64>,
    /// The records that a reader can split off, where not all are rows and `rows` is None.
    pub records: Option<u64>,
    pub columns: Option<Vec<Column>>,
    /// A problem that does not invalidate the count, such as a wrong suffix.
    pub problem: Option<Problem>,
    pub note: Option<String>,
    /// Whether a table's quoting proved invalid, so that it was counted by its lines.
    pub quotes_are_text: bool,
    pub blocks: Option<Blocks>,
}

/// How the note of a shard with no row count begins.
pub const NO_COUNT: &str = "no row count: ";

impl Count {
    pub(super) fn of(rows: u64) -> Count {
        Count { rows: Some(rows), ..Count::default() }
    }

    /// A result without a row count, with a note that says why.
    pub(super) fn unknown(why: impl std::fmt::Display) -> Count {
        Count { note: Some(format!("{NO_COUNT}{why}")), ..Count::default() }
    }
}
