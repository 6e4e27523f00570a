//! How to address and authorise the requests for some objects, and how each store shows a version.

use std::time::UNIX_EPOCH;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::http::HeaderMap;

use crate::error::Fault;
use crate::sigv4::Signer;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const RESERVED_IN_PATH: &AsciiSet = &RESERVED.remove(b'/');

/// The way to the objects whose URLs begin with `prefix`.
pub struct Route {
    /// If it does not end in a slash, it is the URL of the only object that this route is for.
    pub prefix: String,
    /// The address that stands for the prefix. The rest of a URL is escaped and added to it.
    pub address: String,
    /// The query that every request has, without its question mark.
    pub query: String,
    /// They go only to the address's own host.
    pub headers: Vec<(String, String)>,
    /// The kind of store.
    pub dialect: Dialect,
    /// Signs each request.
    pub signer: Option<Signer>,
    /// Part of every version, or all of it on the Hub.
    pub version: String,
}

/// What differs between the stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// S3 and Azure: the version is the ETag, and `If-Match` asks for it.
    Etag,
    /// The version is a generation, and a name's slashes are escaped.
    Gcs,
    /// The address holds a commit, so it has only one version. It redirects to a signed address.
    Hub,
    /// The version is the ETag or else, weakly, the time. It cannot be relied on as a condition.
    Web,
}

impl Route {
    pub(crate) fn is_shared(&self) -> bool {
        self.prefix.ends_with('/')
    }

    /// Returns the address and the headers that ask for this version of an object.
    pub(crate) fn request(
        &self,
        url: &str,
        version: Option<&str>,
    ) -> (String, Vec<(String, String)>) {
        let reserved = if self.dialect == Dialect::Gcs { RESERVED } else { RESERVED_IN_PATH };
        let name = url.strip_prefix(&self.prefix).unwrap_or_default();
        let mut address = format!("{}{}", self.address, utf8_percent_encode(name, reserved));
        let mut headers = self.headers.clone();
        if !self.query.is_empty() {
            address = format!("{address}?{}", self.query);
        }
        match (self.dialect, version) {
            (Dialect::Etag, Some(tag)) => headers.push(("if-match".into(), tag.into())),
            (Dialect::Gcs, Some(number)) => {
                address = format!("{address}&ifGenerationMatch={number}")
            }
            _ => {}
        }
        (address, headers)
    }

    /// Returns the version of a reply to a request for the version `asked`.
    pub(crate) fn version_of(
        &self,
        headers: &HeaderMap,
        asked: Option<&str>,
    ) -> Result<Option<String>, Fault> {
        let header = |name| text(headers, name).filter(|value| !value.is_empty());
        Ok(match self.dialect {
            Dialect::Etag => header("etag").map(Into::into),
            Dialect::Gcs => header("x-goog-generation").or(asked).map(Into::into),
            Dialect::Hub => Some(asked.unwrap_or(&self.version).into()),
            Dialect::Web if is_unsettled(headers) == Some(true) => return Err(Fault::Unsettled),
            Dialect::Web => {
                let weak = || Some(format!("W/{}", header("last-modified")?));
                header("etag").map(String::from).or_else(weak).map(|tag| tag + &self.version)
            }
        })
    }
}

pub(crate) fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// nginx builds an ETag from the time and the size, so it is strong only once that second is over.
fn is_unsettled(headers: &HeaderMap) -> Option<bool> {
    let modified =
        text(headers, "last-modified").filter(|&time| Some(time) == text(headers, "date"))?;
    let since = httpdate::parse_http_date(modified).ok()?.duration_since(UNIX_EPOCH).ok()?;
    Some(text(headers, "etag")?.starts_with(&format!("\"{:x}-", since.as_secs())))
}
