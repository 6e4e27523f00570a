//! Counts the rows of CSV and TSV. The header and empty lines are not rows.

mod layout;
mod records;
mod rows;

use serde::{Deserialize, Serialize};

use super::{Column, Count, Counter, Failure, Format, Shape, Tail};
use crate::content::ReadOptions;
use crate::problem::Problem;
use layout::{Expected, Layout};
use records::Records;
pub use rows::{Cells, Rows};

pub static CSV: Format = Format {
    name: "CSV",
    suffixes: &["csv"],
    media_type: "text/csv",
    shape: Shape::Text { structured: true },
    counter: |options| Table::boxed(b',', options),
};

pub static TSV: Format = Format {
    name: "TSV",
    suffixes: &["tsv"],
    media_type: "text/tab-separated-values",
    shape: Shape::Text { structured: true },
    counter: |options| Table::boxed(b'\t', options),
};

/// The layout is first inferred from this many bytes. If they hold too few rows, it is tried again
/// each time that the sample has grown fourfold.
const FIRST_SAMPLE: usize = 64 << 10;
/// A sample of this size is used however few rows it holds.
const LARGEST_SAMPLE: usize = 4 << 20;

/// Buffers a sample until the layout is known, and then counts records.
#[derive(Serialize, Deserialize)]
struct Table {
    expected: Expected,
    sample: Vec<u8>,
    sample_size: usize,
    counting: Option<(Layout, Records)>,
}

impl Table {
    fn boxed(delimiter: u8, options: ReadOptions) -> Box<dyn Counter> {
        let expected = Expected { delimiter, header: options.header };
        Box::new(Table { expected, sample: Vec::new(), sample_size: FIRST_SAMPLE, counting: None })
    }

    fn begin(&mut self, whole: bool) -> Option<(Layout, Records)> {
        let layout = layout::sniff(&self.sample, whole, self.expected)?;
        let tabs = self.expected.delimiter == b'\t' || layout.delimiter == b'\t';
        let mut records = Records::new(layout.delimiter, tabs);
        records.update(&std::mem::take(&mut self.sample)[layout.start..]);
        Some((layout, records))
    }
}

impl Counter for Table {
    fn update(&mut self, mut bytes: &[u8]) -> Result<(), Failure> {
        loop {
            if let Some((_, records)) = &mut self.counting {
                records.update(bytes);
                return Ok(());
            }
            let taken;
            (taken, bytes) = bytes.split_at(bytes.len().min(self.sample_size - self.sample.len()));
            self.sample.extend_from_slice(taken);
            if self.sample.len() < self.sample_size {
                return Ok(());
            }
            let largest = self.sample_size == LARGEST_SAMPLE;
            if largest
                && self.expected.header
                && memchr::memchr2(b'\r', b'\n', &self.sample).is_none()
            {
                return Err(Problem::past_limit("the header row", "4 MiB").into());
            }
            self.counting = self.begin(largest);
            self.sample_size *= 4;
        }
    }

    fn finish(mut self: Box<Self>, _: &dyn Tail) -> Result<Count, Failure> {
        let counting = self.counting.take().or_else(|| self.begin(true));
        let (layout, records) = counting.expect("a whole file can always be judged");
        let totals = records.finish();

        if totals.ends_in_quotes {
            return Err(Problem::truncated("the file ends inside a quoted cell").into());
        }
        let each = layout.first_row.len().saturating_sub(1) as u64;
        if let Some((all, last)) = totals.delimiters.zip(totals.unended)
            && totals.records > 2
            && all - last == (totals.records - 1).saturating_mul(each)
            && last < each
            // A lone space left by an editor, or the DOS end-of-file mark, is not a truncated row.
            && !(last == 0 && matches!(totals.last_byte, b' ' | 0x1a))
        {
            let cause = "the last row has no line break and, unlike the others, too few cells";
            return Err(Problem::truncated(cause).into());
        }

        let hollow = (totals.hollow > 0).then(|| {
            format!("rows that hold only delimiters are counted ({} of them)", totals.hollow)
        });
        let ragged = totals.delimiters.filter(|all| *all != totals.records.saturating_mul(each));
        let ragged = ragged.map(|_| "rows with too few or too many cells are counted".into());
        let quoting =
            "some quotes are neither doubled nor at a cell's edge, so readers may disagree";
        let quoting = totals.doubtful_quoting.then(|| quoting.into());
        let notes = [layout.note, hollow, ragged, quoting].into_iter().flatten();
        let header = self.expected.header && totals.records > 0;
        let column = |name| Column { name, kind: "string".into() };
        Ok(Count {
            quotes_are_text: totals.quotes_are_text,
            columns: header.then(|| layout.first_row.into_iter().map(column).collect()),
            note: notes.reduce(|a, b| format!("{a}; {b}")),
            ..Count::of(totals.records - u64::from(header))
        })
    }
}
