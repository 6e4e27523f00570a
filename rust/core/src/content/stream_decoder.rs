//! Decompresses and decodes a file for a reader, and counts its rows at the same time.

use super::analyser::{Analyser, Stage};
use super::head::HEAD_BYTES;
use super::name::NameClaim;
use super::payload::Payload;
use super::tail::TailAccess;
use crate::codecs::{Codec, Decoder};
use crate::error::Failure;
use crate::formats::{Count, Format};
use crate::options::{Depth, FormatOptions, ReadOptions};

/// The most bytes that one step takes from an uncompressed file, which bounds its output.
const PLAIN_STEP_BYTES: usize = 256 << 10;

/// Runs the same layers as an `Analyser`, but also hands the decoded bytes to its caller.
pub struct StreamDecoder {
    pub codec: Option<&'static Codec>,
    decoder: Option<Box<dyn Decoder>>,
    payload: Payload,
}

impl StreamDecoder {
    /// `start` must hold at least `HEAD_BYTES`, or the whole file. It is not consumed, so it must
    /// also be passed to `step`.
    pub fn new(
        claim: NameClaim,
        format: FormatOptions,
        start: &[u8],
    ) -> Result<StreamDecoder, Failure> {
        let options = ReadOptions { depth: Depth::Rows, format };
        let mut analyser = Analyser::with_claim(claim, options, TailAccess::Streamed);
        let (decoder, payload) = match analyser.recognise(&start[..start.len().min(HEAD_BYTES)])? {
            Stage::Compressed(decoder, payload) => (Some(decoder), payload),
            Stage::Plain(payload) => (None, payload),
            Stage::Sniffing(_) | Stage::Done(_) => unreachable!("rows are asked for"),
        };
        Ok(StreamDecoder { codec: analyser.codec, decoder, payload })
    }

    /// Decodes a bounded amount from `input` to `output`. Returns false if it needs more input.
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
                (piece, *input) = input.split_at(input.len().min(PLAIN_STEP_BYTES));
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

    /// The format, if it is one that we count. The outer None means that it is not known yet.
    pub fn format(&self) -> Option<Option<&'static Format>> {
        self.payload.verdict()?.ok()
    }

    /// Writes the remaining output. Call it once the input has ended and `step` has returned false.
    pub fn drain(&mut self, output: &mut Vec<u8>) -> Result<(), Failure> {
        self.decoder.as_mut().map_or(Ok(()), |decoder| decoder.finish())?;
        self.payload.copy = Some(std::mem::take(output));
        self.payload.end_head();
        *output = self.payload.copy.take().unwrap_or_default();
        self.payload.verdict().transpose().map(drop)
    }

    /// The count that `index` would report for the whole file.
    pub fn count(self) -> Result<Count, Failure> {
        self.payload.finish(None).1
    }
}
