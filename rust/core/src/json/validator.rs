//! Validates one JSON value that arrives in pieces, in constant memory.
//!
//! It accepts what Python's `json` does: RFC 8259, `NaN`, `Infinity` and lone surrogate escapes.
//! A byte order mark may come first, as `cat` leaves one at the start of a line.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::observer::Observer;
use super::utf8::Utf8Check;

/// The deepest nesting that is accepted. Each level takes one bit of the validator's state.
pub const MAX_DEPTH: usize = 1024;

/// Why the input is not one valid JSON value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SyntaxError {
    Unexpected(u8),
    /// Something follows a whole value.
    Extra(u8),
    NotUtf8,
    TooDeep,
    Unfinished,
}

impl fmt::Display for SyntaxError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            SyntaxError::Unexpected(byte) => write!(out, "unexpected '{}'", byte.escape_ascii()),
            SyntaxError::Extra(_) => {
                out.write_str("more follows the first value, and only LF ends a line")
            }
            SyntaxError::NotUtf8 => out.write_str("it is not UTF-8"),
            SyntaxError::TooDeep => write!(out, "nesting is past the limit of {MAX_DEPTH} levels"),
            SyntaxError::Unfinished => out.write_str("the value is unfinished"),
        }
    }
}

/// The keywords, each followed by a space.
const KEYWORDS: &[u8] = b"true false null NaN Infinity ";

/// The state after the first letter of a keyword.
fn word(initial: u8) -> State {
    State::Word(match initial {
        b't' => 1,
        b'f' => 6,
        b'n' => 12,
        b'N' => 17,
        _ => 21,
    })
}

/// What may come next.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum State {
    #[default]
    Value,
    ValueOrClose,
    Key,
    KeyOrClose,
    Colon,
    CommaOrClose,
    Done,
    /// Inside a byte order mark, which must go on with this byte.
    Mark(u8),
    Text,
    Escape,
    Hex(u8),
    /// Inside a keyword. It holds the index in `KEYWORDS` of the letter that must come next.
    Word(usize),
    Number(Number),
}

/// The part of a number that was seen last.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Number {
    Minus,
    Zero,
    Whole,
    Point,
    Fraction,
    E,
    ExponentSign,
    Exponent,
}

impl Number {
    fn next(self, byte: u8) -> Option<Number> {
        use Number::*;
        Some(match (self, byte) {
            (Minus, b'0') => Zero,
            (Minus | Whole, b'0'..=b'9') => Whole,
            (Zero | Whole, b'.') => Point,
            (Point | Fraction, b'0'..=b'9') => Fraction,
            (Zero | Whole | Fraction, b'e' | b'E') => E,
            (E, b'+' | b'-') => ExponentSign,
            (E | ExponentSign | Exponent, b'0'..=b'9') => Exponent,
            _ => return None,
        })
    }

    fn may_end(self) -> bool {
        matches!(self, Number::Zero | Number::Whole | Number::Fraction | Number::Exponent)
    }
}

/// A JSON parser that builds nothing, and records a few facts about the value's shape.
#[derive(Default, Serialize, Deserialize)]
pub struct Validator {
    state: State,
    in_key: bool,
    depth: usize,
    /// The number of bytes before the piece that is being parsed.
    offset: u64,
    /// A bit for each open container, set for an object.
    objects: [u64; MAX_DEPTH / 64],
    utf8: Utf8Check,
    /// The first error. Once it is set, further input is ignored.
    pub error: Option<SyntaxError>,
    /// The number of LFs seen, up to the first error.
    pub newlines: u64,
    /// The first byte of the value.
    pub first_byte: Option<u8>,
    /// Whether there is an LF inside the value.
    pub spans_lines: bool,
    /// Whether an LF has followed the whole value.
    pub line_ended: bool,
    /// The number of values directly inside the outermost container.
    pub elements: u64,
}

impl Validator {
    pub fn feed(&mut self, bytes: &[u8]) {
        self.feed_observed(bytes, &mut ());
    }

    pub fn feed_observed(&mut self, bytes: &[u8], observer: &mut impl Observer) {
        // Short pieces let an early error skip the UTF-8 check of the rest.
        for piece in bytes.chunks(4096) {
            if self.error.is_some() {
                return;
            }
            self.error = match self.utf8.check(piece) {
                Ok(()) => self.parse(piece, observer).err(),
                Err(length) => {
                    self.parse(&piece[..length], observer).err().or(Some(SyntaxError::NotUtf8))
                }
            };
            self.offset += piece.len() as u64;
        }
    }

    /// Whether the input would be valid if it ended here.
    pub fn verdict(&self) -> Result<(), SyntaxError> {
        match (self.error, self.state) {
            (Some(error), _) => Err(error),
            (None, State::Done) => Ok(()),
            (None, State::Number(number)) if self.depth == 0 && number.may_end() => Ok(()),
            (None, _) => Err(SyntaxError::Unfinished),
        }
    }

