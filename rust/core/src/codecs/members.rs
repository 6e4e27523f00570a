//! Decodes a file of concatenated members, given a library's decoder for one member.
//!
//! "Member" is gzip's word for one self-contained compressed unit. zstd calls it a frame, and xz
//! and bzip2 call it a stream.

use super::codec::{Codec, Decoder, DecoderSize, SKIPPABLE_FIRST_BYTE, Sink};
use super::points::Points;
use crate::error::Failure;
use crate::problem::Problem;

/// The most output of one step, kept small so that it is counted while in the CPU's cache.
const MAX_OUTPUT_BYTES: usize = 64 << 10;

/// The most zeros that may follow a member. Tape archivers pad to a record of this size.
const MAX_PADDING_BYTES: usize = 10 << 10;

/// Where a format's own tools accept zero bytes between or after members.
#[derive(PartialEq)]
pub enum Padding {
    Nowhere,
    AtTheEnd,
    AfterAnyMember,
}

/// What lies after a member, before the next one.
pub struct Gap {
    codec: &'static Codec,
    padding: Padding,
    zeros: usize,
}

impl Gap {
    pub fn new(codec: &'static Codec, padding: Padding) -> Gap {
        Gap { codec, padding, zeros: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.zeros == 0
    }

    /// Checks and skips any zeros. Returns true if what follows them may be another member.
    pub fn skip(&mut self, input: &mut &[u8]) -> Result<bool, Problem> {
        let zeros = input.iter().take_while(|byte| **byte == 0).count();
        (self.zeros, *input) = (self.zeros + zeros, &input[zeros..]);
        let allowed = match self.padding {
            Padding::AtTheEnd if input.is_empty() => MAX_PADDING_BYTES,
            Padding::AfterAnyMember => MAX_PADDING_BYTES,
            _ => 0,
        };
        let name = self.codec.name;
        if self.zeros > allowed {
            return Err(Problem::zero_filled(format_args!("the {name} stream")));
        }
        let Some(next) = input.first() else { return Ok(false) };
        if *next != self.codec.magic[0] && !SKIPPABLE_FIRST_BYTE.contains(next) {
            return Err(Problem::corrupt(format_args!("other data follows the {name} stream")));
        }
        self.zeros = 0;
        Ok(true)
    }
}

/// The progress made by one call to a library's decoder.
pub struct Step {
    pub consumed: usize,
    pub produced: usize,
    /// Whether the member is complete.
    pub ended: bool,
}

impl Step {
    /// Computes a step from a decoder's totals of input and output before and after it.
    pub fn between(before: (u64, u64), after: (u64, u64), ended: bool) -> Step {
        Step {
            consumed: (after.0 - before.0) as usize,
            produced: (after.1 - before.1) as usize,
            ended,
        }
    }
}

/// A decoder for a single member.
pub trait Member: Send + Sync {
    const PADDING: Padding;

    /// Prepares to decode a member. It is called before every member, including the first.
    fn start(&mut self) -> Result<(), Failure>;

    fn step(&mut self, input: &[u8], output: &mut [u8]) -> Result<Step, Failure>;

    /// The bytes of history that the current member needs.
    fn window(&self) -> u64 {
        0
    }
}

/// A `Decoder` that runs a `Member` repeatedly, and checks what lies between members.
pub struct Members<M> {
    codec: &'static Codec,
    member: M,
    /// Whether a member has begun and not yet ended.
    in_member: bool,
    /// Whether the decoder may give more without more input.
    holds_output: bool,
    gap: Gap,
    produced: u64,
    output: Vec<u8>,
    points: Option<Points>,
}

impl<M: Member + 'static> Members<M> {
    pub fn boxed(codec: &'static Codec, member: M) -> Box<dyn Decoder> {
        Box::new(Members {
            codec,
            member,
            in_member: false,
            holds_output: false,
            gap: Gap::new(codec, M::PADDING),
            produced: 0,
            output: Vec::new(),
            points: None,
        })
    }
}

impl<M: Member + 'static> Decoder for Members<M> {
    fn feed(&mut self, input: &mut &[u8], sink: Sink) -> Result<(), Failure> {
        if input.is_empty() && !self.holds_output {
            return Ok(());
        }
        // Zeroing a large buffer would be wasted on a small file.
        let room = (16 * input.len()).clamp(16 << 10, MAX_OUTPUT_BYTES).max(self.output.len());
        self.output.resize(room, 0);
        loop {
            if !self.in_member {
                let before = input.len();
                let has_member = self.gap.skip(input)?;
                if let Some(points) = &mut self.points {
                    points.consumed += (before - input.len()) as u64;
                    if has_member {
                        points.member(points.consumed, points.produced);
                    }
                }
                if !has_member {
                    return Ok(());
                }
                self.member.start()?;
                self.in_member = true;
            }
            let step = self.member.step(input, &mut self.output)?;
            *input = &input[step.consumed..];
            self.in_member = !step.ended;
            self.holds_output = self.in_member && step.produced == room;
            self.produced += step.produced as u64;
            if let Some(points) = &mut self.points {
                points.consumed += step.consumed as u64;
                points.produced = self.produced;
            }
            let size = DecoderSize { window: self.member.window(), produced: self.produced };
            if !sink(&self.output[..step.produced], size) {
                return Ok(());
            }
            if input.is_empty() && step.produced < room {
                return Ok(());
            }
            if step.consumed == 0 && step.produced == 0 && !step.ended {
                return Err(self.codec.damaged());
            }
        }
    }

    fn is_between_members(&self) -> bool {
        !self.in_member && self.gap.is_empty()
    }

    fn points(&mut self) -> &mut Option<Points> {
        &mut self.points
    }

    fn finish(&mut self) -> Result<(), Problem> {
        if self.in_member { Err(self.codec.truncated()) } else { Ok(()) }
    }
}
