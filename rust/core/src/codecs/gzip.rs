//! Decodes gzip (RFC 1952), including BGZF.

use std::any::Any;

use crc_fast::{CrcAlgorithm, Digest};

use super::codec::{Codec, Cost, Decoder, DecoderSize, Sink};
use super::deflate::{self, Inflater, MAX_STREAMS, Next, Stop};
use super::members::{Gap, Padding};
use super::points::{Point, Points};
use crate::error::Failure;
use crate::problem::Problem;

pub static CODEC: Codec = Codec {
    name: "gzip",
    suffixes: &["gz", "gzip", "bgz"],
    tar_suffixes: &["tgz"],
    magic: b"\x1f\x8b",
    // The two magic bytes occur by chance in raw token files, so the method, flags and operating
    // system must be valid too.
    signature: |head| {
        matches!(head, [0x1f, 0x8b, 8, 0..0x20, _, _, _, _, 0 | 2 | 4, 0..=19 | 255, ..])
    },
    cost: Cost { nanos: 6.0, contention: 0.002, saving: 0.12 },
    decoder: || Box::new(Gzip::new()),
    encoder: super::encoder::gzip,
};

/// The flags of a header's optional fields.
const HAS_CRC: u32 = 2;
const HAS_EXTRA: u32 = 4;
const HAS_NAME: u32 = 8;
const HAS_COMMENT: u32 = 16;

/// The part of a member that comes next.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Gap,
    Header,
    /// With the flags of the optional fields that are left.
    Fields(u32),
    /// Also with the number of bytes that are left of the extra field.
    Extra(u32, usize),
    Body,
    Trailer,
}

pub struct Gzip {
    inflater: Inflater,
    part: Part,
    gap: Gap,
    /// That of the header so far, and then that of the member's output.
    crc: Digest,
    /// The output of all members, and of those before this one.
    produced: u64,
    produced_before: u64,
    /// Whether it began inside the current member, whose trailer it then cannot check.
    began_inside: bool,
    points: Option<Points>,
    /// The offset at which the current piece of input ends.
    input_end: u64,
}

/// A file's share of `decode_in_step`.
pub struct GzipLane<'a, 'i> {
    pub decoder: &'a mut Gzip,
    pub input: &'a mut &'i [u8],
    pub sink: Sink<'a>,
    /// Set if the file is damaged.
    pub failure: Option<Failure>,
}

/// Decodes several files together, for as long as more than one has input and its sink wants
/// output. `feed` must then be given what is left of each input.
pub fn decode_in_step(lanes: &mut [GzipLane]) {
    let prepare = |lane: &mut &mut GzipLane| {
        let prepared = lane.decoder.prepare(lane.input, lane.sink);
        prepared.map_err(|failure| lane.failure = Some(failure)) == Ok(true)
    };
    lanes.iter_mut().for_each(|lane| lane.decoder.begin_piece(lane.input));
    let mut ready: Vec<&mut GzipLane> = lanes.iter_mut().collect();
    loop {
        ready.retain_mut(prepare);
        // Those with the most input go first, so that none is left to finish alone.
        ready.sort_by_key(|lane| std::cmp::Reverse(lane.input.len()));
        let count = ready.len().min(MAX_STREAMS);
        match &mut ready[..count] {
            [a, b, c] => deflate::run([a, b, c].map(|x| (&mut x.decoder.inflater, &mut *x.input))),
            [a, b] => deflate::run([a, b].map(|x| (&mut x.decoder.inflater, &mut *x.input))),
            _ => break,
        }
    }
    lanes.iter_mut().for_each(|lane| lane.decoder.end_piece(lane.input));
}

impl Gzip {
    fn new() -> Gzip {
        let gap = Gap::new(&CODEC, Padding::AtTheEnd);
        Gzip {
            inflater: Inflater::new(),
            part: Part::Gap,
            gap,
            crc: Digest::new(CrcAlgorithm::Crc32IsoHdlc),
            produced: 0,
            produced_before: 0,
            began_inside: false,
            points: None,
            input_end: 0,
        }
    }

    /// Starts at a block inside a member. See `Inflater::start`.
    pub fn at_block(history: &[u8], used_bits: usize) -> Gzip {
        let mut gzip = Gzip { part: Part::Body, began_inside: true, ..Gzip::new() };
        gzip.inflater.start(history, used_bits);
        gzip
    }

    /// The kernel consumes input too, so offsets are worked out from what is left of a piece.
    fn begin_piece(&mut self, input: &[u8]) {
        self.input_end = self.points.as_ref().map_or(0, |p| p.consumed) + input.len() as u64;
    }

    fn end_piece(&mut self, rest: &[u8]) {
        if let Some(points) = &mut self.points {
            (points.consumed, points.produced) =
                (self.input_end - rest.len() as u64, self.produced);
        }
    }

    /// Notes the start of the next member or block, and returns the part that begins there.
    fn note_point(&mut self, rest: &[u8], part: Part) -> Part {
        if let Some(points) = &mut self.points {
            let (stored, (history, untaken)) =
                (self.input_end - rest.len() as u64, self.inflater.history());
            let (decoded, used_bits) =
                (self.produced + untaken as u64, self.inflater.cursor.used_bits as u8);
            match part {
                Part::Header => points.member(stored, decoded),
                _ => {
                    points.block(Point { stored, decoded, used_bits, window: Vec::new() }, history)
                }
            }
        }
        part
    }

