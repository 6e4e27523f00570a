//! Reads objects from stores.
//!
//! A `Store` makes single requests. `download` adds retries, and keeps to one version of an object.
//! In a scan, the threads of `pool` run the downloads, and `source` hands their bytes to the lanes.

mod download;
mod pool;
mod source;
mod store;

pub use download::Download;
pub(crate) use pool::DownloadPool;
pub(crate) use source::{ObjectSource, RANGE_BYTES};
pub use store::{ObjectInfo, Reply, Store};
