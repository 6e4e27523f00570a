//! The compression formats that can wrap a whole file. To add one, write its module and list it in
//! `CODECS`. Every codec reads any number of concatenated members or frames.

mod bzip2;
mod codec;
mod deflate;
mod encoder;
mod gzip;
mod lz4;
mod members;
mod parallel;
mod points;
#[cfg(test)]
mod random;
mod xz;
mod zstd;

use codec::is_skippable_frame;
pub use codec::{Codec, Cost, Decoder, DecoderSize};
pub use deflate::MAX_STREAMS;
pub use encoder::Encoder;
#[cfg(feature = "fuzzing")]
pub use gzip::assert_gzip_agrees;
pub use gzip::{Gzip, GzipLane, decode_in_step};
pub use parallel::Parallel;
pub use points::Point;

pub static CODECS: &[&Codec] =
    &[&gzip::CODEC, &zstd::CODEC, &xz::CODEC, &bzip2::CODEC, &lz4::CODEC];

/// Returns a decoder that uses this many other threads, for a file that begins with `head`.
pub fn parallel_decoder(codec: &'static Codec, head: &[u8], threads: usize) -> Box<dyn Decoder> {
    xz::block_decoder(head, threads)
        .unwrap_or_else(|| Parallel::boxed(codec, (codec.decoder)(), threads))
}

/// Finds the codec of a file that begins with `head`. The codec that the name claims only needs its
/// magic number to match; any other must match its stricter signature.
pub fn recognise(head: &[u8], claimed: Option<&'static Codec>) -> Option<&'static Codec> {
    if is_skippable_frame(head) {
        // Both zstd and LZ4 have skippable frames. The next frame tells them apart, if it begins
        // within `head`.
        let length = head[4..].first_chunk().map(|bytes| u32::from_le_bytes(*bytes) as usize);
        let next = length.and_then(|length| recognise(head.get(8 + length..)?, claimed));
        return next.or(claimed.filter(|codec| matches!(codec.name, "zstd" | "lz4")));
    }
    let claimed = claimed.filter(|codec| head.starts_with(codec.magic));
    claimed.or_else(|| CODECS.iter().copied().find(|codec| (codec.signature)(head)))
}
