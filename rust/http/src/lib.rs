//! Requests ranges of objects over HTTP, from S3, GCS, Azure, the Hugging Face Hub and web servers.
//!
//! It makes one attempt at a time, on the caller's thread, and has no runtime. It finds no
//! credentials: a [`Host`] hands over a [`Route`] to the objects, and is asked again as that ages.

mod client;
mod connection;
mod error;
mod route;
mod sigv4;
mod tls;

pub use client::{Client, Host, Reply, Timeouts};
pub use error::Fault;
pub use route::{Dialect, Route};
pub use sigv4::Signer;
pub use tls::Trust;
