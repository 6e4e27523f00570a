//! Counts the samples of a WebDataset tar archive. A sample is a run of consecutive files whose
//! paths are equal up to the first dot of the base name.

use std::collections::HashSet;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use serde::{Deserialize, Serialize, Serializer};

use super::footer::Tail;
use super::format::{Count, Counter, Format, FormatKind};
use super::marks::{Framing, Marker};
use crate::error::Failure;
use crate::part_buffer::PartBuffer;
use crate::problem::{Problem, ProblemKind};

pub static FORMAT: Format = Format {
    name: "tar",
    suffixes: &["tar"],
    media_type: "application/x-tar",
    kind: FormatKind::Binary {
        signature: |head| {
            head.get(..BLOCK)
                .is_some_and(|h| h[257..].starts_with(b"ustar") && has_valid_checksum(h))
        },
        has_footer: false,
    },
    counter: |_| Box::new(TarCounter { buffer: PartBuffer::new(BLOCK), ..TarCounter::default() }),
};

/// The size of a header, and the unit to which data is padded.
const BLOCK: usize = 512;
/// The longest pax header or GNU long name.
const MAX_EXTENSION_BYTES: u64 = 16 << 20;
/// Writers pad an archive with zeros to a whole record. This is the default size, `tar -b 20`.
const DEFAULT_RECORD: u64 = 10 << 10;
/// The record size of `tar -b 256`.
const MAX_USUAL_RECORD: u64 = 128 << 10;
/// The record size of `tar -b 65536`.
const MAX_RECORD: u64 = 32 << 20;
/// Bounds the memory for finding a sample whose files lie apart, at about 40 MB.
const MAX_REMEMBERED_NAMES: usize = 3 << 20;

/// The part of the format that the parser is waiting for.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum Part {
    #[default]
    Header,
    LongName,
    Pax,
    /// A continuation of a GNU sparse file's map, which is followed by this many bytes of data.
    SparseMap(u64),
    Ended,
}

#[derive(Default, Serialize, Deserialize)]
struct TarCounter {
    buffer: PartBuffer,
    part: Part,
    /// The next member's name and size, if an extension header has given them.
    next_name: Option<Vec<u8>>,
    next_size: Option<u64>,
    /// The path of the current sample, without suffixes.
    key: Vec<u8>,
    samples: u64,
    /// Hashes of the keys and of the whole paths so far.
    #[serde(serialize_with = "save_if_few")]
    names: HashSet<u64, FixedState>,
    /// Whether an earlier sample had the current key too.
    is_repeat: bool,
    /// The number of links and of files without a suffix, which belong to no sample.
    skipped: u64,
    /// The zeros after the first block of the end mark.
    padding: u64,
    /// The number of zeros just before `padding`, up to two blocks.
    zeros: usize,
    /// Where the current member's first header is, which may be an extension header.
    member_start: Option<u64>,
    #[serde(skip)]
    marker: Marker,
}

/// A scan saves its place twice a second, which must stay cheap. So it cannot resume from far into
/// an archive of very many files.
fn save_if_few<S: Serializer>(names: &HashSet<u64, FixedState>, out: S) -> Result<S::Ok, S::Error> {
    if names.len() > 1 << 16 {
        Err(serde::ser::Error::custom("too many"))
    } else {
        names.serialize(out)
    }
}

impl Counter for TarCounter {
    fn update(&mut self, mut bytes: &[u8]) -> Result<(), Failure> {
        let piece = bytes;
        while self.part != Part::Ended && self.buffer.fill(&mut bytes)? {
            let padding = self.buffer.position.wrapping_neg() % BLOCK as u64;
            let (part, skip, wanted) = match self.part {
                Part::LongName => {
                    self.next_name = Some(until_nul(self.buffer.bytes()).to_vec());
                    (Part::Header, padding, BLOCK)
                }
                Part::Pax => {
                    self.pax().ok_or_else(|| self.damaged("pax header"))?;
                    (Part::Header, padding, BLOCK)
                }
                Part::SparseMap(_) if self.buffer.bytes()[504] != 0 => (self.part, 0, BLOCK),
                Part::SparseMap(data) => (Part::Header, data, BLOCK),
                Part::Header | Part::Ended => self.header()?,
            };
            self.part = part;
            self.buffer.expect(skip, wanted);
        }
        let used = &piece[..piece.len() - bytes.len()];
        let zeros = used.iter().rev().take(2 * BLOCK).take_while(|byte| **byte == 0).count();
        self.zeros = (if zeros == used.len() { self.zeros + zeros } else { zeros }).min(2 * BLOCK);
        if self.part == Part::Ended && bytes.iter().any(|byte| *byte != 0) {
            let cause = "data follows the archive's end mark, where readers stop";
            let remedy = "replace the file, or if it was joined with cat, join it with `tar -A`";
            return Err(Problem::new(ProblemKind::Corrupt, cause, remedy).into());
        }
        self.padding += bytes.len() as u64;
        Ok(())
    }

