//! Removes a byte order mark, and converts text in any other encoding to UTF-8.

use std::borrow::Cow;

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};

use super::not_data;
use crate::problem::Problem;

/// Passes UTF-8 through unchecked, since counting does not need it to be valid.
pub struct TextDecoder(Option<Decoder>);

impl TextDecoder {
    pub const UNCHANGED: TextDecoder = TextDecoder(None);

    /// Returns the decoder for a file that begins with `head`, and the bytes after any mark. A mark
    /// overrules the encoding that was `given`.
    pub fn detect<'a>(
        head: &'a [u8],
        given: Option<&'static Encoding>,
    ) -> Result<(TextDecoder, &'a [u8]), Problem> {
        if matches!(head, [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..]) {
            return Err(not_data::problem("UTF-32 text", "save it as UTF-8"));
        }
        let (encoding, mark) = Encoding::for_bom(head).unwrap_or((given.unwrap_or(UTF_8), 0));
        let decoder = (encoding != UTF_8).then(|| encoding.new_decoder_without_bom_handling());
        Ok((TextDecoder(decoder), &head[mark..]))
    }

    /// Decodes a file's first bytes on their own, so that they can be inspected.
    pub fn preview<'a>(head: &'a [u8], given: Option<&'static Encoding>) -> Cow<'a, [u8]> {
        let decoded =
            Self::detect(head, given).and_then(|(mut decoder, rest)| decoder.decode(rest));
        decoded.unwrap_or(head.into())
    }

    pub fn is_unchanged(&self) -> bool {
        self.0.is_none()
    }

    pub fn decode<'a>(&mut self, bytes: &'a [u8]) -> Result<Cow<'a, [u8]>, Problem> {
        let Some(decoder) = &mut self.0 else { return Ok(bytes.into()) };
        let room = decoder.max_utf8_buffer_length_without_replacement(bytes.len());
        let mut text = String::with_capacity(room.expect("a piece of bounded size"));
        match decoder.decode_to_string_without_replacement(bytes, &mut text, false) {
            (DecoderResult::InputEmpty, _) => Ok(text.into_bytes().into()),
            _ => Err(not_data::problem(
                format_args!("bytes that are not {}", decoder.encoding().name()),
                "give its true encoding (encoding=, --encoding), or save it as UTF-8",
            )),
        }
    }

    pub fn finish(self) -> Result<(), Problem> {
        let Some(mut decoder) = self.0 else { return Ok(()) };
        let name = decoder.encoding().name();
        match decoder.decode_to_utf8_without_replacement(&[], &mut [0; 16], true) {
            (DecoderResult::InputEmpty, ..) => Ok(()),
            _ => Err(Problem::truncated(format_args!("the file ends inside a {name} character"))),
        }
    }
}
