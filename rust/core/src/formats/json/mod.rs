//! Counts the rows of JSON Lines and `.json` files. Each is often saved under the other's suffix,
//! so one counter reads both.

mod lines;

use serde::{Deserialize, Serialize};

use super::{Count, Counter, Failure, Format, Shape, Tail};
use crate::content::{Depth, ReadOptions};
use crate::json::{Fault, Validator};
use crate::problem::{Problem, ProblemKind};
pub use lines::first_visible;
use lines::{Audit, Tally};

pub static LINES: Format = Format {
    name: "JSON Lines",
    suffixes: &["jsonl", "ndjson", "jsonlines"],
    media_type: "application/x-ndjson",
    shape: Shape::Text { structured: true },
    counter: |options| Json::boxed(true, options),
};

pub static DOCUMENT: Format = Format {
    name: "JSON",
    suffixes: &["json"],
    media_type: "application/json",
    shape: Shape::Text { structured: true },
    counter: |options| Json::boxed(false, options),
};

/// Appears in the message for an invalid last line without LF. The record reader looks for it.
pub const LAST_LINE: &str = "the last line";

#[derive(Serialize, Deserialize)]
struct Json {
    /// Whether the suffix says JSON Lines.
    named_lines: bool,
    /// Parses the file as one value. In JSON Lines, it stops at the second record.
    first: Validator,
    tally: Tally,
    audit: Option<Audit>,
}

impl Counter for Json {
    fn update(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.first.feed(bytes);
        self.tally.update(bytes);
        if let Some(audit) = &mut self.audit {
            audit.update(bytes);
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>, _: &dyn Tail) -> Result<Count, Failure> {
        if self.first.opener == Some(b'<') {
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

impl Json {
    fn boxed(named_lines: bool, options: ReadOptions) -> Box<dyn Counter> {
        let audit = (options.depth == Depth::Deep).then(Audit::default);
        Box::new(Json { named_lines, first: Validator::default(), tally: Tally::default(), audit })
    }

    fn finish_lines(&mut self) -> Result<Count, Problem> {
        match self.first.verdict() {
            _ if !self.first.spans_lines => self.count_lines(),
            Ok(()) if self.first.opener == Some(b'[') => {
                let problem = Some(Problem::misnamed("one JSON array", LINES.name));
                Ok(Count { problem, ..Count::of(self.first.elements) })
            }
            Ok(()) | Err(Fault::Extra(_)) => Err(Problem::new(
                ProblemKind::Corrupt,
                "a record spans several lines, as in pretty-printed JSON",
                "write one record a line, as `jq -c` does",
            )),
            Err(Fault::Unfinished) => Err(unparsed("the first record", Fault::Unfinished)),
            Err(_) => self.count_lines(),
        }
    }

    fn finish_document(&mut self) -> Result<Count, Problem> {
        let first = &self.first;
        let verdict = first.verdict();
        let first_line_is_whole = !first.spans_lines && (verdict.is_ok() || first.line_ended);
        match (first.opener, verdict) {
            (Some(b'{'), _) if first_line_is_whole => self.count_lines(),
            (Some(b'['), Ok(())) => Ok(Count::of(first.elements)),
            (None, _) | (_, Ok(())) => Ok(Count::default()),
            (_, Err(Fault::Extra(byte))) if byte != 0 => {
                Ok(Count::unknown("several JSON values, but not one object a line"))
            }
            (_, Err(fault)) => Err(unparsed(format_args!("line {}", first.newlines + 1), fault)),
        }
    }

    fn count_lines(&mut self) -> Result<Count, Problem> {
        if let Some((line, fault)) = self.audit.as_ref().and_then(|audit| audit.bad_line) {
            let cause = format_args!("line {line} is not valid JSON ({fault})");
            return Err(Problem::new(ProblemKind::Corrupt, cause, "mend or remove that line"));
        }
        let rows = self.tally.rows;
        if self.tally.in_record {
            let verdict = if rows == 1 { self.first.verdict() } else { self.tally.check_last() };
            verdict
                .map_err(|fault| unparsed(format_args!("{LAST_LINE} (record {rows})"), fault))?;
        }
        let note = if rows > 0 && self.first.verdict().is_err() && !self.first.line_ended {
            Some("the first line is counted but is not JSON; --deep checks every line")
        } else if rows == 1 && self.first.opener == Some(b'[') {
            Some("the only line is an array and counts as one row; as .json, its elements would")
        } else {
            None
        };
        Ok(Count { note: note.map(Into::into), ..Count::of(rows) })
    }
}

/// Turns a syntax error into the problem to report.
fn unparsed(place: impl std::fmt::Display, fault: Fault) -> Problem {
    match fault {
        Fault::Unfinished => {
            Problem::truncated(format_args!("the file ends inside a value, in {place}"))
        }
        Fault::Unexpected(0) | Fault::Extra(0) => Problem::unfilled(place),
        _ => Problem::corrupt(format_args!("{place} is not valid JSON ({fault})")),
    }
}
