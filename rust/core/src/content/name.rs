//! Infers a file's format and compression from the suffixes of its name.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::codecs::{CODECS, Codec};
use crate::formats::{FORMATS, Format};

/// The suffixes of shard formats whose rows we do not count. An error page that was saved under
/// such a name is still reported.
const OTHER_DATA: &[&str] = &[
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
pub struct Claim {
    pub codec: Option<&'static Codec>,
    pub format: Option<&'static Format>,
    /// Whether the name, without any compression suffix, has the suffix of a shard format.
    pub names_data: bool,
}

impl Claim {
    pub fn of(path: &Path) -> Claim {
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
        Claim { codec, format, names_data: format.is_some() || is_any(inner, OTHER_DATA) }
    }

    /// False for names such as `index.html`, where a web page is not a problem.
    pub fn expects_data(&self) -> bool {
        self.names_data || self.codec.is_some()
    }
}
