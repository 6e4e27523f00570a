//! Decodes Zstandard (RFC 8878), with windows up to that of `--long=31`.

use zstd::zstd_safe::{DCtx, DParameter, InBuffer, OutBuffer, zstd_sys::ZSTD_ErrorCode as Code};

use super::codec::{Codec, Cost};
use super::members::{Member, Members, Padding, Step};
use crate::error::Failure;
use crate::problem::{Problem, ProblemKind};

pub static CODEC: Codec = Codec {
    name: "zstd",
    suffixes: &["zst", "zstd"],
    tar_suffixes: &["tzst"],
    magic: b"\x28\xb5\x2f\xfd",
    signature: |head| head.starts_with(CODEC.magic),
    cost: Cost { nanos: 4.0, contention: 0.03, saving: 0.0 },
    decoder: || Members::boxed(&CODEC, Zstd(None)),
    encoder: super::encoder::zstd,
};

struct Zstd(Option<DCtx<'static>>);

impl Member for Zstd {
    const PADDING: Padding = Padding::Nowhere;

    /// Creates the context once. The library starts each later frame by itself.
    fn start(&mut self) -> Result<(), Failure> {
        if self.0.is_none() {
            let context = self.0.insert(DCtx::try_create().ok_or_else(Failure::out_of_memory)?);
            context.set_parameter(DParameter::WindowLogMax(31)).map_err(translate_error)?;
        }
        Ok(())
    }

    fn step(&mut self, input: &[u8], output: &mut [u8]) -> Result<Step, Failure> {
        let context = self.0.as_mut().expect("`start` comes first");
        let (mut input, mut output) = (InBuffer::around(input), OutBuffer::around(output));
        let wanted = context.decompress_stream(&mut output, &mut input).map_err(translate_error)?;
        Ok(Step { consumed: input.pos(), produced: output.pos(), ended: wanted == 0 })
    }

    fn window(&self) -> u64 {
        self.0.as_ref().map_or(0, |context| context.sizeof() as u64)
    }
}

/// Translates one of the library's error codes.
fn translate_error(result: usize) -> Failure {
    // The library returns its error codes negated.
    let is = |code: Code| result.wrapping_neg() == code as usize;
    if is(Code::ZSTD_error_memory_allocation) {
        Failure::out_of_memory()
    } else if is(Code::ZSTD_error_frameParameter_windowTooLarge) {
        Problem::past_limit("the zstd window", "2 GiB").into()
    } else if is(Code::ZSTD_error_dictionary_wrong) {
        let cause = "the zstd stream needs a separate dictionary";
        Problem::new(
            ProblemKind::Corrupt,
            cause,
            "compress it without one, or index it with --no-rows",
        )
        .into()
    } else {
        CODEC.damaged()
    }
}
