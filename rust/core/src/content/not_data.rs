//! Recognises files that are not the data that their names promise, such as Git LFS pointers and
//! error pages saved by a failed download.

use super::head::HEAD_BYTES;
use crate::problem::{Problem, ProblemKind};

const FETCH_AGAIN: &str = "check the address and the credentials, and download the file again";

/// Whole bodies that hubs and web servers send with an error status, in lower case.
const ERROR_BODIES: &[&str] = &[
    "404 not found",
    "404 page not found",
    "404: not found",
    "403 forbidden",
    "access denied",
    "entry not found",
    "forbidden",
    "internal server error",
    "invalid credentials in authorization header",
    "invalid username or password.",
    "not found",
    "repository not found",
    "revision not found",
    "too many requests",
    "unauthorized",
];

/// The beginnings of one-line error and redirect replies, in lower case.
const ERROR_PREFIXES: &[&str] = &[
    "access to dataset ",
    "access to model ",
    "found. redirecting to ",
    "moved permanently. redirecting to ",
    "temporary redirect. redirecting to ",
];

/// The problem of a file that holds `what` instead of the expected data.
pub fn problem(what: impl std::fmt::Display, remedy: &str) -> Problem {
    Problem::new(ProblemKind::NotData, format_args!("the file holds {what}"), remedy)
}

/// Fails for a Git LFS pointer. If the file is named as a shard, also fails for a web page, an
/// error reply or macOS metadata.
pub fn require_data(head: &[u8], is_shard_name: bool) -> Result<(), Problem> {
    if head.starts_with(b"version https://git-lfs.github.com/spec/")
        || head.starts_with(b"version https://hawser.github.com/spec/")
    {
        let cause = "the file is a Git LFS pointer, not the data";
        return Err(Problem::new(ProblemKind::LfsPointer, cause, "run `git lfs pull`"));
    }
    if !is_shard_name {
        return Ok(());
    }
    if head.starts_with(b"\x00\x05\x16\x07") {
        return Err(problem("macOS attributes (AppleDouble)", "leave it out with --exclude '._*'"));
    }
    let text = head.strip_prefix(b"\xef\xbb\xbf").unwrap_or(head).trim_ascii();
    let begins = |start: &str| begins_with(text, start);
    let holds = |part: &str| memchr::memmem::find(text, part.as_bytes()).is_some();
    if ["<!doctype html", "<html", "<head>"].into_iter().any(begins)
        || (begins("<!--") || begins("<?xml")) && holds("<html")
    {
        Err(problem("a web page, such as a sign-in or error page", FETCH_AGAIN))
    } else if begins("<Error>") || begins("<?xml") && holds("<Error>") {
        Err(problem("an object store's error reply", FETCH_AGAIN))
    } else if head.len() < HEAD_BYTES && is_error_message(text) {
        Err(problem("a server's error message", FETCH_AGAIN))
    } else {
        Ok(())
    }
}

fn begins_with(text: &[u8], start: &str) -> bool {
    text.get(..start.len()).is_some_and(|found| found.eq_ignore_ascii_case(start.as_bytes()))
}

/// Whether the whole text is a known error message, alone or as the only member of a JSON object.
fn is_error_message(text: &[u8]) -> bool {
    let member = |key: &str| {
        let value = text.strip_prefix(key.as_bytes())?.trim_ascii_start();
        value.strip_prefix(b"\"")?.strip_suffix(b"\"}")
    };
    let keys = [r#"{"error":"#, r#"{"message":"#, r#"{"detail":"#];
    let message = keys.into_iter().find_map(member).unwrap_or(text);
    ERROR_BODIES.iter().any(|body| message.eq_ignore_ascii_case(body.as_bytes()))
        || ERROR_PREFIXES.iter().any(|start| begins_with(message, start))
            && !message.contains(&b'\n')
}

fn is_control(byte: &u8) -> bool {
    *byte < b' ' && !(b'\t'..=b'\r').contains(byte)
}

/// Whether there are no control characters other than white space.
pub fn is_text(head: &[u8]) -> bool {
    // A fold, unlike `any`, is vectorised, and this runs on every file.
    !head.iter().fold(false, |found, byte| found | is_control(byte))
}

/// Whether there are too many control characters even for dirty text. The threshold is one byte in
/// 32; random data has one in eleven.
pub fn is_binary(head: &[u8]) -> bool {
    // Hive's field separator, ESC, and ASCII's own separators do turn up in tables.
    let odd = |byte: &&u8| is_control(byte) && !matches!(byte, 0x01 | 0x1b..=0x1f);
    !is_text(head) && head.iter().filter(odd).count() > 3.max(head.len() / 32)
}

pub fn require_no_archive(head: &[u8], format: &str) -> Result<(), Problem> {
    if head.starts_with(b"PK\x03\x04") {
        let what = format_args!("a zip archive or workbook, not {format}");
        return Err(problem(what, "unpack or export it"));
    }
    Ok(())
}

/// Fails if these first bytes are binary, although the name promises a text format such as CSV.
pub fn require_structured_text(head: &[u8], format: &str) -> Result<(), Problem> {
    if !is_binary(head) {
        return Ok(());
    }
    // Text followed by zeros is an unfinished download, which the format's own checks report.
    let written = head.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
    if written == 0 {
        Err(Problem::truncated("the file begins with zeros, as space does that was never filled"))
    } else if is_binary(&head[..written]) {
        let what = format_args!("binary data, or UTF-16 with no byte order mark, not {format}");
        Err(problem(what, "give its encoding (encoding=, --encoding), or rename it to match"))
    } else {
        Ok(())
    }
}
