//! Counts the records of a TFRecord file, and checks their CRCs.
//!
//! A record is eight bytes of length, the CRC of those, the data, and the CRC of the data.

use crc_fast::{CrcAlgorithm, Digest, crc32_iscsi};
use serde::{Deserialize, Serialize};

use super::footer::Tail;
use super::format::{Count, Counter, Format, FormatKind};
use super::marks::{Framing, Marker};
use crate::error::Failure;
use crate::part_buffer::PartBuffer;
use crate::problem::Problem;

const HEADER_BYTES: usize = 12;
/// The state of a CRC-32C before any data.
const CRC_START: u32 = u32::MAX;

pub static FORMAT: Format = Format {
    name: "TFRecord",
    suffixes: &["tfrecord", "tfrecords", "tfrec"],
    media_type: "application/x-tfrecord",
    kind: FormatKind::Binary { signature: |head| data_length(head).is_some(), has_footer: false },
    counter: |_| {
        Box::new(RecordCounter {
            buffer: PartBuffer::new(HEADER_BYTES),
            part: Part::Header,
            records: 0,
            seen: 0,
            marker: Marker::default(),
        })
    },
};

/// TensorFlow stores each CRC rotated and offset, in case the data itself holds CRCs.
fn matches(crc: u32, stored: &[u8]) -> bool {
    stored.starts_with(&crc.rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes())
}

/// The length that the header at the start of `bytes` gives, if it is whole and its CRC is right.
fn data_length(bytes: &[u8]) -> Option<u64> {
    let (length, crc) = bytes.split_first_chunk()?;
    matches(crc32_iscsi(length), crc).then_some(u64::from_le_bytes(*length))
}

/// The bytes after the first record, if that record is all there and sound.
fn after_record(bytes: &[u8]) -> Option<&[u8]> {
    let length = usize::try_from(data_length(bytes)?).ok()?;
    let (data, rest) = bytes[HEADER_BYTES..].split_at_checked(length)?;
    matches(crc32_iscsi(data), rest).then(|| &rest[4..])
}

/// The part of a record that the parser is waiting for.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Part {
    Header,
    Data {
        unread: u64,
        crc_state: u32,
    },
    Checksum(u32),
    /// The whole file is one zlib stream, which TensorFlow offers beside gzip.
    Zlib,
}

#[derive(Serialize, Deserialize)]
struct RecordCounter {
    buffer: PartBuffer,
    part: Part,
    records: u64,
    /// The bytes up to the end of the current piece.
    seen: u64,
    #[serde(skip)]
    marker: Marker,
}

impl Counter for RecordCounter {
    fn update(&mut self, mut bytes: &[u8]) -> Result<(), Failure> {
        self.seen += bytes.len() as u64;
        while !bytes.is_empty() {
            // Most records lie within one piece, and need no copying and no saved state.
            if self.part == Part::Header && self.buffer.is_between() {
                while let Some(rest) = after_record(bytes) {
                    (self.records, bytes) = (self.records + 1, rest);
                    self.marker.offer(self.records, self.seen - bytes.len() as u64);
                }
            }
            match self.part {
                Part::Zlib => break,
                Part::Data { unread, crc_state } => {
                    let data;
                    (data, bytes) = bytes.split_at(unread.min(bytes.len() as u64) as usize);
                    let mut crc =
                        Digest::new_with_init_state(CrcAlgorithm::Crc32Iscsi, crc_state.into());
                    crc.update(data);
                    self.part = match unread - data.len() as u64 {
                        0 => Part::Checksum(crc.finalize() as u32),
                        unread => Part::Data { unread, crc_state: crc.get_state() as u32 },
                    };
                }
                _ if !self.buffer.fill(&mut bytes)? => break,
                Part::Header => {
                    self.part = self.after_header()?;
                    self.buffer.expect(0, 4);
                }
                Part::Checksum(crc) if matches(crc, self.buffer.bytes()) => {
                    (self.records, self.part) = (self.records + 1, Part::Header);
                    self.marker.offer(self.records, self.seen - bytes.len() as u64);
                    self.buffer.expect(0, HEADER_BYTES);
                }
                Part::Checksum(_) => return Err(self.failed("the data").into()),
            }
        }
        Ok(())
    }

    fn start_marking(&mut self, spacing: u64) {
        self.marker = Marker::from_start(spacing);
    }

    fn finish(mut self: Box<Self>, _: &dyn Tail) -> Result<Count, Failure> {
        match self.part {
            Part::Header if self.buffer.is_between() => Ok(Count {
                blocks: self.marker.finish(Framing::TfRecord),
                ..Count::of(self.records)
            }),
            Part::Zlib => Ok(Count::unknown("it is compressed with zlib; write it with GZIP")),
            _ => {
                let cause = format_args!("the file ends inside record {}", self.records + 1);
                Err(Problem::truncated(cause).into())
            }
        }
    }
}

impl RecordCounter {
    fn after_header(&self) -> Result<Part, Problem> {
        let header = self.buffer.bytes();
        // The high bytes of a length are zero, so a damaged one is not taken for a zlib stream.
        let is_zlib =
            matches!(header, [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..]) && header[4..8] != [0; 4];
        match data_length(header) {
            Some(unread) => Ok(Part::Data { unread, crc_state: CRC_START }),
            None if is_zlib && self.records == 0 => Ok(Part::Zlib),
            None => Err(self.failed("the length")),
        }
    }

    fn failed(&self, what: &str) -> Problem {
        let record = format!("record {}", self.records + 1);
        if self.buffer.bytes().iter().all(|byte| *byte == 0) {
            return Problem::zero_filled(record);
        }
        Problem::corrupt(format_args!("{what} of {record} fails its CRC"))
    }
}
