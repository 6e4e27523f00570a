//! Gives out what is inside a file's compression and encoding, counting it on the way.

use super::name::Claim;
use super::payload::Payload;
use super::{Content, Depth, Ends, HEAD, ReadOptions, Stage};
use crate::codecs::{Codec, Decoder};
use crate::formats::{Count, Failure, Format};

/// The most that is taken in one step from a file with no compression.
const PLAIN_STEP: usize = 256 << 10;

pub struct Unpacker {
    pub codec: Option<&'static Codec>,
    decoder: Option<Box<dyn Decoder>>,
    payload: Payload,
}

impl Unpacker {
    /// `start` must hold a whole head, or the whole file. It is looked at, not consumed.
    pub fn new(claim: Claim, header: bool, start: &[u8]) -> Result<Unpacker, Failure> {
        let options = ReadOptions { depth: Depth::Rows, header };
        let (ends, stage) = (Ends::Streamed, Stage::Settled(None));
        let mut content = Content { claim, options, ends, codec: None, misnamed: None, stage };
        let (decoder, payload) = match content.recognise(&start[..start.len().min(HEAD)])? {
            Stage::Packed(decoder, payload) => (Some(decoder), payload),
            Stage::Plain(payload) => (None, payload),
            Stage::Sniffing(_) | Stage::Settled(_) => unreachable!("rows are asked for"),
        };
        Ok(Unpacker { codec: content.codec, decoder, payload })
    }

    /// Moves a bounded amount from `input` to `output`. False if it needs more input to go on.
    pub fn step(&mut self, input: &mut &[u8], output: &mut Vec<u8>) -> Result<bool, Failure> {
        let mut stopped = false;
        self.payload.copy = Some(std::mem::take(output));
        let fed = match &mut self.decoder {
            Some(decoder) => decoder.feed(input, &mut |piece, _| {
                self.payload.update(piece);
                stopped = !piece.is_empty();
                !stopped
            }),
            None => {
                let piece;
                (piece, *input) = input.split_at(input.len().min(PLAIN_STEP));
                self.payload.update(piece);
                stopped = !piece.is_empty();
                Ok(())
            }
        };
        *output = self.payload.copy.take().unwrap_or_default();
        fed?;
        self.payload.verdict().transpose()?;
        Ok(stopped)
    }

    /// None until enough has been unpacked to tell.
    pub fn format(&self) -> Option<Option<&'static Format>> {
        self.payload.verdict()?.ok()
    }

    /// Call it once the input has ended and `step` has returned false.
    pub fn drain(&mut self, output: &mut Vec<u8>) -> Result<(), Failure> {
        self.decoder.as_mut().map_or(Ok(()), |decoder| decoder.finish())?;
        self.payload.copy = Some(std::mem::take(output));
        self.payload.end_head();
        *output = self.payload.copy.take().unwrap_or_default();
        self.payload.verdict().transpose().map(drop)
    }

    /// What `index` would say of the whole.
    pub fn count(self) -> Result<Count, Failure> {
        self.payload.finish(None).1
    }
}