    fn start_marking(&mut self, spacing: u64) {
        self.marker = Marker::from_start(spacing);
    }

    fn finish(mut self: Box<Self>, _: &dyn Tail) -> Result<Count, Failure> {
        if self.part != Part::Ended {
            let location =
                if self.buffer.is_skipping() { "inside a member" } else { "before its end mark" };
            return Err(Problem::truncated(format_args!("the tar archive ends {location}")).into());
        }
        let padding_note = self.check_padding()?;
        let count = self.skipped;
        let note = (count > 0).then(|| {
            format!("links and files with no suffix belong to no sample ({count} of them)")
        });
        let note = padding_note.into_iter().chain(note).reduce(|a, b| format!("{a}; {b}"));
        Ok(Count { note, blocks: self.marker.finish(Framing::Tar), ..Count::of(self.samples) })
    }
}

impl TarCounter {
    /// Tells the padding of the last record from the zeros of an unfinished download. Returns a
    /// note if it could be either.
    fn check_padding(&self) -> Result<Option<String>, Problem> {
        let size = self.buffer.position + self.padding;
        let filler = self.padding.saturating_sub(BLOCK as u64);
        if filler <= DEFAULT_RECORD || size.is_multiple_of(filler.next_power_of_two()) {
            return Ok(None);
        }
        let zero_filled = || Problem::zero_filled("the tar archive");
        let mut records = (BLOCK as u64..=MAX_RECORD).step_by(BLOCK);
        let record = records.find(|record| *record > filler && size.is_multiple_of(*record));
        let is_unusual = record.ok_or_else(zero_filled)? > MAX_USUAL_RECORD;
        // A download seldom stops just between two members.
        let member_ends_in_zeros = self.zeros == 2 * BLOCK;
        if is_unusual && member_ends_in_zeros {
            return Err(zero_filled());
        }
        let note = "the tar archive ends in many zeros, as with a large blocking factor or an \
            unfinished download; check that its last sample is there";
        Ok((is_unusual || member_ends_in_zeros).then(|| note.into()))
    }

    fn damaged(&self, what: &str) -> Problem {
        let start = self.buffer.position - self.buffer.bytes().len() as u64;
        Problem::corrupt(format_args!("the {what} at byte {start} is damaged"))
    }

    /// Handles a header block. Returns the next part, the bytes to skip before it, and its length.
    fn header(&mut self) -> Result<(Part, u64, usize), Problem> {
        let header = self.buffer.bytes();
        if header.iter().all(|byte| *byte == 0) {
            return Ok((Part::Ended, 0, 0));
        }
        let size = number(&header[124..136]).filter(|_| has_valid_checksum(header));
        let size = size.ok_or_else(|| self.damaged("tar header"))?;
        let padded = |size: u64| size.checked_next_multiple_of(BLOCK as u64).unwrap_or(u64::MAX);
        let kind = header[156];
        let start = *self.member_start.get_or_insert(self.buffer.position - BLOCK as u64);
        match kind {
            b'L' | b'x' | b'X' if size > MAX_EXTENSION_BYTES => {
                return Err(Problem::past_limit("an extended tar header", "16 MiB"));
            }
            b'L' => return Ok((Part::LongName, 0, size as usize)),
            b'x' | b'X' => return Ok((Part::Pax, 0, size as usize)),
            b'K' | b'g' => return Ok((Part::Header, padded(size), BLOCK)),
            _ => {}
        }

        let name = self.next_name.take().unwrap_or_else(|| stored_name(header));
        let size = self.next_size.take().unwrap_or(size);
        let has_sparse_map = kind == b'S' && header[482] != 0;
        let samples_before = self.samples;
        if matches!(kind, 0 | b'0' | b'7' | b'S') {
            self.file(&name)?;
        }
        if self.samples > samples_before {
            self.marker.offer(samples_before, start);
        }
        self.member_start = None;
        self.skipped += u64::from(matches!(kind, b'1' | b'2'));
        Ok(match kind {
            // Links, devices and folders have no data, whatever their size says.
            b'1'..=b'6' => (Part::Header, 0, BLOCK),
            _ if has_sparse_map => (Part::SparseMap(padded(size)), 0, BLOCK),
            _ => (Part::Header, padded(size), BLOCK),
        })
    }

