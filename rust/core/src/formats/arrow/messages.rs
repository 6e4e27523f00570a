//! Parses a sequence of Arrow IPC messages, reading their metadata and skipping their bodies.

use polars_arrow_format::ipc::planus::ReadAsRoot;
use polars_arrow_format::ipc::{MessageHeaderRef, MessageRef};
use serde::{Deserialize, Serialize};

use super::schema::{self, MEMORY_PER_SCHEMA_BYTE};
use crate::error::{Failure, require_memory};
use crate::formats::footer::MAX_METADATA_BYTES;
use crate::formats::marks::Marker;
use crate::formats::types::Column;
use crate::part_buffer::PartBuffer;
use crate::problem::Problem;

/// The marker that precedes a message's length, since Arrow 0.15.
pub const CONTINUATION: u32 = u32::MAX;

/// The part of the format that the parser is waiting for.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Part {
    /// A file's magic and padding, up to the first message.
    Padding,
    /// A schema with no length before it, as Polars writes in files, up to the next message.
    BareSchema,
    Prefix,
    Length,
    Metadata,
    Ended,
}

/// The parser's state, and the totals of the messages so far.
#[derive(Serialize, Deserialize)]
pub struct Messages {
    pub buffer: PartBuffer,
    pub part: Part,
    /// Where the current message began.
    start: u64,
    pub columns: Option<Vec<Column>>,
    pub rows: u64,
    pub batches: u64,
    /// The sum of the record batches' offsets, to compare with a footer's list in constant memory.
    pub offsets: u64,
    /// Whether anything but zeros follows the end mark.
    pub has_more: bool,
    /// Whether a dictionary follows a batch. A stream's later batches then need all before them.
    pub has_late_dictionary: bool,
    /// Marks every batch.
    #[serde(skip)]
    pub marker: Marker,
}

impl Messages {
    /// Start at `Part::Padding` for a file, and at `Part::Prefix` for a stream.
    pub fn new(part: Part, marker: Marker) -> Messages {
        let mut buffer = PartBuffer::default();
        buffer.expect(if part == Part::Padding { 8 } else { 0 }, 4);
        Messages {
            buffer,
            part,
            start: 0,
            columns: None,
            rows: 0,
            batches: 0,
            offsets: 0,
            has_more: false,
            has_late_dictionary: false,
            marker,
        }
    }

    pub fn update(&mut self, mut bytes: &[u8]) -> Result<(), Failure> {
        while self.part != Part::Ended && self.buffer.fill(&mut bytes)? {
            if self.part == Part::Metadata {
                if self.columns.is_none() {
                    require_memory(MEMORY_PER_SCHEMA_BYTE * self.buffer.bytes().len())?;
                }
                let body = self.message().ok_or_else(|| self.damaged())?;
                self.part = Part::Prefix;
                self.buffer.expect(body, 4);
            } else {
                let (part, wanted) = self.after_word(self.buffer.word())?;
                self.part = part;
                self.buffer.expect(0, wanted);
            }
        }
        self.has_more |= bytes.iter().any(|byte| *byte != 0);
        Ok(())
    }

    fn damaged(&self) -> Problem {
        Problem::corrupt(format_args!("the Arrow message at byte {} is damaged", self.start))
    }

    /// Handles four bytes between messages. Returns the next part and its length.
    fn after_word(&mut self, word: u32) -> Result<(Part, usize), Problem> {
        if self.part != Part::Length {
            self.start = self.buffer.position - 4;
        }
        /// Tells a length from the start of a bare schema. A flatbuffer begins with a small offset,
        /// and no schema's length is this small.
        const SHORTEST_SCHEMA: u32 = 32;
        Ok(match (self.part, word) {
            (Part::Padding | Part::BareSchema | Part::Prefix, CONTINUATION) => (Part::Length, 4),
            (Part::Padding, 0) => (Part::Padding, 4),
            (Part::Padding, ..SHORTEST_SCHEMA) | (Part::BareSchema, _) => (Part::BareSchema, 4),
            (_, 0) => (Part::Ended, 0),
            (_, length) if u64::from(length) <= MAX_METADATA_BYTES => {
                (Part::Metadata, length as usize)
            }
            _ => return Err(Problem::past_limit("an Arrow message's metadata", "256 MiB")),
        })
    }

    /// Parses a message's metadata, and returns the length of its body.
    fn message(&mut self) -> Option<u64> {
        let bytes = self.buffer.bytes();
        let message = MessageRef::read_as_root(bytes).ok()?;
        match message.header().ok()?? {
            MessageHeaderRef::Schema(found) if self.columns.is_none() => {
                self.columns = Some(schema::columns(found, bytes.len())?);
            }
            MessageHeaderRef::RecordBatch(batch) => {
                self.marker.push(self.rows, self.start);
                self.rows = self.rows.checked_add(batch.length().ok()?.try_into().ok()?)?;
                self.batches += 1;
                self.offsets = self.offsets.wrapping_add(self.start);
            }
            MessageHeaderRef::DictionaryBatch(_) => self.has_late_dictionary |= self.batches > 0,
            _ => return None,
        }
        message.body_length().ok()?.try_into().ok()
    }
}
