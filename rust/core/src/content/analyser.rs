//! The outer layer of a file: recognises its compression, and passes the decompressed bytes to a
//! `Payload`.

use std::path::Path;
use std::sync::Arc;

use super::encoding::TextDecoder;
use super::head::{HEAD_BYTES, Head};
use super::name::NameClaim;
use super::not_data;
use super::payload::{self, Payload};
use super::tail::TailAccess;
use crate::codecs::{self, CODECS, Codec, Decoder, DecoderSize, Gzip, GzipLane, Parallel, Point};
use crate::error::{Failure, FileError};
use crate::formats::{self, Blocks, Column, Count, FORMATS, Tail};
use crate::options::{Depth, ReadOptions};
use crate::problem::Problem;

/// A description of a shard's content.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Summary {
    /// The media type, inside any compression.
    pub media_type: &'static str,
    /// The compression around the whole file.
    pub compression: Option<&'static str>,
    /// None if the format has no rows, or the shard is damaged.
    pub rows: Option<u64>,
    /// The number of tokens, in a file of tokens or in its index.
    pub tokens: Option<u64>,
    /// The top-level columns, for formats that declare them.
    pub columns: Option<Arc<[Column]>>,
    /// Why the shard cannot be trusted.
    pub problem: Option<Problem>,
    /// A warning for the user about a choice that was made in counting.
    pub note: Option<String>,
}

impl Summary {
    /// Starts a summary. Returns None if this build has no such format or codec.
    pub fn named(media_type: &str, compression: Option<&str>) -> Option<Summary> {
        let mut media_types = FORMATS.iter().map(|f| f.media_type).chain([OTHER_MEDIA_TYPE]);
        let compression = match compression {
            Some(name) => Some(CODECS.iter().find(|codec| codec.name == name)?.name),
            None => None,
        };
        Some(Summary {
            media_type: media_types.find(|known| *known == media_type)?,
            compression,
            rows: None,
            tokens: None,
            columns: None,
            problem: None,
            note: None,
        })
    }
}

/// Where a reader can start in a shard.
#[derive(Default)]
pub struct Places {
    /// The size without any compression.
    pub decoded_size: u64,
    pub points: Vec<Point>,
    pub blocks: Option<Blocks>,
}

/// The least distance between marks in a compressed file, which has few points anyway.
const MIN_COMPRESSED_SPACING: u64 = 32 << 10;

/// The media type of every format whose rows we do not count.
const OTHER_MEDIA_TYPE: &str = "application/octet-stream";

/// Called with the decoder's memory use after each piece of output. Returning false abandons the
/// file, and its summary must then be discarded.
pub type OnOutput<'a> = &'a mut dyn FnMut(DecoderSize) -> bool;

/// Takes a file's bytes in pieces, and produces its `Summary`.
pub struct Analyser {
    claim: NameClaim,
    options: ReadOptions,
    tail_access: TailAccess,
    pub(super) codec: Option<&'static Codec>,
    /// Set if the file's name disagrees with its compression.
    misnamed: Option<Problem>,
    stage: Stage,
    /// The threads to decompress on, if not the caller's.
    threads: Option<usize>,
    /// If this is set before any bytes, places are noted, with marks about this far apart.
    pub mark_spacing: Option<u64>,
}

pub(super) enum Stage {
    /// Waiting for enough bytes to recognise the compression.
    Sniffing(Head),
    Plain(Payload),
    Compressed(Box<dyn Decoder>, Payload),
    /// The result is known, so the remaining bytes are ignored.
    Done(Option<Failure>),
}

impl Analyser {
    pub fn new(path: &Path, options: &ReadOptions, tail_access: TailAccess) -> Analyser {
        Analyser::with_claim(NameClaim::of(path, &options.format), options.clone(), tail_access)
    }

    pub(super) fn with_claim(
        claim: NameClaim,
        options: ReadOptions,
        tail_access: TailAccess,
    ) -> Analyser {
        let stage = Stage::Sniffing(Head::default());
        Analyser {
            claim,
            options,
            tail_access,
            codec: None,
            misnamed: None,
            stage,
            threads: None,
            mark_spacing: None,
        }
    }

    pub fn update(&mut self, bytes: &[u8], on_output: OnOutput) {
        match &mut self.stage {
            Stage::Sniffing(head) => {
                if let Some((head, rest)) = head.fill(bytes) {
                    self.begin(&head, on_output);
                    self.update(rest, on_output);
                }
            }
            Stage::Plain(payload) => payload.update(bytes),
            Stage::Compressed(..) => self.decode(Some(bytes), on_output),
            Stage::Done(_) => {}
        }
    }