    /// Reads records of the form `length key=value\n`.
    fn pax(&mut self) -> Option<()> {
        let decimal = |digits: &[u8]| str::from_utf8(digits).ok()?.parse::<u64>().ok();
        let mut rest = self.buffer.bytes();
        let mut sparse_name = None;
        while rest.first().is_some_and(|byte| *byte != 0) {
            let space = memchr::memchr(b' ', rest)?;
            let (record, after) = rest.split_at_checked(decimal(&rest[..space])? as usize)?;
            let record = record.get(space + 1..)?.strip_suffix(b"\n")?;
            let (key, value) = record.split_at(memchr::memchr(b'=', record)? + 1);
            match key {
                b"path=" => self.next_name = Some(value.to_vec()),
                b"GNU.sparse.name=" => sparse_name = Some(value.to_vec()),
                b"size=" => self.next_size = Some(decimal(value)?),
                _ => {}
            }
            rest = after;
        }
        self.next_name = sparse_name.or(self.next_name.take());
        Some(())
    }

    /// Counts a regular file. Like WebDataset, it skips files without a suffix and `__metadata__`
    /// entries. It also skips hidden files, because the `._x` files that macOS adds would otherwise
    /// split every sample.
    fn file(&mut self, path: &[u8]) -> Result<(), Problem> {
        let base = memchr::memrchr(b'/', path).map_or(0, |slash| slash + 1);
        let first_component = &path[..memchr::memchr(b'/', path).unwrap_or(path.len())];
        if base == path.len()
            || first_component.len() >= 4
                && first_component.starts_with(b"__")
                && first_component.ends_with(b"__")
        {
            return Ok(());
        }
        match memchr::memchr(b'.', &path[base..]) {
            None => self.skipped += 1,
            Some(0) => {}
            Some(dot) => return self.add_to_sample(&path[..base + dot], path),
        }
        Ok(())
    }

    /// A whole sample may be there twice. But if a key comes back with a new suffix, its files were
    /// packed apart, and readers would give each part as a sample.
    fn add_to_sample(&mut self, key: &[u8], path: &[u8]) -> Result<(), Problem> {
        if self.key != key {
            key.clone_into(&mut self.key);
            self.samples += 1;
            self.is_repeat = !self.remember(key);
        }
        if self.remember(path) && self.is_repeat && self.names.len() < MAX_REMEMBERED_NAMES {
            let cause =
                format_args!("the files of the sample {} are not adjacent", key.escape_ascii());
            let remedy = "pack them in order, as `tar --sort=name` does";
            return Err(Problem::new(ProblemKind::Corrupt, cause, remedy));
        }
        Ok(())
    }

    /// Returns whether the name is new.
    fn remember(&mut self, name: &[u8]) -> bool {
        self.names.len() == MAX_REMEMBERED_NAMES
            || self.names.insert(FixedState::default().hash_one(name))
    }
}

fn until_nul(field: &[u8]) -> &[u8] {
    &field[..memchr::memchr(0, field).unwrap_or(field.len())]
}

fn stored_name(header: &[u8]) -> Vec<u8> {
    let (name, prefix) = (until_nul(&header[..100]), until_nul(&header[345..500]));
    // GNU headers, whose magic ends in a space, keep other things where the prefix would be.
    if header[257..].starts_with(b"ustar\0") && !prefix.is_empty() {
        [prefix, name].join(&b'/')
    } else {
        name.to_vec()
    }
}

/// Parses a numeric field: octal text, or base 256 after a leading 0x80.
fn number(field: &[u8]) -> Option<u64> {
    if let [0x80, digits @ ..] = field {
        return digits
            .iter()
            .try_fold(0u64, |n, digit| Some(n.checked_mul(256)? + u64::from(*digit)));
    }
    let digits = until_nul(field).trim_ascii();
    digits.iter().try_fold(0, |n, digit| Some(8 * n + u64::from(char::from(*digit).to_digit(8)?)))
}

/// The checksum counts its own field as spaces. Some old writers summed signed bytes.
fn has_valid_checksum(header: &[u8]) -> bool {
    let sum = |value: fn(u8) -> i32| {
        let of = |bytes: &[u8]| bytes.iter().map(|byte| value(*byte)).sum::<i32>();
        i64::from(of(&header[..148]) + of(&[b' '; 8]) + of(&header[156..]))
    };
    let stored = number(&header[148..156]).map(|stored| stored as i64);
    stored == Some(sum(i32::from)) || stored == Some(sum(|byte| i32::from(byte as i8)))
}
