//! Counts the records of a WARC file, of every type. WET and WAT files are WARC files too.
//!
//! A record is a line such as `WARC/1.0`, lines of headers, an empty line, a block of
//! `Content-Length` bytes, and two line breaks. Every line ends in CRLF.

use data_encoding::{BASE32, HEXLOWER_PERMISSIVE};
use memchr::memmem::Finder;
use once_cell::race::OnceBox;
use serde::{Deserialize, Serialize, Serializer};
use sha1::{Digest, Sha1};

use super::footer::Tail;
use super::format::{Count, Counter, Format, FormatKind};
use super::marks::{Framing, Marker};
use crate::error::Failure;
use crate::options::Depth;
use crate::problem::Problem;

const MAGIC: &[u8] = b"WARC/";
const BLANK_LINE: &[u8] = b"\r\n\r\n";
const MAX_HEADER_BYTES: usize = 4 << 20;
/// A header that continues from an earlier piece is gathered in steps of this size.
const HEADER_STEP_BYTES: usize = 1024;

pub static FORMAT: Format = Format {
    name: "WARC",
    suffixes: &["warc", "wet", "wat"],
    media_type: "application/warc",
    kind: FormatKind::Framed {
        signature: |head| head.starts_with(b"WARC/1.0\r\n") || head.starts_with(b"WARC/1.1\r\n"),
    },
    counter: |options| {
        Box::new(WarcCounter { checks_digests: options.depth == Depth::Deep, ..Default::default() })
    },
};

/// The part of a record that the parser is waiting for.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum Part {
    #[default]
    Header,
    /// This many bytes of the block.
    Block(u64),
    /// The line breaks after the block, of which this many bytes have been seen.
    Ending(usize),
}

#[derive(Default, Serialize, Deserialize)]
struct WarcCounter {
    checks_digests: bool,
    part: Part,
    /// The start of a header that continues in the next piece.
    header: Vec<u8>,
    records: u64,
    /// The hash of the block so far, and the digest that its header states.
    #[serde(serialize_with = "save_if_none", skip_deserializing)]
    digest: Option<(Sha1, Vec<u8>)>,
    /// The bytes up to the end of the current piece.
    seen: u64,
    #[serde(skip)]
    marker: Marker,
}

/// A hash in progress cannot be saved, so a scan does not resume from inside its block.
fn save_if_none<T, S: Serializer>(value: &Option<T>, out: S) -> Result<S::Ok, S::Error> {
    if value.is_some() {
        Err(serde::ser::Error::custom("inside a block"))
    } else {
        out.serialize_unit()
    }
}

/// The length of the header at the start of `bytes`, with its empty line.
fn header_length(bytes: &[u8]) -> Option<usize> {
    static FINDER: OnceBox<Finder> = OnceBox::new();
    let finder = FINDER.get_or_init(|| Box::new(Finder::new(BLANK_LINE)));
    finder.find(bytes).map(|at| at + BLANK_LINE.len())
}

/// The value of a field. `name` ends in its colon. Writers put the length last, so the search runs
/// backwards.
fn field<'a>(header: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    let mut end = header.len() - BLANK_LINE.len();
    while let Some(at) = memchr::memrchr(b'\n', &header[..end]) {
        let (found, value) = header[at + 1..end].split_at_checked(name.len()).unwrap_or_default();
        if found.eq_ignore_ascii_case(name) {
            return Some(value.trim_ascii());
        }
        end = at;
    }
    None
}

/// The SHA-1 of the block, if the header states one.
fn stated_digest(header: &[u8]) -> Option<Vec<u8>> {
    let (algorithm, digest) = field(header, b"WARC-Block-Digest:")?.split_at_checked(5)?;
    let digest = algorithm.eq_ignore_ascii_case(b"sha1:").then(|| digest.to_ascii_uppercase())?;
    if digest.len() == 32 { BASE32 } else { HEXLOWER_PERMISSIVE }.decode(&digest).ok()
}

