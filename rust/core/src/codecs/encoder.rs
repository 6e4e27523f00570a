//! The encoders for the shards that we write. Each produces a single member with a checksum and
//! without a timestamp.

use std::io::{Result, Write};

/// A compressor that writes into a buffer of its own.
pub trait Encoder: Write + Send + Sync {
    /// The output so far, which the caller may empty.
    fn output(&mut self) -> &mut Vec<u8>;

    /// Ends the stream, and returns the remaining output.
    fn end(self: Box<Self>) -> Result<Vec<u8>>;
}

macro_rules! encoders {
    ($($kind:ty),*) => {$(
        impl Encoder for $kind {
            fn output(&mut self) -> &mut Vec<u8> {
                self.get_mut()
            }

            fn end(self: Box<Self>) -> Result<Vec<u8>> {
                self.finish().map_err(std::io::Error::other)
            }
        }
    )*};
}

encoders!(
    flate2::write::GzEncoder<Vec<u8>>,
    zstd::Encoder<'static, Vec<u8>>,
    liblzma::write::XzEncoder<Vec<u8>>,
    bzip2::write::BzEncoder<Vec<u8>>,
    lz4_flex::frame::FrameEncoder<Vec<u8>>
);

pub fn gzip() -> Result<Box<dyn Encoder>> {
    // On prose, level 6 takes several times as long for a tenth less output, and the output of
    // level 1 is a third larger.
    Ok(Box::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(2))))
}

pub fn zstd() -> Result<Box<dyn Encoder>> {
    let mut encoder = zstd::Encoder::new(Vec::new(), zstd::DEFAULT_COMPRESSION_LEVEL)?;
    encoder.include_checksum(true)?;
    Ok(Box::new(encoder))
}

pub fn xz() -> Result<Box<dyn Encoder>> {
    Ok(Box::new(liblzma::write::XzEncoder::new(Vec::new(), 6)))
}

pub fn bzip2() -> Result<Box<dyn Encoder>> {
    Ok(Box::new(bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::best())))
}

pub fn lz4() -> Result<Box<dyn Encoder>> {
    use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};
    let frame = FrameInfo::new().block_size(BlockSize::Max1MB).content_checksum(true);
    Ok(Box::new(FrameEncoder::with_frame_info(frame, Vec::new())))
}
