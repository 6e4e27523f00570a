//! What a file's name says that it holds.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::codecs::{CODECS, Codec};
use crate::formats::{FORMATS, Format};

/// Shard formats that we do not count. An error page under such a name is still worth reporting.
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

#[derive(Clone, Copy)]
pub struct Claim {
    pub codec: Option<&'static Codec>,
    pub format: Option<&'static Format>,
    /// Whether the name, inside any codec's suffix, is that of a shard.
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

    /// False for names such as `index.html`, under which a web page is no fault.
    pub fn expects_data(&self) -> bool {
        self.names_data || self.codec.is_some()
    }
}
