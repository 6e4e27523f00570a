//! Decodes the LZ4 frame format, and the legacy format that `lz4 -l` writes.
//!
//! `lz4_flex` decodes the blocks, but the frames are parsed here. Its own frame decoder can only
//! pull from a reader, and it mistakes a file truncated between blocks for a complete one.

use std::hash::Hasher;

use twox_hash::XxHash32;

use super::codec::{Codec, Cost, Decoder, DecoderSize, Sink, is_skippable_frame};
use super::points::Points;
use crate::error::Failure;
use crate::part_buffer::PartBuffer;
use crate::problem::Problem;

pub static CODEC: Codec = Codec {
    name: "lz4",
    suffixes: &["lz4"],
    tar_suffixes: &[],
    magic: b"\x04\x22\x4d\x18",
    signature: |head| head.starts_with(CODEC.magic) || head.starts_with(LEGACY_MAGIC),
    cost: Cost { nanos: 1.6, contention: 0.05, saving: 0.0 },
    decoder: || Box::new(Lz4 { buffer: PartBuffer::new(4), ..Lz4::default() }),
    encoder: super::encoder::lz4,
};

const LEGACY_MAGIC: &[u8] = b"\x02\x21\x4c\x18";
const LEGACY_BLOCK_BYTES: usize = 8 << 20;
/// How far back a linked block may refer.
const HISTORY_BYTES: usize = 64 << 10;

// The bits of a frame's first flag byte.
const INDEPENDENT_BLOCKS: u8 = 0x20;
const BLOCK_CHECKSUMS: u8 = 0x10;
const CONTENT_SIZE: u8 = 0x08;
const CONTENT_CHECKSUM: u8 = 0x04;
const DICTIONARY_ID: u8 = 0x01;

/// The part of the format that the decoder is waiting for.
#[derive(Clone, Copy, Default, PartialEq)]
enum Part {
    #[default]
    Magic,
    SkippableLength,
    Flags,
    RestOfHeader([u8; 2]),
    BlockLength,
    Block {
        stored: bool,
    },
    ContentChecksum,
}

/// The header and running state of the current frame.
#[derive(Default)]
struct Frame {
    legacy: bool,
    flags: u8,
    largest_block: usize,
    declared_size: Option<u64>,
    size: u64,
    checksum: XxHash32,
    history: Vec<u8>,
}

#[derive(Default)]
struct Lz4 {
    buffer: PartBuffer,
    part: Part,
    frame: Frame,
    output: Vec<u8>,
    points: Option<Points>,
}

/// Reports the stream as damaged unless the condition holds.
fn require(condition: bool) -> Result<(), Failure> {
    if condition { Ok(()) } else { Err(CODEC.damaged()) }
}

impl Decoder for Lz4 {
    fn feed(&mut self, input: &mut &[u8], sink: Sink) -> Result<(), Failure> {
        let mut wants_more = true;
        while wants_more && self.buffer.fill(input)? {
            let mut skip = 0;
            let (part, wanted) = match self.part {
                Part::Magic => self.magic()?,
                Part::SkippableLength => {
                    skip = self.buffer.word().into();
                    (Part::Magic, 4)
                }
                Part::Flags => {
                    let flags = [self.buffer.bytes()[0], self.buffer.bytes()[1]];
                    let has = |flag: u8| usize::from(flags[0] & flag != 0);
                    (Part::RestOfHeader(flags), 8 * has(CONTENT_SIZE) + 4 * has(DICTIONARY_ID) + 1)
                }
                Part::RestOfHeader(flags) => {
                    self.frame = Frame::new(flags, self.buffer.bytes())?;
                    (Part::BlockLength, 4)
                }
                Part::BlockLength => self.block_length()?,
                Part::Block { stored } => {
                    let output =
                        self.frame.decode(self.buffer.bytes(), stored, &mut self.output)?;
                    if let Some(points) = &mut self.points {
                        points.produced += output.len() as u64;
                    }
                    wants_more = sink(output, DecoderSize { window: 0, produced: 0 });
                    (Part::BlockLength, 4)
                }
                Part::ContentChecksum => {
                    require(self.buffer.word() == self.frame.checksum.finish_32())?;
                    (Part::Magic, 4)
                }
            };
            self.part = part;
            self.buffer.expect(skip, wanted);
        }
        Ok(())
    }

    fn points(&mut self) -> &mut Option<Points> {
        &mut self.points
    }

