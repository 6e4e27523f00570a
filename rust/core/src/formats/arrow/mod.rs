//! Counts the rows of Arrow IPC streams and files (Feather 2). Either is accepted under the other's
//! suffix.

mod messages;
mod schema;

use polars_arrow_format::ipc::planus::ReadAsRoot;
use polars_arrow_format::ipc::{FooterRef, MessageHeaderRef, MessageRef};
use serde::{Deserialize, Serialize};

use super::footer::{Tail, footer, trailer};
use super::format::{Count, Counter, Format, FormatKind};
use super::marks::{Framing, Marker};
use crate::error::{Failure, require_memory};
use crate::part_buffer::PartBuffer;
use crate::problem::{Problem, ProblemKind};
use messages::{CONTINUATION, Messages, Part};
use schema::MEMORY_PER_SCHEMA_BYTE;

const NAME: &str = "Arrow IPC";
const MAGIC: &[u8] = b"ARROW1";
const FEATHER_1_MAGIC: &[u8] = b"FEA1";

pub static FILE: Format = Format {
    name: NAME,
    suffixes: &["arrow", "feather", "ipc"],
    media_type: "application/vnd.apache.arrow.file",
    kind: FormatKind::Binary { signature: |head| head.starts_with(MAGIC), has_footer: true },
    counter: |_| Box::new(ArrowCounter::Unknown(PartBuffer::new(MAGIC.len()), Marker::default())),
};

pub static STREAM: Format = Format {
    name: NAME,
    suffixes: &["arrows"],
    media_type: "application/vnd.apache.arrow.stream",
    kind: FormatKind::Binary { signature: begins_with_schema, has_footer: false },
    counter: FILE.counter,
};

/// A stream has no magic, but its first message is a schema, with a known version and no body.
fn begins_with_schema(head: &[u8]) -> bool {
    let marked = head.strip_prefix(&CONTINUATION.to_le_bytes());
    let Some((length, rest)) = marked.unwrap_or(head).split_first_chunk() else { return false };
    let aligned =
        (head.len() - rest.len() + u32::from_le_bytes(*length) as usize).is_multiple_of(8);
    let is_schema = |message: MessageRef| {
        let has_version = message.version().is_ok_and(|version| version as i16 >= 3);
        has_version
            && matches!(message.body_length(), Ok(0))
            && matches!(message.header(), Ok(Some(MessageHeaderRef::Schema(_))))
    };
    // The root table must be near the front. This check also avoids parsing text files at all.
    aligned
        && matches!(rest, [4..=64, 0, 0, 0, ..])
        && MessageRef::read_as_root(rest).is_ok_and(is_schema)
}

#[derive(Serialize, Deserialize)]
enum ArrowCounter {
    Unknown(PartBuffer, #[serde(skip)] Marker),
    Stream(Messages),
    /// The problem is that of a message that failed to parse. It is not reported at once, because a
    /// writer may omit the end mark, and the "message" is then the footer.
    File(Messages, Option<Problem>),
    Feather1,
}

impl Counter for ArrowCounter {
    fn update(&mut self, mut bytes: &[u8]) -> Result<(), Failure> {
        match self {
            ArrowCounter::Unknown(buffer, marker) => {
                if buffer.fill(&mut bytes)? {
                    let (opening, marker) = (buffer.bytes().to_vec(), std::mem::take(marker));
                    *self = match &opening[..] {
                        MAGIC => ArrowCounter::File(Messages::new(Part::Padding, marker), None),
                        other if other.starts_with(FEATHER_1_MAGIC) => ArrowCounter::Feather1,
                        _ => ArrowCounter::Stream(Messages::new(Part::Prefix, marker)),
                    };
                    self.update(&opening)?;
                    self.update(bytes)?;
                }
            }
            ArrowCounter::Stream(messages) => messages.update(bytes)?,
            ArrowCounter::File(messages, stopped @ None) => match messages.update(bytes) {
                Err(Failure::Problem(problem)) => *stopped = Some(problem),
                other => other?,
            },
            ArrowCounter::File(..) | ArrowCounter::Feather1 => {}
        }
        Ok(())
    }

    fn start_marking(&mut self, spacing: u64) {
        if let ArrowCounter::Unknown(_, marker) = self {
            *marker = Marker::new(spacing);
        }
    }

    fn finish(self: Box<Self>, tail: &dyn Tail) -> Result<Count, Failure> {
        match *self {
            ArrowCounter::Unknown(..) => Err(truncated().into()),
            ArrowCounter::Stream(messages) => Ok(finish_stream(messages)?),
            ArrowCounter::File(messages, stopped) => finish_file(messages, stopped, tail),
            ArrowCounter::Feather1 => {
                Ok(Count::unknown("Feather 1 is not Arrow IPC; save it as Feather 2"))
            }
        }
    }
}

fn truncated() -> Problem {
    Problem::truncated("the Arrow stream ends inside a message")
}

fn finish_stream(mut messages: Messages) -> Result<Count, Problem> {
    let has_end_mark = messages.part == Part::Ended;
    if !(has_end_mark || messages.part == Part::Prefix && messages.buffer.is_between()) {
        return Err(truncated());
    }
    if messages.columns.is_none() {
        return Err(Problem::corrupt("the Arrow stream has no schema"));
    }
    if messages.has_more {
        let cause = "data follows the Arrow stream's end mark, where readers stop";
        return Err(Problem::new(
            ProblemKind::Corrupt,
            cause,
            "replace the file, or keep one stream a file",
        ));
    }
    // The format lets a writer leave the mark out, so this cannot be called damage.
    let note = (!has_end_mark)
        .then(|| "the Arrow stream has no end mark, so batches may be missing".into());
    let blocks = messages.marker.finish(Framing::ArrowBatches);
    let blocks = blocks.filter(|_| !messages.has_late_dictionary);
    Ok(Count { columns: messages.columns, note, blocks, ..Count::of(messages.rows) })
}

/// Readers trust the footer, so the count is valid only if the footer lists exactly the batches
/// that were seen.
fn finish_file(
    mut messages: Messages,
    stopped: Option<Problem>,
    tail: &dyn Tail,
) -> Result<Count, Failure> {
    let bytes = match trailer::<10>(tail)? {
        Some([a, b, c, d, magic @ ..]) if magic == MAGIC => {
            footer(tail, [a, b, c, d], MAGIC, NAME)?
        }
        _ => return Err(Problem::truncated("the Arrow footer is missing").into()),
    };
    require_memory(MEMORY_PER_SCHEMA_BYTE * bytes.len())?;
    let read = || {
        let footer = FooterRef::read_as_root(&bytes).ok()?;
        let blocks = footer.record_batches().ok()?.into_iter().flatten();
        let listed = blocks
            .fold((0, 0u64), |(n, sum), block| (n + 1, sum.wrapping_add(block.offset() as u64)));
        Some((listed, schema::columns(footer.schema().ok()??, bytes.len())?))
    };
    let (listed, columns) =
        read().ok_or_else(|| Problem::corrupt("the Arrow footer is damaged"))?;
    if listed != (messages.batches, messages.offsets) {
        let mismatch =
            || Problem::corrupt("the Arrow footer does not list the batches that the file holds");
        return Err(stopped.unwrap_or_else(mismatch).into());
    }
    let blocks = messages.marker.finish(Framing::ArrowBatches);
    Ok(Count { columns: Some(columns), blocks, ..Count::of(messages.rows) })
}
