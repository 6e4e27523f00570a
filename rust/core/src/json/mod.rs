//! JSON syntax: a streaming validator for the counters, and a writer of JSON Lines for pipelines.

mod observer;
mod utf8;
mod validator;
mod write;

pub use observer::{KeyBuffer, Observer, key_name};
pub use validator::{SyntaxError, Validator};
pub use write::{Array, Values, write_rows};
