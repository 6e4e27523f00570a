//! Decodes one file on other threads, and on several if it has several members.
//!
//! Where a member begins is known only once the one before has been decoded. So the input is cut
//! into *runs* wherever the codec's signature appears, and a thread starts on each as if a member
//! began there. A run's output is used only if the decoder before it has indeed ended between
//! members. Otherwise that decoder goes on through the run's input, so the result is always that
//! of decoding in order.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, Sender, SyncSender, channel, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;

use super::codec::{Codec, Decoder, DecoderSize, Sink};
use super::points::Points;
use crate::error::{Failure, FileError};
use crate::problem::Problem;
use crate::task::{lock, worker_thread};

/// The sizes that bound a parallel decoder's overhead and memory.
#[derive(Clone, Copy)]
struct Limits {
    /// The least input of a run, which must be worth starting a thread for.
    run_bytes: usize,
    /// Input and output pass between threads in pieces of about this size.
    piece_bytes: usize,
    /// How far the input may be ahead of the output. A member has to be found to be started on.
    input_ahead: usize,
    /// The pieces of output that a run may hold until its turn.
    pieces_ahead: usize,
}

enum Message {
    /// Some output, and the bytes of input that are now done with.
    Output(Vec<u8>, DecoderSize, usize),
    End(Box<dyn Decoder>),
    Failed(Failure),
}

/// Buffers for output that have been used, and whose pages therefore exist.
type Spares = Arc<Mutex<Vec<Vec<u8>>>>;

/// A thread that decodes consecutive input.
struct Run {
    /// None once the run has all of its input.
    input: Option<Sender<Arc<[u8]>>>,
    /// All its input so far, until it is known that a member does begin with it.
    guessed: Option<Vec<Arc<[u8]>>>,
    output: Receiver<Message>,
    /// Declared last, because the thread ends only when the channels have been dropped.
    _thread: Joined,
}

struct Joined(Option<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        // If it has panicked, its channel has said so.
        let _ = self.0.take().map(JoinHandle::join);
    }
}

/// A `Decoder` whose output comes later than its input, and must be ended with `flush`.
pub struct Parallel {
    /// Only one thread ever locks it. It is there to make the decoder `Sync`.
    state: Mutex<State>,
}

struct State {
    codec: &'static Codec,
    threads: usize,
    limits: Limits,
    /// The decoder that has come as far as the output has, while no run has it.
    decoder: Option<Box<dyn Decoder>>,
    runs: VecDeque<Run>,
    /// The input of the last run, and that of all runs which is not yet done with.
    last_run_bytes: usize,
    unfinished_bytes: usize,
    can_split: bool,
    spares: Spares,
    /// The points of the decoders that have ended.
    points: Option<Points>,
}

impl Parallel {
    /// Takes over from a decoder, which may be anywhere in its file.
    pub fn boxed(
        codec: &'static Codec,
        decoder: Box<dyn Decoder>,
        threads: usize,
    ) -> Box<dyn Decoder> {
        let limits = Limits {
            run_bytes: 1 << 20,
            piece_bytes: 1 << 20,
            input_ahead: (threads * (16 << 20)).min(256 << 20),
            pieces_ahead: (512 / threads).clamp(4, 32),
        };
        Parallel::with_limits(codec, decoder, threads, limits)
    }

    fn with_limits(
        codec: &'static Codec,
        mut decoder: Box<dyn Decoder>,
        threads: usize,
        limits: Limits,
    ) -> Box<dyn Decoder> {
        let state = State {
            codec,
            threads,
            limits,
            points: decoder.points().is_some().then(Points::default),
            decoder: Some(decoder),
            runs: VecDeque::new(),
            last_run_bytes: 0,
            unfinished_bytes: 0,
            can_split: (codec.decoder)().is_between_members(),
            spares: Spares::default(),
        };
        Box::new(Parallel { state: Mutex::new(state) })
    }
}

impl Decoder for Parallel {
    fn feed(&mut self, input: &mut &[u8], sink: Sink) -> Result<(), Failure> {
        let state = &mut *lock(&self.state);
        while !input.is_empty() {
            // One run more than threads keeps them busy while the first one's output is counted.
            let is_full = |state: &State| {
                state.runs.len() > state.threads + 1
                    || state.unfinished_bytes > state.limits.input_ahead
            };
            if !state.deliver(sink, is_full)? {
                break;
            }
            state.take_piece(input)?;
        }
        Ok(())
    }

    fn flush(&mut self, sink: Sink) -> Result<(), Failure> {
        let state = &mut *lock(&self.state);
        state.runs.iter_mut().for_each(|run| run.input = None);
        state.deliver(sink, |_| true).map(drop)
    }

    fn points(&mut self) -> &mut Option<Points> {
        &mut self.state.get_mut().unwrap_or_else(PoisonError::into_inner).points
    }

    fn finish(&mut self) -> Result<(), Problem> {
        let state = &mut *lock(&self.state);
        let mut decoder = state.decoder.take().ok_or_else(|| state.codec.truncated())?;
        state.collect_points(decoder.as_mut());
        decoder.finish()
    }
}