    /// Takes as much of each piece as can be decoded in step with others, which is faster, and
    /// returns how much that was. `update` must be given the rest, even if it is empty.
    pub fn update_in_step(
        pieces: Vec<(&mut Analyser, &[u8])>,
        goes_on: &dyn Fn() -> bool,
    ) -> Vec<usize> {
        let (mut analysers, mut inputs): (Vec<_>, Vec<_>) = pieces.into_iter().unzip();
        let lengths: Vec<usize> = inputs.iter().map(|input| input.len()).collect();
        let mut gzips = Vec::new();
        for (index, (analyser, input)) in analysers.iter_mut().zip(&mut inputs).enumerate() {
            if matches!(analyser.stage, Stage::Sniffing(_)) && input.starts_with(b"\x1f\x8b") {
                let head = input.split_off(..input.len().min(HEAD_BYTES)).unwrap_or_default();
                analyser.update(head, &mut |_| true);
            }
            if let Stage::Compressed(decoder, payload) = &mut analyser.stage
                && let Some(gzip) = Gzip::of(decoder.as_mut())
            {
                let sink = move |output: &[u8], _| {
                    payload.update(output);
                    goes_on()
                };
                gzips.push((index, gzip, input, sink));
            }
        }
        let indices: Vec<usize> = gzips.iter().map(|(index, ..)| *index).collect();
        let lanes = gzips.iter_mut().map(|(_, decoder, input, sink)| GzipLane {
            decoder,
            input,
            sink,
            failure: None,
        });
        let mut lanes: Vec<GzipLane> = lanes.collect();
        codecs::decode_in_step(&mut lanes);
        let failures: Vec<Option<Failure>> = lanes.into_iter().map(|lane| lane.failure).collect();
        for (index, failure) in indices.into_iter().zip(failures).filter(|(_, f)| f.is_some()) {
            analysers[index].stage = Stage::Done(failure);
        }
        lengths.into_iter().zip(inputs).map(|(length, rest)| length - rest.len()).collect()
    }

    /// From now on, decompresses on this many other threads. `flush` must then end the input.
    pub fn decode_in_parallel(&mut self, threads: usize) {
        if self.threads.is_none() && crate::sys::has_spare_memory() {
            self.threads = Some(threads);
            if let (Stage::Compressed(decoder, _), Some(codec)) = (&mut self.stage, self.codec) {
                let so_far = std::mem::replace(decoder, (codec.decoder)());
                *decoder = Parallel::boxed(codec, so_far, threads);
            }
        }
    }

    /// Counts the output that other threads have yet to give.
    pub fn flush(&mut self, on_output: OnOutput) {
        self.decode(None, on_output);
    }

    fn decode(&mut self, bytes: Option<&[u8]>, on_output: OnOutput) {
        let Stage::Compressed(decoder, payload) = &mut self.stage else { return };
        let mut abandoned = false;
        let mut sink = |output: &[u8], size| {
            payload.update(output);
            abandoned = !on_output(size);
            !abandoned
        };
        let decoded = match bytes {
            Some(mut bytes) => decoder.feed(&mut bytes, &mut sink),
            None => decoder.flush(&mut sink),
        };
        if decoded.is_err() || abandoned {
            self.stage = Stage::Done(decoded.err());
        }
    }

    /// Serialises the state for `restore`. Returns None inside compressed data, because decoders
    /// cannot be saved.
    pub fn save(&self) -> Option<Vec<u8>> {
        match &self.stage {
            Stage::Plain(payload) => payload.save(),
            Stage::Done(_) if self.codec.is_none() || self.options.depth == Depth::Surface => {
                Some(Vec::new())
            }
            _ => None,
        }
    }

    /// Brings a new analyser to the saved state, given the file's first bytes.
    pub fn restore(mut self, head: &[u8], saved: &[u8]) -> Option<Analyser> {
        self.update(head, &mut |_| true);
        if let Stage::Plain(payload) = &mut self.stage {
            payload.restore(saved)?;
        }
        Some(self)
    }

