//! Records as JSON, spelled exactly as Python's `json.dumps(indent=2, sort_keys=True)` does.

mod read;
mod text;
mod write;

pub use read::{Header, Unread, read};
pub use text::{canonical, quoted};
pub use write::write;
