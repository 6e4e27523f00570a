//! Decodes xz, and finds out how much memory each stream needs.

use liblzma::stream::{Action, Error, Status, Stream};

use super::codec::{Codec, Cost};
use super::members::{Member, Members, Padding, Step};
use crate::error::Failure;
use crate::problem::Problem;

pub static CODEC: Codec = Codec {
    name: "xz",
    suffixes: &["xz"],
    tar_suffixes: &["txz"],
    magic: b"\xfd7zXZ\0",
    signature: |head| head.starts_with(CODEC.magic),
    cost: Cost { nanos: 40.0, contention: 0.03 },
    decoder: || Members::boxed(&CODEC, Xz(None)),
    encoder: super::encoder::xz,
};

/// Enough for the default preset. liblzma reveals a stream's memory need only by refusing to decode
/// it, so the limit starts here and is doubled until the stream is accepted.
const INITIAL_MEMORY_LIMIT: u64 = 16 << 20;
/// The encoder's largest dictionary is 1.5 GiB.
const MAX_MEMORY_LIMIT: u64 = 2 << 30;

struct Xz(Option<Stream>);

impl Member for Xz {
    const PADDING: Padding = Padding::AfterAnyMember;

    fn start(&mut self) -> Result<(), Failure> {
        let stream = Stream::new_stream_decoder(INITIAL_MEMORY_LIMIT, 0);
        self.0 = Some(stream.map_err(|_| Failure::out_of_memory())?);
        Ok(())
    }

    fn step(&mut self, input: &[u8], output: &mut [u8]) -> Result<Step, Failure> {
        let too_large = || Problem::past_limit("the xz dictionary", "2 GiB");
        let inner = self.0.as_mut().expect("`start` comes first");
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
        self.0.as_ref().map_or(0, Stream::memlimit)
    }
}
