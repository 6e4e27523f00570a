//! Infers a file's format and compression from the suffixes of its name.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::codecs::{CODECS, Codec, Cost};
use crate::formats::{FORMATS, Format, FormatKind, tokens};
use crate::options::{Depth, FormatOptions};

/// The suffixes of shard formats that the name alone does not let us count. An error page that was
/// saved under such a name is still reported.
const OTHER_SHARD_SUFFIXES: &[&str] =
    &["avro", "bin", "h5", "hdf5", "idx", "npz", "orc", "pt", "pth", "zip"];

/// What a file's name says about its content, which may turn out to be wrong.
#[derive(Clone, Copy)]
pub struct NameClaim {
    pub codec: Option<&'static Codec>,
    pub format: Option<&'static Format>,
    /// Whether the name, without any compression suffix, has the suffix of a shard format.
    pub is_shard_name: bool,
}

/// Removes the number that some writers put after a suffix, as in `jsonl-00001-of-00008`.
fn without_shard_number(suffix: &[u8]) -> &[u8] {
    let (word, number) = suffix.split_at(memchr::memchr(b'-', suffix).unwrap_or(suffix.len()));
    if number.iter().all(|byte| byte.is_ascii_digit() || b"-of".contains(byte)) {
        word
    } else {
        suffix
    }
}

impl NameClaim {
    pub fn of(path: &Path, options: &FormatOptions) -> NameClaim {
        let name = path.file_name().unwrap_or_default().as_bytes();
        let stem_and_suffixes = name.iter().position(|byte| *byte == b'.');
        // A number, as in `train.jsonl.1`, says nothing of the format.
        let mut suffixes = name[stem_and_suffixes.unwrap_or(name.len())..]
            .rsplit(|byte| *byte == b'.')
            .map(without_shard_number)
            .filter(|suffix| !suffix.iter().all(u8::is_ascii_digit));
        let is_any = |suffix: &[u8], names: &[&str]| {
            names.iter().any(|name| suffix.eq_ignore_ascii_case(name.as_bytes()))
        };

        let last = suffixes.next().unwrap_or_default();
        let (codec, inner) = if let Some(codec) = CODECS.iter().find(|c| is_any(last, c.suffixes)) {
            (Some(*codec), suffixes.next().unwrap_or_default())
        } else if let Some(codec) = CODECS.iter().find(|c| is_any(last, c.tar_suffixes)) {
            (Some(*codec), &b"tar"[..])
        } else {
            (None, last)
        };
        let format = if options.tokens.is_some() && is_any(inner, tokens::SUFFIXES) {
            Some(&tokens::FORMAT)
        } else {
            FORMATS.iter().copied().find(|format| is_any(inner, format.suffixes))
        };
        NameClaim {
            codec,
            format,
            is_shard_name: format.is_some() || is_any(inner, OTHER_SHARD_SUFFIXES),
        }
    }

    /// False for names such as `index.html`, where a web page is not a problem.
    pub fn expects_data(&self) -> bool {
        self.is_shard_name || self.codec.is_some()
    }

    /// Whether the named format may begin with any bytes, so that another's signature is chance.
    pub fn overrules_signatures(&self) -> bool {
        self.format.is_some_and(|format| matches!(format.kind, FormatKind::Unsigned))
    }
}

/// The estimated cost of decompressing a file, if its name says that it is compressed.
pub fn decode_cost(path: &Path, depth: Depth) -> Option<Cost> {
    let codec = NameClaim::of(path, &FormatOptions::default()).codec;
    codec.filter(|_| depth != Depth::Surface).map(|codec| codec.cost)
}
