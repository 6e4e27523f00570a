//! Counts the rows of CSV and TSV. The header and empty lines are not rows.

pub mod layout;
mod record_counter;

use serde::{Deserialize, Serialize};

use super::footer::Tail;
use super::format::{Count, Counter, Format, FormatKind};
use super::types::Column;
use crate::error::Failure;
use crate::options::ReadOptions;
use crate::problem::Problem;
use layout::{Expected, FIRST_SAMPLE_BYTES, Layout, MAX_SAMPLE_BYTES};
use record_counter::RecordCounter;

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

/// Buffers a sample until the layout is known, and then counts records.
#[derive(Serialize, Deserialize)]
struct CsvCounter {
    expected: Expected,
    sample: Vec<u8>,
    sample_size: usize,
    counting: Option<(Layout, RecordCounter)>,
}

impl CsvCounter {
    fn boxed(delimiter: u8, options: ReadOptions) -> Box<dyn Counter> {
        let expected = Expected { delimiter, header: options.header };
        Box::new(CsvCounter {
            expected,
            sample: Vec::new(),
            sample_size: FIRST_SAMPLE_BYTES,
            counting: None,
        })
    }

    fn begin(&mut self, whole: bool) -> Option<(Layout, RecordCounter)> {
        let layout = layout::sniff(&self.sample, whole, self.expected)?;
        let tabs = self.expected.delimiter == b'\t' || layout.delimiter == b'\t';
        let mut records = RecordCounter::new(layout.delimiter, tabs);
        records.update(&std::mem::take(&mut self.sample)[layout.start..]);
        Some((layout, records))
    }
}

impl Counter for CsvCounter {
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
            let largest = self.sample_size == MAX_SAMPLE_BYTES;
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
        if let Some((all, last)) = totals.delimiters.zip(totals.unterminated)
            && totals.records > 2
            && all - last == (totals.records - 1).saturating_mul(each)
            && last < each
            // A lone space left by an editor, or the DOS end-of-file mark, is not a truncated row.
            && !(last == 0 && matches!(totals.last_byte, b' ' | 0x1a))
        {
            let cause = "the last row has no line break and, unlike the others, too few cells";
            return Err(Problem::truncated(cause).into());
        }

        let delimiter_only = (totals.delimiter_only > 0).then(|| {
            format!(
                "rows that hold only delimiters are counted ({} of them)",
                totals.delimiter_only
            )
        });
        let ragged = totals.delimiters.filter(|all| *all != totals.records.saturating_mul(each));
        let ragged = ragged.map(|_| "rows with too few or too many cells are counted".into());
        let quoting =
            "some quotes are neither doubled nor at a cell's edge, so readers may disagree";
        let quoting = totals.ambiguous_quoting.then(|| quoting.into());
        let notes = [layout.note, delimiter_only, ragged, quoting].into_iter().flatten();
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