    fn finish(&mut self) -> Result<(), Problem> {
        // A legacy frame has no end mark.
        let may_end =
            self.part == Part::Magic || self.frame.legacy && self.part == Part::BlockLength;
        if may_end && self.buffer.is_between() { Ok(()) } else { Err(CODEC.truncated()) }
    }
}

impl Lz4 {
    /// Handles a frame's magic number. Returns the next part and its length.
    fn magic(&mut self) -> Result<(Part, usize), Failure> {
        if let Some(points) = &mut self.points {
            points.member(self.buffer.position - 4, points.produced);
        }
        let magic = self.buffer.bytes();
        if magic == LEGACY_MAGIC {
            let (flags, largest_block) = (INDEPENDENT_BLOCKS, LEGACY_BLOCK_BYTES);
            self.frame = Frame { legacy: true, flags, largest_block, ..Frame::default() };
            Ok((Part::BlockLength, 4))
        } else if is_skippable_frame(magic) {
            Ok((Part::SkippableLength, 4))
        } else {
            require(magic == CODEC.magic).map(|()| (Part::Flags, 2))
        }
    }

    /// Handles a block's length field. Returns the next part and its length.
    fn block_length(&mut self) -> Result<(Part, usize), Failure> {
        let word = self.buffer.word() as usize;
        let frame = &self.frame;
        if frame.legacy {
            // The only sign of the next frame is a value that is too large to be a block's length.
            let is_block = word <= lz4_flex::block::get_maximum_output_size(LEGACY_BLOCK_BYTES);
            return if is_block { Ok((Part::Block { stored: false }, word)) } else { self.magic() };
        }
        if word == 0 {
            require(frame.declared_size.is_none_or(|declared| declared == frame.size))?;
            return Ok((
                if frame.has(CONTENT_CHECKSUM) { Part::ContentChecksum } else { Part::Magic },
                4,
            ));
        }
        let length = word & 0x7fff_ffff;
        require(length <= frame.largest_block)?;
        let checksum = if frame.has(BLOCK_CHECKSUMS) { 4 } else { 0 };
        Ok((Part::Block { stored: word != length }, length + checksum))
    }
}

impl Frame {
    fn new([flags, sizes]: [u8; 2], rest: &[u8]) -> Result<Frame, Failure> {
        let (fields, check) = rest.split_at(rest.len() - 1);
        let described = XxHash32::oneshot(0, &[&[flags, sizes], fields].concat());
        let (version, size_code) = (flags >> 6, sizes >> 4);
        require(
            version == 1 && (4..=7).contains(&size_code) && check[0] == (described >> 8) as u8,
        )?;
        let declared = fields.first_chunk().filter(|_| flags & CONTENT_SIZE != 0);
        Ok(Frame {
            flags,
            largest_block: 1 << (8 + 2 * size_code),
            declared_size: declared.map(|bytes| u64::from_le_bytes(*bytes)),
            ..Frame::default()
        })
    }

    fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// Checks one block and returns its content, decompressed into `scratch` if necessary.
    fn decode<'a>(
        &mut self,
        mut block: &'a [u8],
        stored: bool,
        scratch: &'a mut Vec<u8>,
    ) -> Result<&'a [u8], Failure> {
        if self.has(BLOCK_CHECKSUMS)
            && let Some((data, checksum)) = block.split_last_chunk()
        {
            require(XxHash32::oneshot(0, data) == u32::from_le_bytes(*checksum))?;
            block = data;
        }
        if !stored {
            // No byte expands to more than 255, so a small file needs no large buffer.
            let room = self.largest_block.min(255 * block.len());
            scratch.try_reserve_exact(room.saturating_sub(scratch.len()))?;
            scratch.resize(room.max(scratch.len()), 0);
            let decoded = lz4_flex::block::decompress_into_with_dict(
                block,
                &mut scratch[..room],
                &self.history,
            );
            block = &scratch[..decoded.map_err(|_| CODEC.damaged())?];
        }
        self.size += block.len() as u64;
        if self.has(CONTENT_CHECKSUM) {
            self.checksum.write(block);
        }
        if !self.has(INDEPENDENT_BLOCKS) {
            self.history.extend_from_slice(&block[block.len().saturating_sub(HISTORY_BYTES)..]);
            if self.history.len() >= 2 * HISTORY_BYTES {
                self.history.drain(..self.history.len() - HISTORY_BYTES);
            }
        }
        Ok(block)
    }
}