impl Counter for WarcCounter {
    fn update(&mut self, mut bytes: &[u8]) -> Result<(), Failure> {
        self.seen += bytes.len() as u64;
        while let Some(&next) = bytes.first() {
            match self.part {
                Part::Header if self.header.is_empty() && matches!(next, b'\r' | b'\n') => {
                    bytes = &bytes[1..];
                }
                Part::Header => self.read_header(&mut bytes)?,
                Part::Block(unread) => {
                    let block;
                    (block, bytes) = bytes.split_at(unread.min(bytes.len() as u64) as usize);
                    if let Some((hash, _)) = &mut self.digest {
                        hash.update(block);
                    }
                    let unread = unread - block.len() as u64;
                    self.part = if unread == 0 { Part::Ending(0) } else { Part::Block(unread) };
                }
                Part::Ending(seen) if next != BLANK_LINE[seen] => {
                    return Err(self
                        .damaged(next, "does not end where its Content-Length says")
                        .into());
                }
                Part::Ending(seen) => {
                    (self.part, bytes) = (Part::Ending(seen + 1), &bytes[1..]);
                    if seen + 1 == BLANK_LINE.len() {
                        self.end_record()?;
                        self.marker.offer(self.records, self.seen - bytes.len() as u64);
                    }
                }
            }
        }
        Ok(())
    }

    fn start_marking(&mut self, spacing: u64) {
        self.marker = Marker::from_start(spacing);
    }

    fn finish(mut self: Box<Self>, _: &dyn Tail) -> Result<Count, Failure> {
        if self.part == Part::Header && self.header.is_empty() {
            return Ok(Count {
                blocks: self.marker.finish(Framing::Warc),
                ..Count::of(self.records)
            });
        }
        let cause = format_args!("the file ends inside WARC record {}", self.records + 1);
        Err(Problem::truncated(cause).into())
    }
}

impl WarcCounter {
    fn read_header(&mut self, bytes: &mut &[u8]) -> Result<(), Problem> {
        if self.header.is_empty()
            && bytes.starts_with(MAGIC)
            && let Some(length) = header_length(&bytes[..bytes.len().min(MAX_HEADER_BYTES)])
        {
            return self.begin_block(bytes.split_off(..length).expect("a header within the bytes"));
        }
        let held = self.header.len();
        let step = bytes.len().min(HEADER_STEP_BYTES).min(MAX_HEADER_BYTES - held);
        self.header.extend_from_slice(&bytes[..step]);
        if let Some((wrong, _)) =
            self.header.iter().zip(MAGIC).find(|(found, right)| found != right)
        {
            return Err(self.damaged(*wrong, "does not begin with a WARC version"));
        }
        let searched = held.saturating_sub(BLANK_LINE.len() - 1);
        let length = header_length(&self.header[searched..]).map(|length| searched + length);
        *bytes = &bytes[length.map_or(step, |length| length - held)..];
        match length {
            Some(length) => {
                let header = std::mem::take(&mut self.header);
                self.begin_block(&header[..length])
            }
            None if self.header.len() == MAX_HEADER_BYTES => {
                Err(Problem::past_limit("a WARC header", "4 MiB"))
            }
            None => Ok(()),
        }
    }

    fn begin_block(&mut self, header: &[u8]) -> Result<(), Problem> {
        let digits = field(header, b"Content-Length:").filter(|digits| !digits.starts_with(b"+"));
        let length = digits.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
        self.part =
            Part::Block(length.ok_or_else(|| self.damaged(1, "has no valid Content-Length"))?);
        if self.checks_digests {
            self.digest = stated_digest(header).map(|stated| (Sha1::new(), stated));
        }
        Ok(())
    }

    fn end_record(&mut self) -> Result<(), Problem> {
        if self.digest.take().is_some_and(|(hash, stated)| hash.finalize()[..] != stated[..]) {
            return Err(self.damaged(1, "does not match its WARC-Block-Digest"));
        }
        (self.records, self.part) = (self.records + 1, Part::Header);
        Ok(())
    }

    /// The problem of the current record, which has the byte `found` where it went wrong.
    fn damaged(&self, found: u8, fault: &str) -> Problem {
        let record = format!("WARC record {}", self.records + 1);
        if found == 0 {
            Problem::zero_filled(record)
        } else {
            Problem::corrupt(format_args!("{record} {fault}"))
        }
    }
}
