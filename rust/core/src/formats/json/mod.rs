//! Counts the rows of JSON Lines and `.json` files. Each is often saved under the other's suffix,
//! so one counter reads both.

mod document;
mod keys;
mod lines;

use serde::{Deserialize, Serialize};

use super::footer::Tail;
use super::format::{Count, Counter, Format, FormatKind};
use super::marks::{Framing, Marker};
use crate::error::Failure;
use crate::json::{SyntaxError, Validator};
use crate::options::{Depth, ReadOptions};
use crate::problem::{Problem, ProblemKind};
pub use document::{Document, Rows};
pub use lines::first_non_space;
use lines::{LineCounter, LineValidator};

pub static LINES: Format = Format {
    name: "JSON Lines",
    suffixes: &["jsonl", "ndjson", "jsonlines", "jl"],
    media_type: "application/x-ndjson",
    kind: FormatKind::Text { structured: true },
    counter: |options| JsonCounter::boxed(true, options),
};

pub static DOCUMENT: Format = Format {
    name: "JSON",
    suffixes: &["json"],
    media_type: "application/json",
    kind: FormatKind::Text { structured: true },
    counter: |options| JsonCounter::boxed(false, options),
};

/// Appears in the message for an invalid last line without LF. The record reader looks for it.
pub const LAST_LINE: &str = "the last line";

#[derive(Serialize, Deserialize)]
struct JsonCounter {
    /// Whether the suffix says JSON Lines.
    named_lines: bool,
    /// Parses the file as one value. In JSON Lines, it stops at the second record.
    first: Validator,
    /// What `first` has seen, in a file that is not named as JSON Lines.
    document: Document,
    line_counter: LineCounter,
    deep_check: Option<LineValidator>,
    #[serde(skip)]
    marker: Marker,
}

impl Counter for JsonCounter {
    fn update(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        if self.named_lines {
            self.first.feed(bytes);
        } else {
            self.first.feed_observed(bytes, &mut self.document);
        }
        self.marker.count_lines(bytes, |part| {
            self.line_counter.update(part);
            self.line_counter.rows
        });
        if let Some(deep_check) = &mut self.deep_check {
            deep_check.update(bytes);
        }
        Ok(())
    }

    fn start_marking(&mut self, spacing: u64) {
        (self.marker, self.document.marker) = (Marker::from_start(spacing), Marker::new(spacing));
    }

    fn finish(mut self: Box<Self>, _: &dyn Tail) -> Result<Count, Failure> {
        if self.first.first_byte == Some(b'<') {
            let cause = "the file holds HTML or XML, not JSON";
            return Err(Problem::new(
                ProblemKind::NotData,
                cause,
                "look at it, then download it again",
            )
            .into());
        }
        Ok(if self.named_lines { self.finish_lines() } else { self.finish_document() }?)
    }
}

impl JsonCounter {
    fn boxed(named_lines: bool, options: &ReadOptions) -> Box<dyn Counter> {
        let deep_check = (options.depth == Depth::Deep).then(LineValidator::default);
        Box::new(JsonCounter {
            named_lines,
            first: Validator::default(),
            document: Document::new(options.format.field.as_deref()),
            line_counter: LineCounter::default(),
            deep_check,
            marker: Marker::default(),
        })
    }

    fn finish_lines(&mut self) -> Result<Count, Problem> {
        match self.first.verdict() {
            _ if !self.first.spans_lines => self.count_lines(),
            Ok(()) if self.first.first_byte == Some(b'[') => {
                let problem = Some(Problem::misnamed("one JSON array", LINES.name));
                Ok(Count { problem, ..Count::of(self.first.elements) })
            }
            Ok(()) | Err(SyntaxError::Extra(_)) => Err(Problem::new(
                ProblemKind::Corrupt,
                "a record spans several lines, as in pretty-printed JSON",
                "write one record a line, as `jq -c` does",
            )),
            Err(SyntaxError::Unfinished) => {
                Err(syntax_problem("the first record", SyntaxError::Unfinished))
            }
            Err(_) => self.count_lines(),
        }
    }

    fn finish_document(&mut self) -> Result<Count, Problem> {
        let first = &self.first;
        let verdict = first.verdict();
        let first_line_is_whole = !first.spans_lines && first.line_ended;
        match (first.first_byte, verdict) {
            (Some(b'{'), Ok(())) => match self.document.rows() {
                Ok(Rows::WholeObject) if first.spans_lines => Ok(Count::of(1)),
                Ok(Rows::WholeObject) => self.count_lines(),
                Ok(Rows::Array { elements, .. }) => Ok(self.count_array(elements)),
                Err(why) => Ok(Count::unknown(why)),
            },
            (Some(b'{'), _) if first_line_is_whole => self.count_lines(),
            (Some(b'['), Ok(())) => Ok(self.count_array(first.elements)),
            (None, _) => Ok(Count::of(0)),
            (_, Ok(())) => {
                Ok(Count::unknown("the file holds one value, which is no array or object"))
            }
            (_, Err(SyntaxError::Extra(byte))) if byte != 0 => Ok(Count::unknown(
                "several JSON values, but not one object a line; rewrite it with `jq -c`",
            )),
            (_, Err(error)) => {
                Err(syntax_problem(format_args!("line {}", first.newlines + 1), error))
            }
        }
    }

    fn count_array(&mut self, elements: u64) -> Count {
        Count { blocks: self.document.marker.finish(Framing::JsonArray), ..Count::of(elements) }
    }

    fn count_lines(&mut self) -> Result<Count, Problem> {
        if let Some((line, error)) = self.deep_check.as_ref().and_then(|check| check.bad_line) {
            let cause = format_args!("line {line} is not valid JSON ({error})");
            return Err(Problem::new(ProblemKind::Corrupt, cause, "mend or remove that line"));
        }
        let rows = self.line_counter.rows;
        if self.line_counter.in_record {
            let verdict =
                if rows == 1 { self.first.verdict() } else { self.line_counter.check_last() };
            verdict.map_err(|error| {
                syntax_problem(format_args!("{LAST_LINE} (record {rows})"), error)
            })?;
        }
        let keys = self.deep_check.as_ref().map(|check| &check.keys);
        let note = if rows > 0 && self.first.verdict().is_err() && !self.first.line_ended {
            Some("the first line is counted but is not JSON; --deep checks every line")
        } else if rows == 1 && self.first.first_byte == Some(b'[') {
            Some("the only line is an array and counts as one row; as .json, its elements would")
        } else if keys.is_some_and(|keys| keys.has_too_many()) {
            Some("the records have more than 1,000 different keys, so no schema is recorded")
        } else {
            None
        };
        let columns = keys.and_then(|keys| keys.columns());
        let blocks = self.marker.finish(Framing::JsonLines);
        Ok(Count { columns, blocks, note: note.map(Into::into), ..Count::of(rows) })
    }
}

/// Turns a syntax error into the problem to report.
fn syntax_problem(location: impl std::fmt::Display, error: SyntaxError) -> Problem {
    match error {
        SyntaxError::Unfinished => {
            Problem::truncated(format_args!("the file ends inside a value, in {location}"))
        }
        SyntaxError::Unexpected(0) | SyntaxError::Extra(0) => Problem::zero_filled(location),
        _ => Problem::corrupt(format_args!("{location} is not valid JSON ({error})")),
    }
}
