//! Decodes xz, and finds out how much memory each stream needs.

use liblzma::stream::{Action, Error, MtStreamBuilder, Status, Stream};

use super::codec::{Codec, Cost, Decoder};
use super::members::{Member, Members, Padding, Step};
use crate::error::Failure;
use crate::problem::Problem;

pub static CODEC: Codec = Codec {
    name: "xz",
    suffixes: &["xz"],
    tar_suffixes: &["txz"],
    magic: b"\xfd7zXZ\0",
    signature: |head| head.starts_with(CODEC.magic),
    cost: Cost { nanos: 40.0, contention: 0.03, saving: 0.0 },
    decoder: || Members::boxed(&CODEC, Xz { stream: None, threads: 1 }),
    encoder: super::encoder::xz,
};

/// Enough for the default preset. liblzma reveals a stream's memory need only by refusing to decode
/// it, so the limit starts here and is doubled until the stream is accepted.
const INITIAL_MEMORY_LIMIT: u64 = 16 << 20;
/// The encoder's largest dictionary is 1.5 GiB.
const MAX_MEMORY_LIMIT: u64 = 2 << 30;

/// The memory for the blocks that are decoded at once. With larger blocks, fewer threads are used.
const MEMORY_PER_THREAD: u64 = 96 << 20;

struct Xz {
    stream: Option<Stream>,
    threads: u32,
}

/// Returns a decoder that works on several blocks at once, if the first block's header has its
/// sizes, as `xz -T` writes it. Without them, the next block cannot be found ahead of time.
pub fn block_decoder(head: &[u8], threads: usize) -> Option<Box<dyn Decoder>> {
    let has_sizes = head.starts_with(CODEC.magic) && head.get(13)? & 0xc0 == 0xc0;
    has_sizes.then(|| Members::boxed(&CODEC, Xz { stream: None, threads: threads as u32 }))
}

impl Xz {
    fn threading_memory(&self) -> u64 {
        (u64::from(self.threads) * MEMORY_PER_THREAD).min(MAX_MEMORY_LIMIT)
    }
}

impl Member for Xz {
    const PADDING: Padding = Padding::AfterAnyMember;

    fn start(&mut self) -> Result<(), Failure> {
        let stream = match self.threads {
            1 => Stream::new_stream_decoder(INITIAL_MEMORY_LIMIT, 0),
            threads => MtStreamBuilder::new()
                .threads(threads)
                .memlimit_threading(self.threading_memory())
                .memlimit_stop(self.threading_memory())
                .decoder(),
        };
        self.stream = Some(stream.map_err(|_| Failure::out_of_memory())?);
        Ok(())
    }

    fn step(&mut self, input: &[u8], output: &mut [u8]) -> Result<Step, Failure> {
        let too_large = || Problem::past_limit("the xz dictionary", "2 GiB");
        let inner = self.stream.as_mut().expect("`start` comes first");
        let before = (inner.total_in(), inner.total_out());
        loop {
            let done = Step::between(before, (inner.total_in(), inner.total_out()), false);
            match inner.process(&input[done.consumed..], &mut output[done.produced..], Action::Run)
            {
                Ok(status) => {
                    let after = (inner.total_in(), inner.total_out());
                    return Ok(Step::between(before, after, status == Status::StreamEnd));
                }
                Err(Error::MemLimit) => {
                    let doubled =
                        std::iter::successors(Some(2 * inner.memlimit()), |n| Some(2 * n));
                    let mut limits = doubled.take_while(|limit| *limit <= MAX_MEMORY_LIMIT);
                    limits
                        .find(|limit| inner.set_memlimit(*limit).is_ok())
                        .ok_or_else(too_large)?;
                }
                Err(Error::Mem) => return Err(Failure::out_of_memory()),
                Err(_) => return Err(CODEC.damaged()),
            }
        }
    }

    fn window(&self) -> u64 {
        self.stream.as_ref().map_or(0, Stream::memlimit)
    }
}
