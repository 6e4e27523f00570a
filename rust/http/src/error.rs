//! Why one request failed. The caller decides whether to make another.

use std::{fmt, io};

/// It travels inside an `io::Error`. Any other such error is a reply that was cut short, or is
/// the `Host`'s own.
#[derive(Debug)]
pub enum Fault {
    /// The reply is not an object's content. The headers' names are in lower case.
    Refused {
        /// The HTTP status.
        status: u16,
        /// All the headers.
        headers: Vec<(String, String)>,
        /// The start of the body.
        body: Vec<u8>,
    },
    /// This host gave no reply.
    Unanswered(String),
    /// The server's certificate is not trusted.
    Untrusted,
    /// The file was written in this very second, and could change again and keep its ETag.
    Unsettled,
    /// An address, a header or a setting cannot be used. The text holds none of them.
    Invalid(&'static str),
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Fault::Refused { status, .. } => write!(out, "HTTP {status}"),
            Fault::Unanswered(host) => write!(out, "{host} does not answer"),
            Fault::Untrusted => out.write_str("the server's certificate is not trusted"),
            Fault::Unsettled => out.write_str("the file keeps being written"),
            Fault::Invalid(cause) => out.write_str(cause),
        }
    }
}

impl std::error::Error for Fault {}

impl From<Fault> for io::Error {
    fn from(fault: Fault) -> Self {
        io::Error::other(fault)
    }
}
