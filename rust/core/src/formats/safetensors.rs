//! Checks that a safetensors file is as long as its header says. It has no rows.
//!
//! The file is eight bytes of length, a JSON object that gives each tensor's range of bytes, and
//! the tensors.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::footer::Tail;
use super::format::{Count, Counter, Format, FormatKind};
use crate::error::{Failure, require_memory};
use crate::part_buffer::PartBuffer;
use crate::problem::Problem;

/// The limit of the format's own reader.
const MAX_HEADER_BYTES: u64 = 100_000_000;
/// Roughly the most memory that parsing takes for each byte of the header.
const MEMORY_PER_HEADER_BYTE: usize = 16;

pub static FORMAT: Format = Format {
    name: "safetensors",
    suffixes: &["safetensors"],
    media_type: "application/x-safetensors",
    kind: FormatKind::Unsigned,
    counter: |_| Box::new(SizeCheck { buffer: PartBuffer::new(8), part: Part::Length }),
};

/// The part of the format that the parser is waiting for.
#[derive(PartialEq, Serialize, Deserialize)]
enum Part {
    Length,
    Header,
    Tensors,
}

/// A member of the header. In `__metadata__`, whose values are the user's text, there is no range.
#[derive(Deserialize)]
#[serde(untagged)]
enum Entry {
    Tensor { data_offsets: [u64; 2] },
    Other(serde::de::IgnoredAny),
}

#[derive(Serialize, Deserialize)]
struct SizeCheck {
    buffer: PartBuffer,
    part: Part,
}

/// The bytes that the tensors take together, or None if the header is damaged.
fn data_size(header: &[u8]) -> Option<u64> {
    let entries: HashMap<String, Entry> = serde_json::from_slice(header).ok()?;
    entries.iter().try_fold(0, |size, (name, entry)| match entry {
        Entry::Tensor { data_offsets: [_, end] } => Some(size.max(*end)),
        Entry::Other(_) => (name == "__metadata__").then_some(size),
    })
}

impl Counter for SizeCheck {
    fn update(&mut self, mut bytes: &[u8]) -> Result<(), Failure> {
        let damaged = || Problem::corrupt("the safetensors header is damaged");
        while self.buffer.fill(&mut bytes)? {
            let part = self.buffer.bytes();
            let (next, skip, wanted) = match self.part {
                Part::Length => {
                    let length = u64::from_le_bytes(*part.first_chunk().expect("eight bytes"));
                    let length =
                        (length <= MAX_HEADER_BYTES).then_some(length).ok_or_else(damaged)?;
                    (Part::Header, 0, length as usize)
                }
                Part::Header => {
                    require_memory(MEMORY_PER_HEADER_BYTE * part.len())?;
                    (Part::Tensors, data_size(part).ok_or_else(damaged)?, 0)
                }
                Part::Tensors if bytes.is_empty() => break,
                Part::Tensors => {
                    return Err(Problem::corrupt("data follows the last tensor").into());
                }
            };
            self.part = next;
            self.buffer.expect(skip, wanted);
        }
        Ok(())
    }

    fn finish(self: Box<Self>, _: &dyn Tail) -> Result<Count, Failure> {
        if self.part != Part::Tensors || self.buffer.is_skipping() {
            return Err(Problem::truncated("the file ends before its last tensor does").into());
        }
        Ok(Count::default())
    }
}
