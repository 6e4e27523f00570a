//! Reads a range of an object, resuming after a broken connection and never mixing two versions.

use std::io::{self, ErrorKind, Read};
use std::sync::Arc;

use super::store::{ObjectInfo, Store};
use crate::error::FileError;

/// A range of an object, read from start to end.
///
/// All its bytes are of the object's known version or, if there is none, of the first reply. A time
/// or a weak ETag cannot show that two replies are of one version. So after a broken connection,
/// such a range is requested from its start, and the bytes already read must come again unchanged.
pub struct Download {
    store: Arc<dyn Store>,
    object: ObjectInfo,
    start: u64,
    stop: Option<u64>,
    position: u64,
    body: Option<Box<dyn Read + Send>>,
    /// The hash of the bytes returned so far. It is kept only if the version cannot be trusted.
    returned: Box<blake3::Hasher>,
}

/// Why one attempt failed.
enum Fault {
    Changed,
    Request(io::Error),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Fault::Request(error)
    }
}

impl Download {
    /// Makes no request yet. With no `stop`, the range runs to the object's end.
    pub fn new(store: Arc<dyn Store>, object: ObjectInfo, start: u64, stop: Option<u64>) -> Self {
        Download {
            store,
            object,
            start,
            stop,
            position: start,
            body: None,
            returned: Box::default(),
        }
    }

    /// The object, with the size and the version that replies have given.
    pub fn object(&self) -> &ObjectInfo {
        &self.object
    }

    /// The offset of the next byte.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// The bytes that are left, if that is known.
    pub fn remaining(&self) -> Option<u64> {
        let end = self.stop.into_iter().chain(self.object.size).min()?;
        Some(end.saturating_sub(self.position))
    }

    /// Fills the buffer, unless the range ends first. An empty one only sends the request.
    pub fn fill(&mut self, buffer: &mut [u8]) -> Result<usize, FileError> {
        let (mut count, mut failures) = (0, 0);
        loop {
            match self.attempt(&mut buffer[count..]) {
                Ok(more) => (count, failures) = (count + more, 0),
                Err(fault) => {
                    (self.body, failures) = (None, failures + 1);
                    let Fault::Request(error) = fault else { return Err(FileError::Changed) };
                    self.store.recover(&self.object.url, error, failures)?;
                    continue;
                }
            }
            if count == buffer.len() || self.remaining() == Some(0) {
                return Ok(count);
            }
        }
    }

    /// Returns a download of the whole range again. Pass it to `require_same` once it has come as
    /// far as this one.
    pub fn again(&self) -> Download {
        Download::new(self.store.clone(), self.object.clone(), self.start, self.stop)
    }

    /// Fails if two downloads of one range have returned different bytes.
    pub fn require_same(&self, other: &Download) -> Result<(), FileError> {
        let same = self.position == other.position
            && self.returned.finalize() == other.returned.finalize();
        if same { Ok(()) } else { Err(FileError::Changed) }
    }

    /// Lets go of the connection. A later read makes a new request.
    pub fn close(&mut self) {
        self.body = None;
    }

    fn attempt(&mut self, buffer: &mut [u8]) -> Result<usize, Fault> {
        if self.body.is_none() && self.remaining() != Some(0) {
            self.open()?;
        }
        let wanted = self.remaining().unwrap_or(u64::MAX).min(buffer.len() as u64) as usize;
        let Some(body) = self.body.as_mut().filter(|_| wanted > 0) else { return Ok(0) };
        let count = body.read(&mut buffer[..wanted])?;
        if count == 0 {
            if self.object.size.is_some() {
                return Err(io::Error::from(ErrorKind::UnexpectedEof).into());
            }
            self.object.size = Some(self.position);
        }
        self.position += count as u64;
        if self.object.strong_version().is_none() {
            self.returned.update(&buffer[..count]);
        }
        if self.remaining() == Some(0) {
            self.close();
        }
        Ok(count)
    }

    fn open(&mut self) -> Result<(), Fault> {
        let known = &mut self.object;
        let start = if known.strong_version().is_some() { self.position } else { self.start };
        let mut reply = self.store.get(known, start, self.stop)?;
        // Some servers ignore the condition on the version.
        let is_resized = known.size.zip(reply.size).is_some_and(|(known, found)| known != found);
        let is_pinned = known.version.is_some() || self.position > self.start;
        if is_resized || is_pinned && known.version != reply.version {
            return Err(Fault::Changed);
        }
        (known.size, known.version) = (reply.size.or(known.size), reply.version);
        if reply.start > start {
            return Err(io::Error::from(ErrorKind::InvalidData).into());
        }
        if self.remaining() == Some(0) && start == self.position {
            return Ok(());
        }
        // Skip what precedes the range, and then check what has been returned before.
        let mut seen = blake3::Hasher::new();
        copy_exactly(&mut reply.body, start - reply.start, &mut io::sink())?;
        copy_exactly(&mut reply.body, self.position - start, &mut seen)?;
        if start < self.position && seen.finalize() != self.returned.finalize() {
            return Err(Fault::Changed);
        }
        self.body = Some(reply.body);
        Ok(())
    }
}

fn copy_exactly(body: &mut dyn Read, count: u64, sink: &mut dyn io::Write) -> io::Result<()> {
    let is_whole = count == 0 || io::copy(&mut body.take(count), sink)? == count;
    if is_whole { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
}
