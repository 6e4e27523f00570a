//! Counts the rows of CSV and TSV. The header and empty rows are not rows.
//!
//! A table that could be read in more than one way gets no count, and a note that names the option
//! which settles it.

mod header;
pub mod layout;
mod record_counter;
mod repeats;
mod sample;
pub mod settings;
pub mod syntax;

use serde::{Deserialize, Serialize};

use super::footer::Tail;
use super::format::{Count, Counter, Format, FormatKind};
use super::marks::{Blocks, Framing};
use super::types::Column;
use crate::error::Failure;
use crate::options::{Depth, ReadOptions};
use crate::problem::{Problem, ProblemKind};
use layout::{BAD_QUOTING, Expected, FIRST_SAMPLE_BYTES, Inferred, Layout, MAX_SAMPLE_BYTES};
use record_counter::{RecordCounter, Totals};
use repeats::RepeatFinder;

pub static CSV: Format = Format {
    name: "CSV",
    suffixes: &["csv"],
    media_type: "text/csv",
    kind: FormatKind::Text { structured: true },
    counter: |options| CsvCounter::boxed(b',', options),
};

pub static TSV: Format = Format {
    name: "TSV",
    suffixes: &["tsv"],
    media_type: "text/tab-separated-values",
    kind: FormatKind::Text { structured: true },
    counter: |options| CsvCounter::boxed(b'\t', options),
};

pub const REPEATED_HEADER: &str = "the header is repeated, as when files are joined with cat";

/// Buffers a sample until the layout is known, and then counts records.
#[derive(Serialize, Deserialize)]
struct CsvCounter {
    expected: Expected,
    is_deep: bool,
    sample: Vec<u8>,
    sample_size: usize,
    /// None until the layout is inferred. The error says why it could not be.
    table: Option<Result<Table, String>>,
    mark_spacing: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct Table {
    layout: Layout,
    records: RecordCounter,
    repeats: Option<RepeatFinder>,
}

impl CsvCounter {
    fn boxed(named_delimiter: u8, options: &ReadOptions) -> Box<dyn Counter> {
        Box::new(CsvCounter {
            expected: Expected { named_delimiter, options: options.format.table },
            is_deep: options.depth == Depth::Deep,
            sample: Vec::new(),
            sample_size: FIRST_SAMPLE_BYTES,
            table: None,
            mark_spacing: None,
        })
    }

    fn begin(&mut self, inferred: Inferred) -> Result<Table, String> {
        let (sample, layout) = (std::mem::take(&mut self.sample), inferred?);
        let repeats =
            layout.header.as_ref().and_then(|header| header.line.clone()).map(RepeatFinder::new);
        let mut table =
            Table { records: RecordCounter::new(&layout, self.mark_spacing), repeats, layout };
        table.update(&sample[table.layout.start..]);
        Ok(table)
    }
}

impl Counter for CsvCounter {
    fn update(&mut self, mut bytes: &[u8]) -> Result<(), Failure> {
        while self.table.is_none() {
            let taken;
            (taken, bytes) = bytes.split_at(bytes.len().min(self.sample_size - self.sample.len()));
            self.sample.extend_from_slice(taken);
            if self.sample.len() < self.sample_size {
                return Ok(());
            }
            let largest = self.sample_size == MAX_SAMPLE_BYTES;
            let inferred = layout::infer(&self.sample, largest, self.expected);
            if let Some(Ok(layout)) = &inferred {
                layout.require_within(&self.sample)?;
            }
            self.table = inferred.map(|inferred| self.begin(inferred));
            self.sample_size *= 4;
        }
        if let Some(Ok(table)) = &mut self.table {
            table.update(bytes);
        }
        Ok(())
    }

    fn start_marking(&mut self, spacing: u64) {
        self.mark_spacing = Some(spacing);
    }

    fn finish(mut self: Box<Self>, _: &dyn Tail) -> Result<Count, Failure> {
        let table = self.table.take().unwrap_or_else(|| {
            let inferred = layout::infer(&self.sample, true, self.expected);
            self.begin(inferred.expect("a whole file can always be judged"))
        });
        match table {
            Ok(table) => Ok(table.finish(self.is_deep)?),
            Err(why) => Ok(Count::unknown(why)),
        }
    }
}

impl Layout {
    /// Fails unless the header ends within this sample of a file that goes on.
    fn require_within(&self, sample: &[u8]) -> Result<(), Problem> {
        let has_ended = memchr::memchr2(b'\r', b'\n', &sample[self.start..]).is_some();
        if has_ended || self.header.is_none() && self.start < sample.len() {
            return Ok(());
        }
        Err(Problem::past_limit("the header row, with all that is above it,", "4 MiB"))
    }

