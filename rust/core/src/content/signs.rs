//! Recognises what gets saved in place of a shard.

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

pub fn not_data(what: impl std::fmt::Display, remedy: &str) -> Problem {
    Problem::new(ProblemKind::NotData, format_args!("the file holds {what}"), remedy)
}

/// Fails for a pointer, and, if the name is that of a shard, for a page or other stand-in.
pub fn require_data(head: &[u8], named_as_data: bool) -> Result<(), Problem> {
    if head.starts_with(b"version https://git-lfs.github.com/spec/")
        || head.starts_with(b"version https://hawser.github.com/spec/")
    {
        let cause = "the file is a Git LFS pointer, not the data";
        return Err(Problem::new(ProblemKind::LfsPointer, cause, "run `git lfs pull`"));
    }
    if !named_as_data {
        return Ok(());
    }
    if head.starts_with(b"\x00\x05\x16\x07") {
        return Err(not_data(
            "macOS attributes (AppleDouble)",
            "leave it out with --exclude '._*'",
        ));
    }
    let text = head.strip_prefix(b"\xef\xbb\xbf").unwrap_or(head).trim_ascii();
    let begins = |start: &str| {
        text.get(..start.len()).is_some_and(|found| found.eq_ignore_ascii_case(start.as_bytes()))
    };
    if ["<!doctype html", "<html", "<head>"].into_iter().any(begins) {
        Err(not_data("a web page, such as a sign-in or error page", FETCH_AGAIN))
    } else if begins("<Error>")
        || begins("<?xml") && memchr::memmem::find(text, b"<Error>").is_some()
    {
        Err(not_data("an object store's error reply", FETCH_AGAIN))
    } else if ERROR_BODIES.iter().any(|body| text.eq_ignore_ascii_case(body.as_bytes())) {
        Err(not_data("a server's error message", FETCH_AGAIN))
    } else {
        Ok(())
    }
}

fn is_control(byte: &u8) -> bool {
    *byte < b' ' && !(b'\t'..=b'\r').contains(byte)
}

/// True if no byte would be odd in text.
pub fn is_text(head: &[u8]) -> bool {
    // A fold, unlike `any`, is vectorised, and this runs on every file.
    !head.iter().fold(false, |found, byte| found | is_control(byte))
}

/// True if too many bytes are odd for even dirty text. In random bytes, one in eleven is.
pub fn is_binary(head: &[u8]) -> bool {
    // Hive's field separator, ESC, and ASCII's own separators do turn up in tables.
    let odd = |byte: &&u8| is_control(byte) && !matches!(byte, 0x01 | 0x1b..=0x1f);
    !is_text(head) && head.iter().filter(odd).count() > 3.max(head.len() / 32)
}

/// Why these bytes cannot be the structured text that the name promises, if they cannot.
pub fn require_structured_text(head: &[u8], format: &str) -> Result<(), Problem> {
    if head.starts_with(b"PK\x03\x04") {
        return Err(not_data(
            format_args!("a zip archive or workbook, not {format}"),
            "unpack or export it",
        ));
    }
    if !is_binary(head) {
        return Ok(());
    }
    // Text that gives way to zeros is a cut download, which the format's own checks report.
    let written = head.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
    if written == 0 {
        Err(Problem::truncated("the file begins with zeros, as space does that was never filled"))
    } else if is_binary(&head[..written]) {
        let what = format_args!("binary data, or UTF-16 with no byte order mark, not {format}");
        Err(not_data(what, "save it as UTF-8, or rename it to match"))
    } else {
        Ok(())
    }
}
