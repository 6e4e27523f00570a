//! Removes a byte order mark, and converts UTF-16 to UTF-8.

use std::borrow::Cow;

use super::not_data;
use crate::problem::Problem;

/// Converts UTF-16 to UTF-8, and passes text in any 8-bit encoding through unchanged.
pub enum TextDecoder {
    Unchanged,
    Utf16 {
        unit: fn([u8; 2]) -> u16,
        /// The first bytes of a character that continues in the next piece.
        carried: Vec<u8>,
    },
}

impl TextDecoder {
    /// Returns the decoder for a file that begins with `head`, and the bytes after the mark.
    pub fn detect(head: &[u8]) -> Result<(TextDecoder, &[u8]), Problem> {
        let utf16 = |unit| TextDecoder::Utf16 { unit, carried: Vec::new() };
        Ok(match head {
            [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => {
                return Err(not_data::problem("UTF-32 text", "save it as UTF-8"));
            }
            [0xef, 0xbb, 0xbf, rest @ ..] => (TextDecoder::Unchanged, rest),
            [0xff, 0xfe, rest @ ..] => (utf16(u16::from_le_bytes), rest),
            [0xfe, 0xff, rest @ ..] => (utf16(u16::from_be_bytes), rest),
            _ => (TextDecoder::Unchanged, head),
        })
    }

    /// Decodes a file's first bytes on their own, so that they can be inspected.
    pub fn preview(head: &[u8]) -> Cow<'_, [u8]> {
        Self::detect(head).map_or(head.into(), |(mut decoder, rest)| decoder.decode(rest))
    }

    pub fn decode<'a>(&mut self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let TextDecoder::Utf16 { unit, carried } = self else { return bytes.into() };
        carried.extend_from_slice(bytes);
        let (mut pairs, _) = carried.as_chunks::<2>();
        if let [whole @ .., last] = pairs
            && (0xd800..0xdc00).contains(&unit(*last))
        {
            pairs = whole;
        }
        let characters = char::decode_utf16(pairs.iter().map(|pair| unit(*pair)));
        let text: String =
            characters.map(|character| character.unwrap_or(char::REPLACEMENT_CHARACTER)).collect();
        carried.drain(..2 * pairs.len());
        text.into_bytes().into()
    }

    pub fn finish(&self) -> Result<(), Problem> {
        match self {
            TextDecoder::Utf16 { carried, .. } if !carried.is_empty() => {
                Err(Problem::truncated("the file ends inside a UTF-16 character"))
            }
            _ => Ok(()),
        }
    }
}
