//! Formats JSON values in one canonical way, so that equal values have equal text.

use std::collections::BTreeMap;
use std::io::Write;

use serde::de::Error as _;
use serde_json::value::RawValue;
use serde_json::{Error, from_str};

/// Each level of nesting is parsed again, so this limit bounds the time.
const MAX_DEPTH: usize = 32;

/// Encodes text as a JSON string, with everything outside ASCII escaped.
pub fn quoted(text: &str) -> String {
    let mut out = Vec::new();
    push_quoted(&mut out, text.as_bytes());
    String::from_utf8(out).expect("ASCII")
}

#[inline]
pub fn push_quoted(out: &mut Vec<u8>, text: &[u8]) {
    let is_plain =
        |byte: &u8| (byte.wrapping_sub(b' ') < 0x5f) & (*byte != b'"') & (*byte != b'\\');
    out.push(b'"');
    // A fold, unlike `all`, is vectorised.
    if text.iter().fold(true, |all, byte| all & is_plain(byte)) {
        out.extend_from_slice(text);
    } else {
        // `str` would reject a lone surrogate, so the characters are decoded here.
        for character in text.chunk_by(|_, next| next & 0xc0 == 0x80) {
            match character {
                [byte] if is_plain(byte) => out.push(*byte),
                _ => push_escaped(out, character),
            }
        }
    }
    out.push(b'"');
}

fn push_escaped(out: &mut Vec<u8>, character: &[u8]) {
    let lead = u32::from(character[0]) & 0x7f >> character[0].leading_ones().min(7);
    let code = character[1..].iter().fold(lead, |code, byte| code << 6 | u32::from(byte & 0x3f));
    let short = b"\"\\\n\r\t\x08\x0c".iter().position(|byte| u32::from(*byte) == code);
    let _ = match (short, code.checked_sub(0x1_0000)) {
        (Some(at), _) => out.write_all(&[b'\\', b"\"\\nrtbf"[at]]),
        (_, Some(n)) => write!(out, "\\u{:04x}\\u{:04x}", 0xd800 | n >> 10, 0xdc00 | n & 0x3ff),
        _ => write!(out, "\\u{code:04x}"),
    };
}

/// Indents by two, sorts keys and escapes all but ASCII. Numbers stay as they were written.
pub fn canonical(json: &str) -> Result<String, Error> {
    let mut out = String::new();
    push_canonical(&mut out, from_str(json)?, 0)?;
    Ok(out)
}

fn push_canonical(out: &mut String, value: &RawValue, depth: usize) -> Result<(), Error> {
    let json = value.get();
    let (members, ends): (Vec<(Option<String>, &RawValue)>, _) = match json.as_bytes()[0] {
        b'{' => {
            let members: BTreeMap<String, &RawValue> = from_str(json)?;
            (members.into_iter().map(|(key, value)| (Some(key), value)).collect(), ['{', '}'])
        }
        b'[' => {
            let items: Vec<&RawValue> = from_str(json)?;
            (items.into_iter().map(|item| (None, item)).collect(), ['[', ']'])
        }
        first => {
            out.push_str(&if first == b'"' {
                quoted(&from_str::<String>(json)?)
            } else {
                json.into()
            });
            return Ok(());
        }
    };
    if depth == MAX_DEPTH {
        return Err(Error::custom("nested too deeply"));
    }
    let new_line = |out: &mut String, depth| {
        out.push('\n');
        out.extend(std::iter::repeat_n("  ", depth));
    };
    out.push(ends[0]);
    for (index, (key, member)) in members.iter().enumerate() {
        out.extend((index > 0).then_some(','));
        new_line(out, depth + 1);
        out.extend(key.iter().map(|key| quoted(key) + ": "));
        push_canonical(out, member, depth + 1)?;
    }
    if !members.is_empty() {
        new_line(out, depth);
    }
    out.push(ends[1]);
    Ok(())
}
