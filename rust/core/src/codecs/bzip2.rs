//! Decodes bzip2, including the concatenated streams that pbzip2 writes.

use bzip2::{Decompress, Status};

use super::codec::{Codec, Cost};
use super::members::{Member, Members, Padding, Step};
use crate::error::Failure;

pub static CODEC: Codec = Codec {
    name: "bzip2",
    suffixes: &["bz2", "bzip2"],
    tar_suffixes: &["tbz2", "tbz"],
    magic: b"BZh",
    // The level digit is followed by the magic number of a block, or of the end of an empty stream.
    signature: |head| {
        matches!(head, [b'B', b'Z', b'h', b'1'..=b'9', rest @ ..]
            if rest.starts_with(b"1AY&SY") || rest.starts_with(b"\x17\x72\x45\x38\x50\x90"))
    },
    cost: Cost { nanos: 100.0, contention: 0.03, saving: 0.0 },
    decoder: || Members::boxed(&CODEC, Bzip2(None)),
    encoder: super::encoder::bzip2,
};

struct Bzip2(Option<Decompress>);

impl Member for Bzip2 {
    const PADDING: Padding = Padding::AtTheEnd;

    fn start(&mut self) -> Result<(), Failure> {
        self.0 = None;
        Ok(())
    }

    fn step(&mut self, input: &[u8], output: &mut [u8]) -> Result<Step, Failure> {
        let inner = self.0.get_or_insert_with(|| Decompress::new(false));
        let before = (inner.total_in(), inner.total_out());
        let ended = match inner.decompress(input, output).map_err(|_| CODEC.damaged())? {
            Status::MemNeeded => return Err(Failure::out_of_memory()),
            status => status == Status::StreamEnd,
        };
        Ok(Step::between(before, (inner.total_in(), inner.total_out()), ended))
    }
}
