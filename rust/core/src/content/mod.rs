//! Works out what a stream of bytes holds, and counts it, in one pass.
//!
//! The result depends on the bytes and the name alone, never on how the bytes were cut into pieces.

mod encoding;
mod name;
mod payload;
mod signs;
mod tail;
mod unpacker;
mod zeros;

use std::path::Path;
use std::sync::Arc;

use crate::codecs::{self, Codec, Cost, Decoder, DecoderSize};
use crate::error::FileError;
use crate::formats::{self, Column, Count, Failure, Tail};
use crate::problem::Problem;
pub(crate) use name::Claim;
use payload::Payload;
pub(crate) use unpacker::Unpacker;

/// How thoroughly a shard's content is examined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Only the name and the first bytes are examined, and nothing is decoded.
    Surface,
    /// Rows are counted, and the structure that holds them is checked.
    Rows,
    /// As for `Rows`, and every line of JSON must also parse.
    Deep,
}

/// What to find out about a shard besides its digest.
#[derive(Clone, Copy, Debug)]
pub struct ReadOptions {
    /// How thoroughly to examine the content.
    pub depth: Depth,
    /// Whether CSV and TSV files begin with a header.
    pub header: bool,
}

/// A description of a shard's content.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Summary {
    /// The media type, inside any compression.
    pub media_type: &'static str,
    /// The compression around the whole file.
    pub compression: Option<&'static str>,
    /// None if the format has no rows, or the shard is damaged.
    pub rows: Option<u64>,
    /// The top-level columns, for formats that declare them.
    pub columns: Option<Arc<[Column]>>,
    /// Why the shard cannot be trusted.
    pub problem: Option<Problem>,
    /// A warning for the user about a choice that was made in counting.
    pub note: Option<String>,
}

/// Whether the end of the input can be read again later, or must be buffered as it passes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ends {
    Seekable,
    Streamed,
}

/// The estimated cost of decompressing a file, if its name says that it is compressed.
pub(crate) fn decode_cost(path: &Path, options: ReadOptions) -> Option<Cost> {
    Claim::of(path).codec.filter(|_| options.depth != Depth::Surface).map(|codec| codec.cost)
}

/// The media type of every format whose rows we do not count.
pub(crate) const OTHER_MEDIA_TYPE: &str = "application/octet-stream";

/// How many of a file's first bytes are used to recognise its content.
pub(crate) const HEAD: usize = 1024;

/// Buffers the first bytes of a stream until there are `HEAD` of them.
#[derive(Default)]
struct Head(Vec<u8>);

impl Head {
    /// Adds bytes. Once the head is complete, returns it and the bytes that follow it.
    fn fill<'a>(&mut self, bytes: &'a [u8]) -> Option<(std::borrow::Cow<'a, [u8]>, &'a [u8])> {
        let (wanted, rest) = bytes.split_at(bytes.len().min(HEAD - self.0.len()));
        if wanted.len() == HEAD {
            return Some((wanted.into(), rest));
        }
        self.0.extend_from_slice(wanted);
        (self.0.len() == HEAD).then(|| (std::mem::take(&mut self.0).into(), rest))
    }
}

/// Called with the decoder's memory use after each piece of output. Returning false abandons the
/// file, and its summary must then be discarded.
pub(crate) type Proceed<'a> = &'a mut dyn FnMut(DecoderSize) -> bool;

/// Takes a file's bytes in pieces, and produces its `Summary`.
pub(crate) struct Content {
    claim: Claim,
    options: ReadOptions,
    ends: Ends,
    codec: Option<&'static Codec>,
    /// Set if the file's name disagrees with its compression.
    misnamed: Option<Problem>,
    stage: Stage,
}

enum Stage {
    /// Waiting for enough bytes to recognise the compression.
    Sniffing(Head),
    Plain(Payload),
    Packed(Box<dyn Decoder>, Payload),
    /// The result is known, so the remaining bytes are ignored.
    Settled(Option<Failure>),
}

impl Content {
    pub fn new(path: &Path, options: ReadOptions, ends: Ends) -> Content {
        let stage = Stage::Sniffing(Head::default());
        Content { claim: Claim::of(path), options, ends, codec: None, misnamed: None, stage }
    }

    pub fn update(&mut self, bytes: &[u8], proceed: Proceed) {
        match &mut self.stage {
            Stage::Sniffing(head) => {
                if let Some((head, rest)) = head.fill(bytes) {
                    self.begin(&head, proceed);
                    self.update(rest, proceed);
                }
            }
            Stage::Plain(payload) => payload.update(bytes),
            Stage::Packed(decoder, payload) => {
                let mut abandoned = false;
                let decoded = decoder.feed(&mut { bytes }, &mut |output, size| {
                    payload.update(output);
                    abandoned = !proceed(size);
                    !abandoned
                });
                if decoded.is_err() || abandoned {
                    self.stage = Stage::Settled(decoded.err());
                }
            }
            Stage::Settled(_) => {}
        }
    }

