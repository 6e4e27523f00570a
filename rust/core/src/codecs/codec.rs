//! The interface that every codec implements.

use std::any::Any;

use super::encoder::Encoder;
use super::points::Points;
use crate::error::Failure;
use crate::problem::Problem;

/// One compression format: how to recognise it, decode it and encode it.
pub struct Codec {
    /// The value of `compression` in a manifest.
    pub name: &'static str,
    pub suffixes: &'static [&'static str],
    /// Suffixes that mean `.tar` plus this codec, such as `tgz`.
    pub tar_suffixes: &'static [&'static str],
    /// The bytes that every member begins with.
    pub magic: &'static [u8],
    /// Whether a file's first bytes prove that it uses this codec, whatever its name says.
    pub signature: fn(&[u8]) -> bool,
    pub cost: Cost,
    pub decoder: fn() -> Box<dyn Decoder>,
    pub encoder: fn() -> std::io::Result<Box<dyn Encoder>>,
}

/// A rough estimate of the time needed to decode text. Only the scheduler uses it, to order files
/// and choose how many run together, so a poor estimate costs speed but changes no result.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    /// Nanoseconds for each compressed byte.
    pub nanos: f64,
    /// The fraction by which each other file on the same core slows this decoder, by evicting its
    /// history from the CPU's cache.
    pub contention: f64,
    /// The fraction of the time that is saved by each other file that is decoded in step with it.
    pub saving: f64,
}

impl Codec {
    /// Whether these bytes begin with the magic number, or are a truncated start of it.
    pub fn may_begin_with(&self, bytes: &[u8]) -> bool {
        self.magic.starts_with(bytes) || bytes.starts_with(self.magic)
    }

    pub fn truncated(&self) -> Problem {
        Problem::truncated(format_args!("the {} stream ends early", self.name))
    }

    /// The failure for invalid data. The libraries' own messages are not used, because they can
    /// vary with how the input was divided into pieces.
    pub(super) fn damaged(&self) -> Failure {
        Problem::corrupt(format_args!("the {} stream is damaged or fails its checksum", self.name))
            .into()
    }
}

/// The possible first bytes of a skippable frame of zstd or LZ4.
pub const SKIPPABLE_FIRST_BYTE: std::ops::RangeInclusive<u8> = 0x50..=0x5f;

pub fn is_skippable_frame(bytes: &[u8]) -> bool {
    matches!(bytes, [first, 0x2a, 0x4d, 0x18, ..] if SKIPPABLE_FIRST_BYTE.contains(first))
}

/// How much memory a decoder may hold.
#[derive(Clone, Copy)]
pub struct DecoderSize {
    /// The bytes of history that the stream needs.
    pub window: u64,
    /// The bytes of output so far. The window's pages use memory only once output fills them.
    pub produced: u64,
}

impl DecoderSize {
    /// The memory to reserve for a file of this compressed size. Until there is much output, it
    /// assumes eightfold expansion.
    pub fn expected(self, compressed: u64) -> u64 {
        self.window.min(self.produced.max(compressed.saturating_mul(8)))
    }
}

/// Receives each piece of output, and returns false to stop the decoder.
pub type Sink<'a> = &'a mut dyn FnMut(&[u8], DecoderSize) -> bool;

/// A decompressor that has its input pushed to it.
pub trait Decoder: Any + Send + Sync {
    /// Decodes all of `input`, and passes the output to `sink` in pieces of bounded size. If the
    /// sink stops it, call again with the rest of `input`, even if that is empty, to continue.
    fn feed(&mut self, input: &mut &[u8], sink: Sink) -> Result<(), Failure>;

    /// Passes on any output that is still to come, once the input has ended.
    fn flush(&mut self, _: Sink) -> Result<(), Failure> {
        Ok(())
    }

    /// Whether a new decoder would treat a member that came next just as this one would.
    fn is_between_members(&self) -> bool {
        false
    }

    /// If this is set before any input, the decoder notes its points there.
    fn points(&mut self) -> &mut Option<Points>;

    /// Fails unless the input ended between members.
    fn finish(&mut self) -> Result<(), Problem>;
}