    fn parse(&mut self, bytes: &[u8], observer: &mut impl Observer) -> Result<(), SyntaxError> {
        let (mut at, mut key_start) = (0, 0);
        while let Some(&byte) = bytes.get(at) {
            self.state = match (self.state, byte) {
                (State::Text, b'"') if self.in_key => {
                    if self.depth == 1 {
                        observer.key(&bytes[key_start..at]);
                    }
                    State::Colon
                }
                (State::Text, b'"') => self.after_value(),
                (State::Text, b'\\') => State::Escape,
                (State::Text, b' '..) => {
                    at += plain_text_length(&bytes[at..]);
                    continue;
                }
                (State::Escape, b'u') => State::Hex(4),
                (State::Escape, b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't') => {
                    State::Text
                }
                (State::Hex(1), _) if byte.is_ascii_hexdigit() => State::Text,
                (State::Hex(left), _) if byte.is_ascii_hexdigit() => State::Hex(left - 1),
                (State::Word(index), _) if byte == KEYWORDS[index] => match KEYWORDS[index + 1] {
                    b' ' => self.after_value(),
                    _ => State::Word(index + 1),
                },
                (State::Number(Number::Minus), b'I') => word(byte),
                (State::Number(number), _) => match number.next(byte) {
                    Some(next) => State::Number(next),
                    None if number.may_end() => {
                        self.state = self.after_value();
                        continue;
                    }
                    None => return Err(SyntaxError::Unexpected(byte)),
                },
                (State::Mark(0xbb), 0xbb) => State::Mark(0xbf),
                (State::Mark(0xbf), 0xbf) => State::Value,
                (
                    State::Text | State::Escape | State::Hex(_) | State::Word(_) | State::Mark(_),
                    _,
                ) => {
                    return Err(SyntaxError::Unexpected(byte));
                }
                _ => {
                    key_start = at + 1;
                    self.between_tokens(byte, at, observer)?
                }
            };
            at += 1;
        }
        if self.depth == 1
            && self.in_key
            && matches!(self.state, State::Text | State::Escape | State::Hex(_))
        {
            observer.key(&bytes[key_start..]);
        }
        Ok(())
    }

    #[inline]
    fn between_tokens(
        &mut self,
        byte: u8,
        at: usize,
        observer: &mut impl Observer,
    ) -> Result<State, SyntaxError> {
        Ok(match (self.state, byte) {
            (state, b' ' | b'\t' | b'\r') => state,
            (state, b'\n') => {
                self.newlines += 1;
                self.spans_lines |= self.depth > 0;
                self.line_ended = state == State::Done;
                state
            }
            (State::Done, _) => return Err(SyntaxError::Extra(byte)),
            (State::ValueOrClose, b']') | (State::KeyOrClose, b'}') => self.close(),
            (State::Value, 0xef) if self.depth == 0 => State::Mark(0xbb),
            (State::Value | State::ValueOrClose, _) => {
                if self.depth <= 2 {
                    observer.value(self.depth, byte, self.offset + at as u64);
                }
                self.begin_value(byte)?
            }
            (State::Key | State::KeyOrClose, b'"') => {
                self.in_key = true;
                State::Text
            }
            (State::Colon, b':') => State::Value,
            (State::CommaOrClose, b',') if self.in_object() => State::Key,
            (State::CommaOrClose, b',') => State::Value,
            (State::CommaOrClose, b']' | b'}') if self.in_object() == (byte == b'}') => {
                self.close()
            }
            _ => return Err(SyntaxError::Unexpected(byte)),
        })
    }

    #[inline]
    fn begin_value(&mut self, byte: u8) -> Result<State, SyntaxError> {
        self.first_byte.get_or_insert(byte);
        self.elements += u64::from(self.depth == 1);
        self.in_key = false;
        Ok(match byte {
            b'"' => State::Text,
            b'-' => State::Number(Number::Minus),
            b'0' => State::Number(Number::Zero),
            b'1'..=b'9' => State::Number(Number::Whole),
            b't' | b'f' | b'n' | b'N' | b'I' => word(byte),
            b'[' | b'{' => {
                let bits = self.objects.get_mut(self.depth / 64).ok_or(SyntaxError::TooDeep)?;
                let bit = self.depth % 64;
                *bits = *bits & !(1 << bit) | u64::from(byte == b'{') << bit;
                self.depth += 1;
                if byte == b'{' { State::KeyOrClose } else { State::ValueOrClose }
            }
            _ => return Err(SyntaxError::Unexpected(byte)),
        })
    }

    fn in_object(&self) -> bool {
        let level = self.depth - 1;
        self.objects[level / 64] >> (level % 64) & 1 == 1
    }

    fn close(&mut self) -> State {
        self.depth -= 1;
        self.after_value()
    }

    fn after_value(&self) -> State {
        if self.depth == 0 { State::Done } else { State::CommaOrClose }
    }
}

/// Counts the bytes before the first quote, backslash or control character, eight at a time.
#[inline]
pub fn plain_text_length(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 255;
    // The top bit of the first byte that is below `bound` is set. Later bits may be wrong.
    let below = |word: u64, bound: u8| word.wrapping_sub(ONES * u64::from(bound)) & !word;
    let equal = |word: u64, wanted: u8| below(word ^ (ONES * u64::from(wanted)), 1);

    let (words, rest) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let found = (below(word, b' ') | equal(word, b'"') | equal(word, b'\\')) & (ONES << 7);
        if found != 0 {
            return 8 * index + found.trailing_zeros() as usize / 8;
        }
    }
    8 * words.len() + rest.iter().take_while(|byte| !matches!(byte, ..b' ' | b'"' | b'\\')).count()
}