impl State {
    /// Gives the next piece of input to the last run, or starts a new run with it.
    fn take_piece(&mut self, input: &mut &[u8]) -> Result<(), Failure> {
        let mut length = input.len().min(self.limits.piece_bytes);
        if let Some(decoder) = self.decoder.take() {
            self.runs.push_back(self.start(decoder)?);
        } else if self.can_split && self.last_run_bytes >= self.limits.run_bytes {
            let ahead = &input[..input.len().min(length + self.codec.magic.len() - 1)];
            let mut found = memchr::memmem::find_iter(ahead, self.codec.magic);
            match found.find(|at| (self.codec.signature)(&input[*at..])) {
                Some(0) => {
                    let run =
                        Run { guessed: Some(Vec::new()), ..self.start((self.codec.decoder)())? };
                    self.runs.iter_mut().for_each(|run| run.input = None);
                    self.runs.push_back(run);
                    self.last_run_bytes = 0;
                }
                Some(start) => length = start,
                None => {}
            }
        }
        let piece;
        (piece, *input) = input.split_at(length);
        self.runs.back_mut().expect("a run has been started").push(piece.into());
        self.last_run_bytes += length;
        self.unfinished_bytes += length;
        Ok(())
    }

    /// Passes on the output that is ready, and waits for more as long as `must_wait`. Returns false
    /// if the sink has asked to stop.
    fn deliver(&mut self, sink: Sink, must_wait: impl Fn(&State) -> bool) -> Result<bool, Failure> {
        while let Some(first) = self.runs.front() {
            let message = match must_wait(self) {
                true => Some(first.output.recv().expect("a decoder's thread has panicked")),
                false => first.output.try_recv().ok(),
            };
            match message {
                None => break,
                Some(Message::Failed(failure)) => return Err(failure),
                Some(Message::End(decoder)) => self.hand_over(decoder)?,
                Some(Message::Output(bytes, size, consumed)) => {
                    self.unfinished_bytes -= consumed;
                    if !sink(&bytes, size) {
                        return Ok(false);
                    }
                    lock(&self.spares).push(bytes);
                }
            }
        }
        Ok(true)
    }

    /// Ends the first run, whose decoder shows whether the second was rightly started.
    fn hand_over(&mut self, mut decoder: Box<dyn Decoder>) -> Result<(), Failure> {
        self.runs.pop_front();
        let Some(next) = self.runs.front_mut() else {
            self.decoder = Some(decoder);
            return Ok(());
        };
        let (pieces, is_open) = (next.guessed.take(), next.input.is_some());
        if !decoder.is_between_members() {
            let mut run = self.start(decoder)?;
            pieces.into_iter().flatten().for_each(|piece| run.push(piece));
            run.input.take_if(|_| !is_open);
            self.runs[0] = run;
        } else {
            self.collect_points(decoder.as_mut());
        }
        Ok(())
    }

    fn collect_points(&mut self, ended: &mut dyn Decoder) {
        if let Some((points, later)) = self.points.as_mut().zip(ended.points().take()) {
            points.append(later);
        }
    }

    fn start(&self, mut decoder: Box<dyn Decoder>) -> Result<Run, Failure> {
        if self.points.is_some() {
            decoder.points().get_or_insert_default();
        }
        let ((input, pieces), (messages, output)) =
            (channel(), sync_channel(self.limits.pieces_ahead));
        let (spares, piece_bytes) = (self.spares.clone(), self.limits.piece_bytes);
        let work = move || _ = decode(decoder, pieces, &messages, &spares, piece_bytes);
        let thread = worker_thread().spawn(work).map_err(FileError::from)?;
        Ok(Run { input: Some(input), guessed: None, output, _thread: Joined(Some(thread)) })
    }
}

impl Run {
    fn push(&mut self, piece: Arc<[u8]>) {
        self.guessed.iter_mut().for_each(|pieces| pieces.push(piece.clone()));
        // A thread that has gone has sent its failure.
        let _ = self.input.as_ref().map(|input| input.send(piece));
    }
}

/// The work of a run's thread. Returns None if nobody wants its output any more.
fn decode(
    mut decoder: Box<dyn Decoder>,
    pieces: Receiver<Arc<[u8]>>,
    messages: &SyncSender<Message>,
    spares: &Spares,
    piece_bytes: usize,
) -> Option<()> {
    let mut size = DecoderSize { window: 0, produced: 0 };
    for piece in pieces {
        let (mut rest, mut is_full) = (&piece[..], true);
        while is_full {
            let mut bytes = lock(spares).pop().unwrap_or_default();
            bytes.clear();
            let fed = decoder.feed(&mut rest, &mut |output, now| {
                bytes.extend_from_slice(output);
                size = now;
                bytes.len() < piece_bytes
            });
            is_full = fed.is_ok() && bytes.len() >= piece_bytes;
            messages
                .send(Message::Output(bytes, size, if is_full { 0 } else { piece.len() }))
                .ok()?;
            if let Err(failure) = fed {
                return messages.send(Message::Failed(failure)).ok();
            }
        }
    }
    messages.send(Message::End(decoder)).ok()
}

#[cfg(test)]
mod tests;
