//! What a scan needs of the things that it reads, which are local files and objects in stores.

use std::time::Duration;

use crate::error::FileError;
use crate::formats::Tail;

/// Bytes that are read from start to end, a window at a time.
pub(crate) trait Input: Tail + Send + Sync {
    /// The bytes that are not yet consumed. It is zero only at the end.
    fn remaining(&self) -> u64;

    /// The bytes that are loaded and not yet consumed.
    fn available(&self) -> &[u8];

    /// At most `limit` of the available bytes.
    fn peek(&self, limit: usize) -> &[u8] {
        let available = self.available();
        &available[..limit.min(available.len())]
    }

    fn consume(&mut self, count: usize);

    /// Whether a turn would get anywhere. If not, the bytes have been requested.
    fn is_ready(&mut self) -> bool {
        true
    }

    /// Replaces the consumed window with the next. The old one is released, so memory stays flat.
    /// Returns false, leaving no bytes available, if the next has not come within the timeout.
    fn load(&mut self, timeout: Duration) -> Result<bool, FileError>;

    /// Orders the inputs that are waiting for bytes by how soon those are likely to come.
    fn ticket(&mut self) -> Option<u64> {
        None
    }

    /// From the next `load` on, prefers windows of this size, which several threads will read.
    fn share(&mut self, _window: usize) {}

    /// Reads the first bytes, wherever the window is.
    fn first(&self, count: usize) -> Option<Vec<u8>>;

    /// Starts at `offset`, which must be a multiple of the page size. Call it before any `load`.
    fn skip_to(&mut self, offset: u64);

    /// The strong version of an object.
    fn version(&self) -> Option<&str> {
        None
    }

    /// Succeeds only if all that was read belongs to one version.
    fn close(&mut self) -> Result<(), FileError>;
}