    /// Describes a row that has the wrong number of cells, and what to do about it.
    pub fn ragged_row(&self, cells: usize) -> String {
        let remedy = if cells < self.columns {
            "mend it, or give the delimiter (delimiter=, --delimiter) to allow short rows"
        } else {
            "quote the cells that hold a delimiter, or give the true one (delimiter=, --delimiter)"
        };
        format!(
            "it has {cells} cell{}, not {}; {remedy}",
            if cells == 1 { "" } else { "s" },
            self.columns
        )
    }
}

impl Table {
    fn update(&mut self, bytes: &[u8]) {
        self.records.update(bytes);
        if let Some(repeats) = &mut self.repeats {
            repeats.update(bytes);
        }
    }

    fn finish(self, is_deep: bool) -> Result<Count, Problem> {
        let (layout, mut totals) = (self.layout, self.records.finish());
        if totals.bad_quoting {
            return Ok(Count::unknown(BAD_QUOTING));
        }
        require_whole(&layout, &totals)?;
        let (header_rows, quotes_are_text) =
            (u64::from(layout.header.is_some()), totals.quotes_are_text);
        let rows = totals.tally.records.saturating_sub(header_rows);
        if self.repeats.is_some_and(|repeats| repeats.has_found) {
            let remedy = if layout.columns == 1 {
                ", or pass header=True (--header) if it is a value"
            } else {
                ""
            };
            let count =
                Count::unknown(format_args!("{REPEATED_HEADER}; remove the repeat{remedy}"));
            return Ok(Count { records: Some(rows), quotes_are_text, ..count });
        }

        let ragged = totals.tally.first_ragged.map(|(record, cells)| {
            format!(
                "row {} cannot be read: {}",
                record - header_rows,
                layout.ragged_row(cells as usize)
            )
        });
        if let Some(detail) = ragged.clone().filter(|_| is_deep) {
            return Err(Problem { kind: ProblemKind::Corrupt, detail });
        }
        let blocks = totals.marker.finish(Framing::Table).and_then(|blocks| {
            Some(Blocks { settings: settings::encode(&layout, quotes_are_text)?, ..blocks })
        });
        let column = |name| Ok(Column { name: String::from_utf8(name)?, kind: "string".into() });
        let names = layout.header.map(|header| header.cells.into_iter().take(layout.columns));
        let columns: Result<_, std::string::FromUtf8Error> =
            names.map(|names| names.map(column).collect()).transpose();
        let undecoded = columns.is_err().then(|| {
            "the header is not UTF-8; give the encoding, as in encoding=\"cp1252\" (--encoding cp1252)".into()
        });
        Ok(Count {
            quotes_are_text,
            blocks,
            columns: columns.unwrap_or(None),
            note: [layout.note, undecoded, ragged]
                .into_iter()
                .flatten()
                .reduce(|a, b| format!("{a}; {b}")),
            ..Count::of(rows)
        })
    }
}

/// Fails if the file ends in the middle of a row.
fn require_whole(layout: &Layout, totals: &Totals) -> Result<(), Problem> {
    let records = totals.tally.records;
    let is_cut =
        |(record, cells)| record == records && records > 2 && cells < layout.columns as u64;
    if totals.ends_in_quotes && totals.may_be_escaped {
        let remedy = "pass escape=\"\\\\\" (--escape '\\') if quotes are written as \\\", or else copy it again";
        Err(Problem::new(ProblemKind::Truncated, "the file ends inside a quoted cell", remedy))
    } else if totals.ends_in_quotes {
        Err(Problem::truncated("the file ends inside a quoted cell"))
    } else if totals.unterminated && totals.tally.first_ragged.is_some_and(is_cut) {
        Err(Problem::truncated(
            "the last row has no line break and, unlike the others, too few cells",
        ))
    } else {
        Ok(())
    }
}
