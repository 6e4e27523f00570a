//! What the engine needs of a store, whether it speaks HTTP or is a Python file system.

use std::io::{self, Read};

use crate::error::FileError;

/// What is known of one object.
#[derive(Clone, Debug)]
pub struct ObjectInfo {
    /// Its address, which only the store interprets.
    pub url: String,
    /// If the server does not give the size, this is None until the whole object has been read.
    pub size: Option<u64>,
    /// An ETag or the like. A weak one, which begins with `W/`, may miss a change.
    pub version: Option<String>,
}

impl ObjectInfo {
    /// The version, if it is sure to change when the bytes do.
    pub fn strong_version(&self) -> Option<&str> {
        self.version.as_deref().filter(|version| !version.starts_with("W/"))
    }
}

/// An object's bytes, as they arrive.
pub struct Reply {
    /// The offset of the first byte.
    pub start: u64,
    /// The size of the whole object.
    pub size: Option<u64>,
    /// The version that the bytes are of.
    pub version: Option<String>,
    /// The bytes.
    pub body: Box<dyn Read + Send>,
}

/// Makes the requests for objects.
pub trait Store: Send + Sync {
    /// Makes one attempt to read a range, if possible only of the object's known version. The reply
    /// may begin before `start` and have any version.
    fn get(&self, object: &ObjectInfo, start: u64, stop: Option<u64>) -> io::Result<Reply>;

    /// Waits until another attempt is due, or returns the final error. `attempt` counts from 1.
    fn recover(&self, url: &str, error: io::Error, attempt: u32) -> Result<(), FileError>;
}
