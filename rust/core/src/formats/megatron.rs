//! Counts the sequences and tokens that a Megatron `.idx` lists. The tokens themselves are in the
//! `.bin` beside it, to which the Python layer gives these counts.
//!
//! After the header come each sequence's length (4 bytes), each sequence's offset in the `.bin`
//! (8), each document's first sequence (8) and, in multimodal data, each sequence's mode (1).

use serde::{Deserialize, Serialize};

use super::footer::Tail;
use super::format::{Count, Counter, Format, FormatKind};
use super::tokens;
use crate::error::Failure;
use crate::options::NumberType;
use crate::part_buffer::PartBuffer;
use crate::problem::Problem;

/// The magic number and the version.
const OPENING: &[u8] = b"MMIDIDX\0\0\x01\0\0\0\0\0\0\0";
/// The opening, a code for the tokens' type, and the numbers of sequences and of documents.
const HEADER_BYTES: usize = 34;
/// The most entries that are examined at a time.
const BLOCK_ENTRIES: u64 = 4096;

pub static FORMAT: Format = Format {
    name: "Megatron index",
    // Many other formats use `.idx`, so only the content tells.
    suffixes: &[],
    media_type: "application/x-megatron-index",
    kind: FormatKind::Binary { signature: is_nearly_opening, has_footer: false },
    counter: |_| {
        Box::new(IndexCounter { buffer: PartBuffer::new(HEADER_BYTES), ..IndexCounter::default() })
    },
};

/// One wrong byte is allowed, so that damage there is reported and not taken for another format.
fn is_nearly_opening(head: &[u8]) -> bool {
    head.len() > 8 && head.iter().zip(OPENING).filter(|(found, right)| found != right).count() < 2
}

/// The part of the format that the parser is waiting for.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum Part {
    #[default]
    Header,
    Lengths,
    Offsets,
    Documents,
    Ended,
    /// fairseq's index has the same opening, but no documents.
    Fairseq,
}

#[derive(Default, Serialize, Deserialize)]
struct IndexCounter {
    buffer: PartBuffer,
    part: Part,
    kind: Option<NumberType>,
    sequences: u64,
    documents: u64,
    /// The entries of the current part that have not been asked for yet.
    unread: u64,
    tokens: u64,
    /// Hashes of the offsets that the lengths imply, and of those that are stored. Comparing them
    /// saves holding an offset for each sequence.
    implied_offsets: u64,
    stored_offsets: u64,
    last_document: u64,
    size: u64,
}

/// Adds a number to a running hash. The factor is odd, so any one wrong number changes the result.
fn mix(hash: u64, number: u64) -> u64 {
    (hash.rotate_left(29) ^ number).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn damaged(what: &str) -> Problem {
    Problem::corrupt(format_args!("the Megatron index has {what}"))
}

impl Counter for IndexCounter {
    fn update(&mut self, mut bytes: &[u8]) -> Result<(), Failure> {
        self.size += bytes.len() as u64;
        while !matches!(self.part, Part::Ended | Part::Fairseq) && self.buffer.fill(&mut bytes)? {
            if self.part == Part::Header { self.header() } else { self.entries() }?;
            while self.unread == 0 && !matches!(self.part, Part::Ended | Part::Fairseq) {
                (self.part, self.unread) = match self.part {
                    Part::Header => (Part::Lengths, self.sequences),
                    Part::Lengths => (Part::Offsets, self.sequences),
                    Part::Offsets => (Part::Documents, self.documents),
                    _ => (Part::Ended, 0),
                };
            }
            let count = self.unread.min(BLOCK_ENTRIES);
            self.unread -= count;
            self.buffer.expect(0, count as usize * if self.part == Part::Lengths { 4 } else { 8 });
        }
        Ok(())
    }

    fn finish(self: Box<Self>, _: &dyn Tail) -> Result<Count, Failure> {
        let extra = self.size - self.buffer.position;
        let fairseq_size =
            self.sequences.saturating_mul(12).saturating_add(HEADER_BYTES as u64 - 8);
        match (self.part, self.kind) {
            (Part::Fairseq, _) if self.size == fairseq_size => {
                Ok(Count::unknown("the index is fairseq's, not Megatron's"))
            }
            (Part::Fairseq, _) => Err(damaged("more documents than sequences").into()),
            (Part::Ended, _) if self.implied_offsets != self.stored_offsets => {
                Err(damaged("offsets that do not follow from its lengths").into())
            }
            (Part::Ended, Some(kind)) if extra == 0 || extra == self.sequences => {
                Ok(tokens::count(self.sequences, self.tokens, kind))
            }
            (Part::Ended, _) => Err(damaged("more bytes than its header accounts for").into()),
            _ => Err(Problem::truncated("the Megatron index ends early").into()),
        }
    }
}

impl IndexCounter {
    fn header(&mut self) -> Result<(), Problem> {
        use NumberType::*;
        let header =
            self.buffer.bytes().strip_prefix(OPENING).ok_or(damaged("a damaged header"))?;
        let (counts, _) = header[1..].as_chunks();
        (self.sequences, self.documents) =
            (u64::from_le_bytes(counts[0]), u64::from_le_bytes(counts[1]));
        // In place of the documents, fairseq has two lengths, which read as one huge number.
        if self.documents > self.sequences.max(u32::MAX.into()) {
            self.part = Part::Fairseq;
            return Ok(());
        }
        let kinds = [Uint8, Int8, Int16, Int32, Int64, Float64, Float32, Uint16];
        let kind = kinds.get(usize::from(header[0]).wrapping_sub(1));
        self.kind = Some(*kind.ok_or(damaged("an unknown type of token"))?);
        Ok(())
    }

    fn entries(&mut self) -> Result<(), Problem> {
        let (bytes, token_bytes) = (self.buffer.bytes(), self.kind.map_or(0, NumberType::size));
        let mut wide = bytes.as_chunks().0.iter().map(|entry| u64::from_le_bytes(*entry));
        match self.part {
            Part::Lengths => {
                for length in bytes.as_chunks().0.iter().map(|entry| i32::from_le_bytes(*entry)) {
                    let offset = self.tokens.wrapping_mul(token_bytes);
                    self.implied_offsets = mix(self.implied_offsets, offset);
                    let length = u64::try_from(length).map_err(|_| damaged("a negative length"))?;
                    self.tokens = self.tokens.saturating_add(length);
                }
            }
            Part::Offsets => self.stored_offsets = wide.fold(self.stored_offsets, mix),
            _ => {
                let in_order = |last, next| (last..=self.sequences).contains(&next).then_some(next);
                let last = wide.try_fold(self.last_document, in_order);
                self.last_document =
                    last.ok_or_else(|| damaged("documents that are out of order"))?;
            }
        }
        Ok(())
    }
}
