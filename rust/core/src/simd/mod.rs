//! Byte searches that run beside hashing, and so must cost a small part of it.

#![allow(unsafe_code)]

mod classes;
mod lines;

pub use classes::{BlockVisitor, Classes, visit_blocks};
pub use lines::count_plain_line_starts;
