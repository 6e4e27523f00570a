//! Decodes gzip (RFC 1952), including BGZF.

use flate2::{Decompress, FlushDecompress, Status};

use super::codec::{Codec, Cost};
use super::members::{Member, Members, Padding, Step};
use crate::error::Failure;

pub static CODEC: Codec = Codec {
    name: "gzip",
    suffixes: &["gz", "gzip", "bgz"],
    tar_suffixes: &["tgz"],
    magic: b"\x1f\x8b",
    // The two magic bytes occur by chance in raw token files, so the method, flags and operating
    // system must be valid too.
    signature: |head| {
        matches!(head, [0x1f, 0x8b, 8, 0..0x20, _, _, _, _, 0 | 2 | 4, 0..=19 | 255, ..])
    },
    cost: Cost { nanos: 6.0, contention: 0.002 },
    decoder: || Members::boxed(&CODEC, Gzip(None)),
    encoder: super::encoder::gzip,
};

struct Gzip(Option<Decompress>);

impl Member for Gzip {
    const PADDING: Padding = Padding::AtTheEnd;

    fn start(&mut self) -> Result<(), Failure> {
        // `Decompress::reset` would leave gzip mode.
        self.0 = None;
        Ok(())
    }

    fn step(&mut self, input: &[u8], output: &mut [u8]) -> Result<Step, Failure> {
        let inner = self.0.get_or_insert_with(|| Decompress::new_gzip(15));
        let before = (inner.total_in(), inner.total_out());
        let status = inner.decompress(input, output, FlushDecompress::None);
        let ended = status.map_err(|_| CODEC.damaged())? == Status::StreamEnd;
        Ok(Step::between(before, (inner.total_in(), inner.total_out()), ended))
    }
}
