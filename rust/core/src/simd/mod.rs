//! Vectorised byte searches. They run on every byte that is hashed, so they must cost far less than
//! hashing does.

#![allow(unsafe_code)]

mod classes;
mod lines;
mod prefetch;

pub use classes::{BlockVisitor, Classes, Marks, prefix_xor, visit_blocks};
pub use lines::count_plain_line_starts;
pub use prefetch::prefetch;
