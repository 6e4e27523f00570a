//! Works out what a stream of bytes holds, and counts its rows, in one pass.
//!
//! A file has two layers: `analyser` removes any compression, and `payload` recognises the format
//! inside and counts it. The result depends only on the bytes and the name, never on how the bytes
//! were divided into pieces.

mod analyser;
mod encoding;
mod head;
mod holes;
mod name;
mod not_data;
mod payload;
mod stream_decoder;
mod tail;

pub use analyser::{Analyser, Places, Summary};
pub use head::HEAD_BYTES;
pub use name::{NameClaim, decode_cost};
pub use stream_decoder::StreamDecoder;
pub use tail::TailAccess;
