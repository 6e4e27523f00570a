//! Counts files that hold nothing but tokens. They have no header, so the user gives their type.

use serde::{Deserialize, Serialize};

use super::footer::Tail;
use super::format::{Count, Counter, Format, FormatKind};
use super::types::{self, Column};
use crate::error::Failure;
use crate::options::NumberType;
use crate::problem::Problem;

/// Such a file has no rows of its own, so it is cut into rows of this many tokens, and a last one
/// that is shorter. That bounds a reader's memory, and lets a plan divide one large file.
pub const TOKENS_PER_ROW: u64 = 1 << 20;

/// The suffixes of the files that hold tokens, once the user has named a type.
pub const SUFFIXES: &[&str] = &["bin", "ds", "npy", "tok"];

/// How a zip archive, such as PyTorch's `.bin`, and the two kinds of llm.c's files begin.
const OTHER_STARTS: [[u8; 4]; 3] =
    [*b"PK\x03\x04", 20_240_520u32.to_le_bytes(), 20_240_801u32.to_le_bytes()];

pub static FORMAT: Format = Format {
    name: "tokens",
    suffixes: &[],
    media_type: "application/x-tokens",
    kind: FormatKind::Unsigned,
    counter: |options| {
        let kind = options.format.tokens.expect("the format is chosen by this option");
        Box::new(TokenCounter { kind, start: Vec::new(), size: 0 })
    },
};

#[derive(Serialize, Deserialize)]
struct TokenCounter {
    kind: NumberType,
    start: Vec<u8>,
    size: u64,
}

impl Counter for TokenCounter {
    fn update(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.start.extend(bytes.iter().take(4 - self.start.len()));
        self.size += bytes.len() as u64;
        Ok(())
    }

    fn finish(self: Box<Self>, _: &dyn Tail) -> Result<Count, Failure> {
        if OTHER_STARTS.iter().any(|start| *start == *self.start) {
            return Ok(Count::unknown(
                "it is a zip archive or has llm.c's header, not bare tokens; leave it out",
            ));
        }
        if !self.size.is_multiple_of(self.kind.size()) {
            let cause =
                format_args!("the file ends inside a token, if they are {}", self.kind.name());
            return Err(Problem::truncated(cause).into());
        }
        let tokens = self.size / self.kind.size();
        Ok(count(tokens.div_ceil(TOKENS_PER_ROW), tokens, self.kind))
    }
}

/// The result for any file of tokens. Its schema gives their type.
pub(super) fn count(rows: u64, tokens: u64, kind: NumberType) -> Count {
    let column =
        Column { name: "tokens".into(), kind: types::list(&types::of_numpy(&kind.name())) };
    Count { tokens: Some(tokens), columns: Some(vec![column]), ..Count::of(rows) }
}
