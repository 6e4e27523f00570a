//! The inner layer of a file, after decompression: recognises the format and feeds its row counter.

use serde::{Deserialize, Serialize};

use super::encoding::TextDecoder;
use super::head::Head;
use super::holes::HoleDetector;
use super::name::NameClaim;
use super::not_data;
use super::tail::{TailAccess, TailBuffer};
use crate::codecs;
use crate::error::Failure;
use crate::formats::{
    Blocks, Count, Counter, FORMATS, Format, FormatKind, Framing, Mark, Tail, npy, tokens,
};
use crate::options::{Depth, ReadOptions};
use crate::problem::Problem;

/// Takes a file's decompressed bytes in pieces, and counts its rows.
pub struct Payload {
    claim: NameClaim,
    options: ReadOptions,
    tail_access: TailAccess,
    format: Option<&'static Format>,
    stage: Stage,
    /// If set, the bytes that the counter sees are also appended here.
    pub copy: Option<Vec<u8>>,
    /// If set, the counter marks rows about this many bytes apart.
    pub mark_spacing: Option<u64>,
    /// The bytes so far.
    pub size: u64,
    /// The length of the byte order mark, which the counter does not see.
    skipped: u64,
}

enum Stage {
    /// Waiting for enough bytes to recognise the format.
    Sniffing(Head),
    Counting(Counting),
    /// The result is known, so the remaining bytes are ignored.
    Done(Option<Failure>),
}

struct Counting {
    decoder: TextDecoder,
    counter: Box<dyn Counter>,
    tail: Option<TailBuffer>,
    holes: Option<HoleDetector>,
}

/// The part of a `Stage` that a resume point stores.
#[derive(Serialize, Deserialize)]
enum Saved {
    Counting(Vec<u8>, Option<HoleDetector>),
    Done(Option<Problem>),
}

/// Finds the binary format whose signature these first bytes match.
pub fn by_signature(head: &[u8]) -> Option<&'static Format> {
    let signed = |format: &&Format| match format.kind {
        // A CSV file whose first column is called PAR1 is still text, not Parquet.
        FormatKind::Binary { signature, .. } => signature(head) && !not_data::is_text(head),
        FormatKind::Framed { signature } => signature(head),
        FormatKind::Text { .. } | FormatKind::Unsigned => false,
    };
    FORMATS.iter().copied().find(signed)
}

impl Payload {
    pub fn new(claim: NameClaim, options: ReadOptions, tail_access: TailAccess) -> Payload {
        Payload {
            claim,
            options,
            tail_access,
            format: claim.format,
            stage: Stage::Sniffing(Head::default()),
            copy: None,
            mark_spacing: None,
            size: 0,
            skipped: 0,
        }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.size += bytes.len() as u64;
        self.feed(bytes);
    }

    fn feed(&mut self, bytes: &[u8]) {
        match &mut self.stage {
            Stage::Sniffing(head) => {
                if let Some((head, rest)) = head.fill(bytes) {
                    self.begin(&head);
                    self.feed(rest);
                }
            }
            Stage::Counting(counting) => {
                if let Err(failure) = counting.update(bytes, &mut self.copy) {
                    self.stage = Stage::Done(Some(failure));
                }
            }
            Stage::Done(_) => {}
        }
    }

    pub fn save(&self) -> Option<Vec<u8>> {
        let saved = match &self.stage {
            Stage::Counting(Counting { decoder, counter, holes, tail: None }) => {
                decoder.is_unchanged().then_some(())?;
                Saved::Counting(counter.save()?, holes.clone())
            }
            Stage::Done(None) => Saved::Done(None),
            Stage::Done(Some(Failure::Problem(problem))) => Saved::Done(Some(problem.clone())),
            _ => return None,
        };
        postcard::to_allocvec(&saved).ok()
    }

    /// Restores the saved state. The head must have been passed to `update` first.
    pub fn restore(&mut self, saved: &[u8]) -> Option<()> {
        match (postcard::from_bytes(saved).ok()?, &mut self.stage) {
            (Saved::Counting(counter, holes), Stage::Counting(counting)) => {
                counting.counter.restore(&counter)?;
                counting.holes = holes;
            }
            (Saved::Done(problem), stage) => *stage = Stage::Done(problem.map(Failure::Problem)),
            _ => return None,
        }
        Some(())
    }

    pub fn finish(
        mut self,
        file: Option<&dyn Tail>,
    ) -> (Option<&'static Format>, Result<Count, Failure>) {
        self.end_head();
        let counted = match self.stage {
            Stage::Counting(counting) => counting.finish(file).map(|count| {
                let blocks = count.blocks.zip(count.rows);
                let end = |row| Mark { row, offset: self.size };
                Count {
                    blocks: blocks.map(|(blocks, rows)| close(blocks, self.skipped, end(rows))),
                    ..count
                }
            }),
            Stage::Done(Some(failure)) => Err(failure),
            Stage::Done(None) | Stage::Sniffing(_) => Ok(Count::default()),
        };
        let names =
            self.format.zip(self.claim.format).map(|(found, claimed)| (found.name, claimed.name));
        let misnamed =
            names.filter(|(a, b)| a != b).map(|(found, claimed)| Problem::misnamed(found, claimed));
        (self.format, counted.map(|count| Count { problem: misnamed.or(count.problem), ..count }))
    }

