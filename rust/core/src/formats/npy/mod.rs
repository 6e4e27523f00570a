//! Counts the rows of NumPy's `.npy`, versions 1 to 3. The row count is the length of the first
//! axis.

mod literal;

use serde::{Deserialize, Serialize};

use super::footer::Tail;
use super::format::{Count, Counter, Format, FormatKind};
use crate::error::Failure;
use crate::part_buffer::PartBuffer;
use crate::problem::Problem;
use literal::Literal;

const MAGIC: &[u8] = b"\x93NUMPY";
/// Bounds the memory for the header, whose length comes from the file.
const MAX_HEADER_BYTES: usize = 4 << 20;

pub static FORMAT: Format = Format {
    name: "NumPy",
    suffixes: &["npy"],
    media_type: "application/x-npy",
    kind: FormatKind::Binary { signature: |head| head.starts_with(MAGIC), has_footer: false },
    counter: |options| {
        let (buffer, counts_tokens) = (PartBuffer::new(8), options.format.tokens.is_some());
        Box::new(NpyCounter { buffer, part: Part::Version, last_extra: None, counts_tokens })
    },
};

/// One wrong byte is allowed, so that damage there is reported and not taken for raw tokens.
pub fn has_header(head: &[u8]) -> bool {
    head.iter().zip(MAGIC).filter(|(found, right)| found == right).count() >= MAGIC.len() - 1
}

/// The part of the format that the parser is waiting for.
#[derive(Serialize, Deserialize)]
enum Part {
    Version,
    Length,
    Header,
    Data(Array),
    /// The file has no header. Token files are often raw memory maps with this suffix.
    Raw,
    /// As for `Raw`, but it begins with zeros. Tokens may begin with a few, but hardly 64.
    Zeros,
}

#[derive(Serialize, Deserialize)]
struct Array {
    rows: Option<u64>,
    /// The size of the array's data, or None for pickled objects.
    bytes: Option<u64>,
    /// The number of elements, if they are integers.
    integers: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct NpyCounter {
    buffer: PartBuffer,
    part: Part,
    /// The last byte seen beyond the size that the header declares.
    last_extra: Option<u8>,
    /// Whether the user has said that the arrays hold tokens.
    counts_tokens: bool,
}

fn damaged() -> Problem {
    Problem::corrupt("the NumPy header is damaged")
}

impl Counter for NpyCounter {
    fn update(&mut self, mut bytes: &[u8]) -> Result<(), Failure> {
        while self.buffer.fill(&mut bytes)? {
            let part = self.buffer.bytes();
            let (next, skip, wanted) = match self.part {
                Part::Version if part == [0; 8] => (Part::Zeros, 0, 56),
                Part::Zeros if part.iter().any(|byte| *byte != 0) => (Part::Raw, 0, 0),
                Part::Version if !has_header(part) => (Part::Raw, 0, 0),
                Part::Version if !part.starts_with(MAGIC) => return Err(damaged().into()),
                Part::Version if part[6] == 1 => (Part::Length, 0, 2),
                Part::Version if matches!(part[6], 2 | 3) => (Part::Length, 0, 4),
                Part::Version => return Err(damaged().into()),
                Part::Length => {
                    let length = part.iter().rev().fold(0, |n, byte| n << 8 | usize::from(*byte));
                    if length > MAX_HEADER_BYTES {
                        return Err(Problem::past_limit("the NumPy header", "4 MiB").into());
                    }
                    (Part::Header, 0, length)
                }
                Part::Header => {
                    let array = parse_header(part).ok_or_else(damaged)?;
                    let skip = array.bytes.unwrap_or(0);
                    (Part::Data(array), skip, 0)
                }
                Part::Data(_) | Part::Raw | Part::Zeros => {
                    self.last_extra = bytes.last().copied().or(self.last_extra);
                    break;
                }
            };
            self.part = next;
            self.buffer.expect(skip, wanted);
        }
        Ok(())
    }

    fn finish(self: Box<Self>, _: &dyn Tail) -> Result<Count, Failure> {
        match self.part {
            // A pickle ends with a full stop.
            Part::Data(Array { rows, bytes, integers })
                if !self.buffer.is_skipping()
                    && (bytes.is_some() || self.last_extra == Some(b'.')) =>
            {
                let note = "more data follows the array, and only the first array is counted";
                let note = (self.last_extra.is_some() && bytes.is_some()).then(|| note.to_owned());
                let tokens = integers.filter(|_| self.counts_tokens);
                Ok(Count { rows, tokens, note, ..Count::default() })
            }
            Part::Raw => Ok(Count::unknown(
                "it has no NumPy header; if it holds tokens, give their type, as in \
                tokens=\"uint16\" (--tokens uint16)",
            )),
            Part::Zeros => Err(Problem::zero_filled("the NumPy header").into()),
            _ => Err(Problem::truncated("the file ends before the NumPy array does").into()),
        }
    }
}

/// Parses the header. Returns None if it is damaged.
fn parse_header(header: &[u8]) -> Option<Array> {
    let Literal::Items(entries) = literal::parse(header)? else { return None };
    let value = |key: &[u8]| {
        let is_key = |pair: &&[Literal; 2]| matches!(pair[0], Literal::Text(text) if text == key);
        entries.as_chunks().0.iter().find(is_key).map(|pair| &pair[1])
    };
    let shape = axes(value(b"shape")?)?;
    let mut pickled = false;
    let descr = value(b"descr")?;
    let bytes = product(item_size(descr, &mut pickled)?, &shape)?;
    let integers =
        product(1, &shape).filter(|_| matches!(descr, Literal::Text([_, b'i' | b'u', ..])));
    Some(Array { rows: shape.first().copied(), bytes: (!pickled).then_some(bytes), integers })
}

fn axes(shape: &Literal) -> Option<Vec<u64>> {
    let length = |axis: &Literal| if let Literal::Number(n) = axis { Some(*n) } else { None };
    match shape {
        Literal::Items(items) => items.iter().map(length).collect(),
        other => Some(vec![length(other)?]),
    }
}

fn product(item: u64, axes: &[u64]) -> Option<u64> {
    axes.iter().try_fold(item, |total, axis| total.checked_mul(*axis))
}

/// The bytes of one element of a type such as `'<f4'` or `[('x', '<i8', (3,))]`.
fn item_size(descr: &Literal, pickled: &mut bool) -> Option<u64> {
    match descr {
        Literal::Text(text) => {
            let code = str::from_utf8(text).ok()?.trim_start_matches(['<', '>', '|', '=']);
            let (kind, size) = code.split_at_checked(1)?;
            *pickled |= kind == "O";
            let size: u64 = if kind == "O" { 0 } else { size.split('[').next()?.parse().ok()? };
            size.checked_mul(if kind == "U" { 4 } else { 1 })
        }
        Literal::Items(fields) => fields.iter().try_fold(0u64, |total, field| {
            let Literal::Items(parts) = field else { return None };
            let shape = parts.get(2).map_or(Some(Vec::new()), axes)?;
            total.checked_add(product(item_size(parts.get(1)?, pickled)?, &shape)?)
        }),
        Literal::Number(_) | Literal::Word => None,
    }
}