    /// Ends the input. `file` is required if the analyser was created with `TailAccess::Seekable`.
    pub fn finish(mut self, file: Option<&dyn Tail>) -> Result<(Summary, Places), FileError> {
        if let Stage::Sniffing(Head(head)) = &mut self.stage {
            let head = std::mem::take(head);
            self.begin(&head, &mut |_| true);
        }
        let mut places = Places::default();
        if let Stage::Plain(payload) | Stage::Compressed(_, payload) = &self.stage {
            places.decoded_size = payload.size;
        }
        let (format, counted) = match self.stage {
            Stage::Plain(payload) => payload.finish(file),
            Stage::Compressed(mut decoder, payload) => match decoder.finish() {
                Ok(()) => {
                    places.points = decoder.points().take().unwrap_or_default().list;
                    payload.finish(None)
                }
                Err(problem) => (self.claim.format, Err(problem.into())),
            },
            Stage::Done(Some(failure)) => (self.claim.format, Err(failure)),
            Stage::Done(None) | Stage::Sniffing(_) => (self.claim.format, Ok(Count::default())),
        };
        let count = match counted {
            Ok(count) => Count { problem: self.misnamed.or(count.problem), ..count },
            Err(Failure::Problem(problem)) => Count { problem: Some(problem), ..Count::default() },
            Err(Failure::File(error)) => return Err(error),
        };
        let summary = Summary {
            media_type: format.map_or(OTHER_MEDIA_TYPE, |format| format.media_type),
            compression: self.codec.map(|codec| codec.name),
            rows: count.rows,
            tokens: count.tokens,
            columns: count.columns.map(Arc::from),
            problem: count.problem,
            note: count.note,
        };
        Ok((summary, Places { blocks: count.blocks, ..places }))
    }

    fn begin(&mut self, head: &[u8], on_output: OnOutput) {
        self.stage =
            self.recognise(head).unwrap_or_else(|problem| Stage::Done(Some(problem.into())));
        self.update(head, on_output);
    }

    /// Chooses the next stage from the file's first bytes.
    pub(super) fn recognise(&mut self, head: &[u8]) -> Result<Stage, Problem> {
        if self.claim.codec.is_some_and(|codec| codec.name == "lz4") && is_hadoop_lz4(head) {
            self.claim = NameClaim { codec: None, format: None, is_shard_name: false };
        }
        let claim = self.claim;
        not_data::require_data(head, claim.expects_data())?;
        self.codec = codecs::recognise(head, claim.codec).filter(|_| {
            // A format that begins with a number may begin with a codec's signature by chance.
            claim.codec.is_some()
                || !claim.overrules_signatures() && payload::by_signature(head).is_none()
        });
        match (self.codec, claim.codec) {
            (Some(found), claimed) => {
                // TensorFlow's writers compress a file without changing its suffix.
                let plain =
                    claim.format.filter(|format| format.name != formats::tfrecord::FORMAT.name);
                let named = claimed.map(|codec| codec.name).or(plain.map(|format| format.name));
                let wrong_name = named.filter(|name| *name != found.name);
                self.misnamed = wrong_name.map(|name| Problem::misnamed(found.name, name));
                if self.options.depth == Depth::Surface {
                    return Ok(Stage::Done(None));
                }
                let mut payload = Payload::new(claim, self.options.clone(), TailAccess::Streamed);
                payload.mark_spacing = self.mark_spacing.map(|n| n.max(MIN_COMPRESSED_SPACING));
                let parallel = |threads| codecs::parallel_decoder(found, head, threads);
                let mut decoder = self.threads.map_or_else(found.decoder, parallel);
                *decoder.points() = self.mark_spacing.map(|_| Default::default());
                return Ok(Stage::Compressed(decoder, payload));
            }
            (None, Some(claimed)) => self.misnamed = diagnose_missing_signature(head, claimed)?,
            (None, None) => {}
        }
        let mut payload = Payload::new(claim, self.options.clone(), self.tail_access);
        payload.mark_spacing = self.mark_spacing;
        Ok(Stage::Plain(payload))
    }
}

/// Hadoop and Spark frame LZ4 in a way of their own, which is not decoded. It has no signature, but
/// begins with the sizes of a block and of its compressed form.
fn is_hadoop_lz4(head: &[u8]) -> bool {
    let [plain, packed, ..] = head.as_chunks().0 else { return head == [0; 4] };
    let (plain, packed) = (u32::from_be_bytes(*plain), u32::from_be_bytes(*packed));
    (1..1 << 24).contains(&plain) && (1..=plain + plain / 255 + 16).contains(&packed)
}

/// Diagnoses a file that has a codec's suffix but not its signature. The problem is an `Err` if the
/// file cannot be counted, and an `Ok` if only its name is wrong.
fn diagnose_missing_signature(head: &[u8], claimed: &Codec) -> Result<Option<Problem>, Problem> {
    let name = claimed.name;
    let format = payload::by_signature(head);
    if claimed.may_begin_with(head) {
        Err(claimed.truncated())
    } else if format.is_some_and(|format| format.name == formats::PARQUET_NAME) {
        // pandas suggests names like `x.parquet.gzip`, where the suffix is the codec of the pages.
        Ok(None)
    } else if format.is_none() && not_data::is_binary(&TextDecoder::preview(head, None)) {
        Err(Problem::corrupt(format_args!("the file does not begin as {name} does")))
    } else {
        Ok(Some(Problem::misnamed("not compressed", name)))
    }
}
