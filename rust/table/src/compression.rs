//! Compresses and decompresses whole manifests with gzip or zstd.

use std::io::{self, Read, Write};

use crate::load::LoadError;

/// A kind of compression.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Compression {
    Gzip,
    Zstd,
}

/// Compresses the pieces into one member or frame, with a checksum and without a timestamp.
pub fn compress<E: From<io::Error>, P: AsRef<[u8]>>(
    compression: Compression,
    mut pieces: impl Iterator<Item = Result<P, E>>,
) -> Result<Vec<u8>, E> {
    let mut fill = |sink: &mut dyn Write| {
        pieces.try_for_each(|piece| Ok::<_, E>(sink.write_all(piece?.as_ref())?))
    };
    // The output is mostly incompressible digests, so higher levels gain little.
    Ok(match compression {
        Compression::Gzip => {
            let mut encoder =
                flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(2));
            fill(&mut encoder)?;
            encoder.finish()?
        }
        Compression::Zstd => {
            let mut encoder = zstd::Encoder::new(Vec::new(), 1)?;
            encoder.include_checksum(true)?;
            fill(&mut encoder)?;
            encoder.finish()?
        }
    })
}

/// Decompresses all members or frames, but gives no more than `limit` bytes.
pub fn decompress(
    compression: Compression,
    bytes: &[u8],
    limit: u64,
) -> Result<Vec<u8>, LoadError> {
    let mut plain = Vec::new();
    let read = match compression {
        Compression::Gzip => {
            flate2::bufread::MultiGzDecoder::new(bytes).take(limit).read_to_end(&mut plain)
        }
        Compression::Zstd => zstd::Decoder::with_buffer(bytes).and_then(|mut decoder| {
            decoder.window_log_max(31)?;
            decoder.take(limit).read_to_end(&mut plain)
        }),
    };
    read.map(|_| plain).map_err(|error| match error.kind() {
        io::ErrorKind::OutOfMemory => LoadError::System(error),
        _ => LoadError::Invalid(format!("the compressed file is cut or damaged ({error})")),
    })
}