    /// Recognises the format from the bytes so far, for input that is shorter than a full head.
    pub fn end_head(&mut self) {
        if let Stage::Sniffing(Head(head)) = &mut self.stage {
            let head = std::mem::take(head);
            self.begin(&head);
        }
    }

    /// Returns None until the head is complete. After that, returns the failure if there is one, or
    /// else the format if it is one that we count.
    pub fn verdict(&self) -> Option<Result<Option<&'static Format>, Failure>> {
        match &self.stage {
            Stage::Sniffing(_) => None,
            Stage::Done(Some(failure)) => Some(Err(failure.clone())),
            _ => Some(Ok(self.format)),
        }
    }

    fn begin(&mut self, head: &[u8]) {
        self.stage = self.recognise(head).unwrap_or_else(|failure| Stage::Done(Some(failure)));
    }

    fn recognise(&mut self, head: &[u8]) -> Result<Stage, Failure> {
        not_data::require_data(head, self.claim.is_shard_name)?;
        if self.format.is_some_and(|format| std::ptr::eq(format, &tokens::FORMAT))
            && npy::has_header(head)
        {
            self.claim.format = Some(&npy::FORMAT);
        }
        let proven =
            if self.claim.overrules_signatures() { self.claim.format } else { by_signature(head) };
        self.format = proven.or(self.claim.format);
        let Some(format) = self.format else { return Ok(Stage::Done(None)) };
        if let Some(codec) = codecs::recognise(head, None).filter(|_| proven.is_none()) {
            let what = format_args!("{} data inside its compression", codec.name);
            return Err(
                not_data::problem(what, "unpack it once, as it was compressed twice").into()
            );
        }

        let (mut decoder, mut rest, mut tail) = (TextDecoder::UNCHANGED, head, None);
        match format.kind {
            FormatKind::Text { structured } => {
                let encoding = self.options.format.encoding;
                (decoder, rest) = TextDecoder::detect(head, encoding)?;
                not_data::require_no_archive(head, format.name)?;
                if structured {
                    not_data::require_structured_text(
                        &TextDecoder::preview(head, encoding),
                        format.name,
                    )?;
                }
            }
            // No signature is longer than 8 bytes, so shorter text may be a truncated signature.
            FormatKind::Binary { .. } if head.len() > 8 && not_data::is_text(head) => {
                let what = format_args!("text, not {}", format.name);
                return Err(not_data::problem(
                    what,
                    "look at it, then download it again or rename it",
                )
                .into());
            }
            FormatKind::Binary { has_footer, .. } => {
                tail = (has_footer && self.tail_access == TailAccess::Streamed)
                    .then(TailBuffer::default);
            }
            FormatKind::Framed { .. } | FormatKind::Unsigned => {}
        }
        if self.options.depth == Depth::Surface {
            return Ok(Stage::Done(None));
        }
        let holes = matches!(format.kind, FormatKind::Text { .. }).then(HoleDetector::default);
        let mut counter = (format.counter)(&self.options);
        // In another encoding, the counter's offsets are not those of the file.
        if let Some(spacing) = self.mark_spacing.filter(|_| decoder.is_unchanged()) {
            counter.start_marking(spacing);
            self.skipped = (head.len() - rest.len()) as u64;
        }
        let mut counting = Counting { decoder, counter, tail, holes };
        counting.update(rest, &mut self.copy)?;
        Ok(Stage::Counting(counting))
    }
}

/// Turns a counter's marks into those of the file, and adds one at its `end`.
fn close(mut blocks: Blocks, skipped: u64, end: Mark) -> Blocks {
    blocks.marks.iter_mut().for_each(|mark| mark.offset += skipped);
    if blocks.framing != Framing::ArrowBatches {
        blocks.marks.pop_if(|last| last.row == end.row);
    }
    blocks.marks.push(end);
    blocks
}

impl Counting {
    fn update(&mut self, bytes: &[u8], copy: &mut Option<Vec<u8>>) -> Result<(), Failure> {
        if let Some(tail) = &mut self.tail {
            tail.update(bytes)?;
        }
        let decoded = self.decoder.decode(bytes)?;
        self.counter.update(&decoded)?;
        // This comes after counting, because its scattered reads are cheap only once the bytes are
        // in the CPU's cache.
        if let Some(holes) = &mut self.holes {
            holes.update(&decoded);
        }
        if let Some(copy) = copy {
            copy.try_reserve(decoded.len())?;
            copy.extend_from_slice(&decoded);
        }
        Ok(())
    }

    fn finish(self, file: Option<&dyn Tail>) -> Result<Count, Failure> {
        self.holes.as_ref().map_or(Ok(()), HoleDetector::finish)?;
        self.decoder.finish()?;
        self.counter.finish(file.unwrap_or(&self.tail.unwrap_or_default()))
    }
}
