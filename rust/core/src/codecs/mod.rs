//! Compression around a whole file. Every codec reads any number of members or frames.

mod bzip2;
mod encoder;
mod gzip;
mod lz4;
mod members;
mod xz;
mod zstd;

use crate::error::Failure;
use crate::problem::Problem;
pub use encoder::Encoder;

pub struct Codec {
    /// The value of `compression` in a manifest.
    pub name: &'static str,
    pub suffixes: &'static [&'static str],
    /// Suffixes that stand for `.tar` and this codec together.
    pub tar_suffixes: &'static [&'static str],
    /// What a member begins with.
    pub magic: &'static [u8],
    /// Whether a head is this codec's beyond doubt, whatever the file is called.
    pub signature: fn(&[u8]) -> bool,
    pub cost: Cost,
    pub decoder: fn() -> Box<dyn Decoder>,
    pub encoder: fn() -> std::io::Result<Box<dyn Encoder>>,
}

/// Roughly what it takes to decode text, for scheduling.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    /// Nanoseconds a compressed byte.
    pub nanos: f64,
    /// The part by which each other file on the core slows this, by evicting its history.
    pub crowding: f64,
}

pub static CODECS: &[&Codec] =
    &[&gzip::CODEC, &zstd::CODEC, &xz::CODEC, &bzip2::CODEC, &lz4::CODEC];

impl Codec {
    /// True if these bytes are the magic, or as much of it as there is room for.
    pub fn may_begin_with(&self, bytes: &[u8]) -> bool {
        self.magic.starts_with(bytes) || bytes.starts_with(self.magic)
    }

    pub fn cut_short(&self) -> Problem {
        Problem::truncated(format_args!("the {} stream ends early", self.name))
    }

    /// The libraries' own messages can vary with how the input was cut up, so they are not used.
    fn damaged(&self) -> Failure {
        Problem::corrupt(format_args!("the {} stream is damaged or fails its checksum", self.name))
            .into()
    }
}

/// The codec of a file that begins with `head`. The one that its name claims needs less proof.
pub fn recognise(head: &[u8], claimed: Option<&'static Codec>) -> Option<&'static Codec> {
    if is_skippable_frame(head) {
        // zstd and LZ4 share these frames. The next one tells them apart, if it is within reach.
        let length = head[4..].first_chunk().map(|bytes| u32::from_le_bytes(*bytes) as usize);
        let next = length.and_then(|length| recognise(head.get(8 + length..)?, claimed));
        return next.or(claimed.filter(|codec| matches!(codec.name, "zstd" | "lz4")));
    }
    let claimed = claimed.filter(|codec| head.starts_with(codec.magic));
    claimed.or_else(|| CODECS.iter().copied().find(|codec| (codec.signature)(head)))
}

/// The first byte of a frame that zstd and LZ4 pass over.
const SKIPPABLE: std::ops::RangeInclusive<u8> = 0x50..=0x5f;

fn is_skippable_frame(bytes: &[u8]) -> bool {
    matches!(bytes, [first, 0x2a, 0x4d, 0x18, ..] if SKIPPABLE.contains(first))
}

/// How much memory a decoder may hold.
#[derive(Clone, Copy)]
pub struct DecoderSize {
    /// The history that the stream asks for.
    pub window: u64,
    /// The output so far. The window's pages are only touched as output fills them.
    pub produced: u64,
}

impl DecoderSize {
    /// What to budget for a file of this size, guessing high before there is much output.
    pub fn expected(self, compressed: u64) -> u64 {
        self.window.min(self.produced.max(compressed.saturating_mul(8)))
    }
}

/// Takes each piece of output. False stops the decoder.
pub type Sink<'a> = &'a mut dyn FnMut(&[u8], DecoderSize) -> bool;

pub trait Decoder: Send + Sync {
    /// Decodes all of `input`, a bounded piece at a time, however far it expands. If the sink stops
    /// it, another call with what is left of `input`, even nothing, carries on.
    fn feed(&mut self, input: &mut &[u8], sink: Sink) -> Result<(), Failure>;

    /// Fails unless the input ended between members.
    fn finish(&mut self) -> Result<(), Problem>;
}