    /// Returns the decoder as what it is, if it is gzip's.
    pub fn of(decoder: &mut dyn Decoder) -> Option<&mut Gzip> {
        (decoder as &mut dyn Any).downcast_mut()
    }

    /// Decodes until the kernel can take over, and returns true; or until the input has ended or
    /// the sink says to stop.
    fn prepare(&mut self, input: &mut &[u8], sink: Sink) -> Result<bool, Failure> {
        loop {
            let next = match self.part {
                Part::Gap if self.gap.skip(input)? => Ok(self.note_point(input, Part::Header)),
                Part::Gap => return Ok(false),
                Part::Body => match self.inflater.prepare(input) {
                    Ok(Next::Run) => return Ok(true),
                    Ok(Next::BlockEnded) => Ok(self.note_point(input, Part::Body)),
                    Ok(_) if !self.give_output(sink) => return Ok(false),
                    Ok(Next::TakeOutput) => Ok(Part::Body),
                    Ok(Next::End) => Ok(Part::Trailer),
                    Err(stop) => Err(stop),
                },
                Part::Header => self.read_header(input),
                Part::Fields(flags) => self.read_field(input, flags),
                Part::Extra(flags, 0) => Ok(Part::Fields(flags)),
                Part::Extra(flags, left) => {
                    let count = self.skip_header_bytes(input, left.min(input.len()));
                    count.map(|count| Part::Extra(flags, left - count))
                }
                Part::Trailer => self.read_trailer(input),
            };
            match next {
                Ok(part) => self.part = part,
                Err(Stop::Damaged) => return Err(CODEC.damaged()),
                Err(Stop::NeedsInput) => {
                    self.give_output(sink);
                    return Ok(false);
                }
            }
        }
    }

    fn give_output(&mut self, sink: Sink) -> bool {
        let output = self.inflater.take_output();
        self.crc.update(output);
        self.produced += output.len() as u64;
        output.is_empty() || sink(output, DecoderSize { window: 0, produced: self.produced })
    }

    fn read_header(&mut self, input: &mut &[u8]) -> Result<Part, Stop> {
        let fields = self.inflater.cursor.parse(input, |bits| {
            let magic =
                Some(bits.take(16)?).filter(|magic| *magic == 0x8b1f).ok_or(Stop::Damaged)?;
            // The method must be DEFLATE, and the reserved flags unset.
            let kind =
                Some(bits.take(16)?).filter(|kind| kind & 0xe0ff == 8).ok_or(Stop::Damaged)?;
            Ok([magic, kind, bits.take(16)?, bits.take(16)?, bits.take(16)?])
        })?;
        self.crc.reset();
        self.crc.update(fields.map(|field| (field as u16).to_le_bytes()).as_flattened());
        Ok(Part::Fields(fields[1] >> 8))
    }

    /// Reads the first optional field that is left, or some of it.
    fn read_field(&mut self, input: &mut &[u8], flags: u32) -> Result<Part, Stop> {
        let order = [HAS_EXTRA, HAS_NAME, HAS_COMMENT, HAS_CRC];
        let Some(field) = order.into_iter().find(|field| flags & field != 0) else {
            self.crc.reset();
            (self.produced_before, self.began_inside) = (self.produced, false);
            self.inflater.start(&[], 0);
            return Ok(Part::Body);
        };
        if matches!(field, HAS_NAME | HAS_COMMENT) {
            let end = memchr::memchr(0, input);
            self.skip_header_bytes(input, end.map_or(input.len(), |at| at + 1))?;
            return Ok(Part::Fields(if end.is_some() { flags ^ field } else { flags }));
        }
        let value = self.inflater.cursor.parse(input, |bits| bits.take(16))? as u16;
        if field == HAS_EXTRA {
            self.crc.update(&value.to_le_bytes());
            return Ok(Part::Extra(flags ^ field, value.into()));
        }
        if value == self.crc.finalize() as u16 { Ok(Part::Fields(0)) } else { Err(Stop::Damaged) }
    }

    fn skip_header_bytes(&mut self, input: &mut &[u8], count: usize) -> Result<usize, Stop> {
        self.crc.update(&input[..count]);
        *input = &input[count..];
        if count > 0 { Ok(count) } else { Err(Stop::NeedsInput) }
    }

    fn read_trailer(&mut self, input: &mut &[u8]) -> Result<Part, Stop> {
        self.inflater.cursor.parse(input, |bits| {
            bits.skip_to_byte();
            let (crc, size) = (self.crc.finalize(), self.produced - self.produced_before);
            let is_sound = [bits.take(32)?, bits.take(32)?] == [crc as u32, size as u32];
            if is_sound || self.began_inside { Ok(Part::Gap) } else { Err(Stop::Damaged) }
        })
    }
}

impl Decoder for Gzip {
    fn feed(&mut self, input: &mut &[u8], sink: Sink) -> Result<(), Failure> {
        self.begin_piece(input);
        while self.prepare(input, sink)? {
            deflate::run([(&mut self.inflater, &mut *input)]);
        }
        self.end_piece(input);
        Ok(())
    }

    fn is_between_members(&self) -> bool {
        self.part == Part::Gap && self.gap.is_empty()
    }

    fn points(&mut self) -> &mut Option<Points> {
        &mut self.points
    }

    fn finish(&mut self) -> Result<(), Problem> {
        if self.part == Part::Gap { Ok(()) } else { Err(CODEC.truncated()) }
    }
}

#[cfg(any(test, feature = "fuzzing"))]
mod tests;
#[cfg(feature = "fuzzing")]
pub use tests::assert_gzip_agrees;
