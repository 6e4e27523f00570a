//! Reads and writes records as JSON, formatted exactly as by Python's `json.dumps(indent=2,
//! sort_keys=True)`.

mod read;
mod text;
mod write;

pub use read::{Header, ReadError, read};
pub use text::{canonical, quoted};
pub use write::write;
