//! Infers a file's format and compression from the suffixes of its name.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::codecs::{CODECS, Codec, Cost};
use crate::formats::{FORMATS, Format};
use crate::options::{Depth, ReadOptions};

/// The suffixes of shard formats whose rows we do not count. An error page that was saved under
/// such a name is still reported.
const OTHER_SHARD_SUFFIXES: &[&str] = &[
    "avro",
    "bin",
    "h5",
    "hdf5",
    "mds",
    "npz",
    "orc",
    "pt",
    "pth",
    "safetensors",
    "tfrecord",
    "tfrecords",
    "zip",
];

/// What a file's name says about its content, which may turn out to be wrong.
#[derive(Clone, Copy)]
pub struct NameClaim {
    pub codec: Option<&'static Codec>,
    pub format: Option<&'static Format>,
    /// Whether the name, without any compression suffix, has the suffix of a shard format.
    pub is_shard_name: bool,
}

impl NameClaim {
    pub fn of(path: &Path) -> NameClaim {
        let name = path.file_name().unwrap_or_default().as_bytes();
        let stem_and_suffixes = name.iter().position(|byte| *byte == b'.');
        let mut suffixes =
            name[stem_and_suffixes.unwrap_or(name.len())..].rsplit(|byte| *byte == b'.');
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
        let format = FORMATS.iter().copied().find(|format| is_any(inner, format.suffixes));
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
}

/// The estimated cost of decompressing a file, if its name says that it is compressed.
pub fn decode_cost(path: &Path, options: ReadOptions) -> Option<Cost> {
    NameClaim::of(path).codec.filter(|_| options.depth != Depth::Surface).map(|codec| codec.cost)
}