    /// Serialises the state for `restore`. Returns None inside compressed data, because decoders
    /// cannot be saved.
    pub fn save(&self) -> Option<Vec<u8>> {
        match &self.stage {
            Stage::Plain(payload) => payload.save(),
            Stage::Settled(_) if self.codec.is_none() || self.options.depth == Depth::Surface => {
                Some(Vec::new())
            }
            _ => None,
        }
    }

    /// Brings a new analyser to the saved state, given the file's first bytes.
    pub fn restore(mut self, head: &[u8; HEAD], saved: &[u8]) -> Option<Content> {
        self.update(head, &mut |_| true);
        if let Stage::Plain(payload) = &mut self.stage {
            payload.restore(saved)?;
        }
        Some(self)
    }

    /// Ends the input. `file` is required if the analyser was created with `Ends::Seekable`.
    pub fn finish(mut self, file: Option<&dyn Tail>) -> Result<Summary, FileError> {
        if let Stage::Sniffing(Head(head)) = &mut self.stage {
            let head = std::mem::take(head);
            self.begin(&head, &mut |_| true);
        }
        let (format, counted) = match self.stage {
            Stage::Plain(payload) => payload.finish(file),
            Stage::Packed(mut decoder, payload) => match decoder.finish() {
                Ok(()) => payload.finish(None),
                Err(problem) => (self.claim.format, Err(problem.into())),
            },
            Stage::Settled(Some(failure)) => (self.claim.format, Err(failure)),
            Stage::Settled(None) | Stage::Sniffing(_) => (self.claim.format, Ok(Count::default())),
        };
        let count = match counted {
            Ok(count) => Count { problem: self.misnamed.or(count.problem), ..count },
            Err(Failure::Problem(problem)) => Count { problem: Some(problem), ..Count::default() },
            Err(Failure::File(error)) => return Err(error),
        };
        Ok(Summary {
            media_type: format.map_or(OTHER_MEDIA_TYPE, |format| format.media_type),
            compression: self.codec.map(|codec| codec.name),
            rows: count.rows,
            columns: count.columns.map(Arc::from),
            problem: count.problem,
            note: count.note,
        })
    }

    fn begin(&mut self, head: &[u8], proceed: Proceed) {
        self.stage =
            self.recognise(head).unwrap_or_else(|problem| Stage::Settled(Some(problem.into())));
        self.update(head, proceed);
    }

    /// Chooses the next stage from the file's first bytes.
    fn recognise(&mut self, head: &[u8]) -> Result<Stage, Problem> {
        let claim = self.claim;
        signs::require_data(head, claim.expects_data())?;
        self.codec = codecs::recognise(head, claim.codec);
        match (self.codec, claim.codec) {
            (Some(found), claimed) => {
                let named =
                    claimed.map(|codec| codec.name).or(claim.format.map(|format| format.name));
                let wrong_name = named.filter(|name| *name != found.name);
                self.misnamed = wrong_name.map(|name| Problem::misnamed(found.name, name));
                if self.options.depth == Depth::Surface {
                    return Ok(Stage::Settled(None));
                }
                let payload = Payload::new(claim, self.options, Ends::Streamed);
                return Ok(Stage::Packed((found.decoder)(), payload));
            }
            (None, Some(claimed)) => self.misnamed = uncompressed(head, claimed)?,
            (None, None) => {}
        }
        Ok(Stage::Plain(Payload::new(claim, self.options, self.ends)))
    }
}

/// Diagnoses a file that has a codec's suffix but not its signature. The problem is an `Err` if the
/// file cannot be counted, and an `Ok` if only its name is wrong.
fn uncompressed(head: &[u8], claimed: &Codec) -> Result<Option<Problem>, Problem> {
    let name = claimed.name;
    let format = payload::by_signature(head);
    if claimed.may_begin_with(head) {
        Err(claimed.cut_short())
    } else if format.is_some_and(|format| format.name == formats::PARQUET_NAME) {
        // pandas suggests names like `x.parquet.gzip`, where the suffix is the codec of the pages.
        Ok(None)
    } else if format.is_none() && signs::is_binary(&encoding::Decoder::preview(head)) {
        Err(Problem::corrupt(format_args!("the file does not begin as {name} does")))
    } else {
        Ok(Some(Problem::misnamed("not compressed", name)))
    }
}
