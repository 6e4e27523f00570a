//! Counts the samples of an MDS shard, the format of MosaicML Streaming.
//!
//! A shard has the number of samples, the offset of each and of the end, a JSON object that
//! describes the columns, and the samples. A sample begins with the sizes of those of its values
//! whose column has no fixed size. All the numbers take four bytes.

use serde::{Deserialize, Serialize};

use super::footer::Tail;
use super::format::{Count, Counter, Format, FormatKind};
use super::types::{self, Column};
use crate::error::Failure;
use crate::part_buffer::PartBuffer;
use crate::problem::Problem;

/// Bounds the memory for the offsets, at 256 MiB.
const MAX_SAMPLES: u32 = 1 << 26;
const MAX_CONFIG_BYTES: u64 = 4 << 20;

pub static FORMAT: Format = Format {
    name: "MDS",
    suffixes: &["mds"],
    media_type: "application/x-mds",
    kind: FormatKind::Unsigned,
    counter: |_| Box::new(MdsCounter { buffer: PartBuffer::new(4), ..MdsCounter::default() }),
};

/// The part of the format that the parser is waiting for.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum Part {
    #[default]
    SampleCount,
    Offsets,
    Config,
    /// The sizes at the start of the sample with this index.
    Sizes(usize),
    /// The rest of the last sample.
    End,
}

#[derive(Deserialize)]
struct Config {
    column_names: Vec<String>,
    column_encodings: Vec<String>,
    column_sizes: Vec<Option<u32>>,
}

#[derive(Default, Serialize, Deserialize)]
struct MdsCounter {
    buffer: PartBuffer,
    part: Part,
    offsets: Vec<u32>,
    columns: Vec<Column>,
    /// The bytes that the sizes take at the start of each sample.
    sizes_bytes: usize,
    /// The bytes of each sample's values that have a fixed size.
    fixed_bytes: u64,
}

fn damaged(what: impl std::fmt::Display) -> Problem {
    Problem::corrupt(format_args!("{what} of the MDS shard is damaged"))
}

fn numbers(bytes: &[u8]) -> impl ExactSizeIterator<Item = u32> {
    bytes.as_chunks().0.iter().map(|number| u32::from_le_bytes(*number))
}

impl Counter for MdsCounter {
    fn update(&mut self, mut bytes: &[u8]) -> Result<(), Failure> {
        while self.buffer.fill(&mut bytes)? {
            match self.part {
                Part::SampleCount if self.buffer.word() > MAX_SAMPLES => {
                    return Err(Problem::past_limit("the number of samples", "2^26").into());
                }
                Part::SampleCount => {
                    self.buffer.expect(0, 4 * (self.buffer.word() as usize + 1));
                    self.part = Part::Offsets;
                }
                Part::Offsets => self.read_offsets()?,
                Part::Config => {
                    self.read_config().ok_or_else(|| damaged("the list of columns"))?;
                    self.expect_sample(0)?;
                }
                Part::Sizes(index) => {
                    let sizes: u64 = numbers(self.buffer.bytes()).map(u64::from).sum();
                    if self.buffer.position + sizes + self.fixed_bytes != self.offset(index + 1) {
                        return Err(damaged(format_args!("sample {index}")).into());
                    }
                    self.expect_sample(index + 1)?;
                }
                Part::End if bytes.is_empty() => break,
                Part::End => return Err(Problem::corrupt("data follows the last sample").into()),
            }
        }
        Ok(())
    }

    fn finish(self: Box<Self>, _: &dyn Tail) -> Result<Count, Failure> {
        if self.part != Part::End || self.buffer.is_skipping() {
            return Err(Problem::truncated("the MDS shard ends before its last sample does").into());
        }
        Ok(Count { columns: Some(self.columns), ..Count::of(self.offsets.len() as u64 - 1) })
    }
}

impl MdsCounter {
    fn offset(&self, index: usize) -> u64 {
        self.offsets[index].into()
    }

    fn read_offsets(&mut self) -> Result<(), Failure> {
        let offsets = numbers(self.buffer.bytes());
        self.offsets.try_reserve_exact(offsets.len())?;
        self.offsets.extend(offsets);
        let length = self.offset(0).checked_sub(self.buffer.position);
        let length =
            length.filter(|length| *length <= MAX_CONFIG_BYTES && self.offsets.is_sorted());
        let length = length.ok_or_else(|| damaged("the table of offsets"))?;
        self.buffer.expect(0, length as usize);
        self.part = Part::Config;
        Ok(())
    }

    fn read_config(&mut self) -> Option<()> {
        let config: Config = serde_json::from_slice(self.buffer.bytes()).ok()?;
        let (names, sizes) = (config.column_names, config.column_sizes);
        (names.len() == sizes.len() && names.len() == config.column_encodings.len())
            .then_some(())?;
        self.sizes_bytes = 4 * sizes.iter().filter(|size| size.unwrap_or(0) == 0).count();
        self.fixed_bytes = sizes.into_iter().flatten().map(u64::from).sum();
        let kinds = config.column_encodings.iter().map(|encoding| column_type(encoding));
        self.columns =
            names.into_iter().zip(kinds).map(|(name, kind)| Column { name, kind }).collect();
        Some(())
    }

    /// Skips to the start of a sample or, after the last, to the end.
    fn expect_sample(&mut self, index: usize) -> Result<(), Problem> {
        let is_end = index + 1 == self.offsets.len();
        let skip = self.offset(index).checked_sub(self.buffer.position);
        let skip = skip.ok_or_else(|| damaged("the table of offsets"))?;
        self.buffer.expect(skip, if is_end { 0 } else { self.sizes_bytes });
        self.part = if is_end { Part::End } else { Part::Sizes(index) };
        Ok(())
    }
}

/// Spells an encoding as other formats spell that type. One that has no such type keeps its name.
fn column_type(encoding: &str) -> String {
    match encoding.split(':').collect::<Vec<_>>()[..] {
        ["str"] => "string".into(),
        ["bytes"] => "binary".into(),
        ["int"] => "int64".into(),
        ["ndarray", number, ..] => types::list(&types::of_numpy(number)),
        _ => types::of_numpy(encoding),
    }
}
