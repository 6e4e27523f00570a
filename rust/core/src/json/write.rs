//! Writes Arrow's columns as JSON Lines, byte for byte as the Python layer writes the same dicts.

use std::ops::Range;

use super::validator::plain_text_length;

/// A column, in Arrow's layout.
pub struct Array<'a> {
    /// The validity bitmap, in which a null has a clear bit. It is empty if there are no nulls.
    pub valid: &'a [u8],
    /// The index of the first row in `valid` and in the buffer of values.
    pub offset: usize,
    /// The column's values.
    pub values: Values<'a>,
}

/// The buffers of a column. Offsets and integers are 64 bits wide, in native byte order.
pub enum Values<'a> {
    /// One bit for each value.
    Bools(&'a [u8]),
    /// Signed integers.
    Integers(&'a [u8]),
    /// Offsets and UTF-8 bytes. The first row's offset corresponds to the start of the bytes.
    Texts(&'a [u8], &'a [u8]),
    /// A separate slice of already validated UTF-8 for each value, or None for a null.
    TextSlices(Vec<Option<&'a [u8]>>),
    /// Each value, already encoded as JSON.
    RawJson(Vec<&'a [u8]>),
    /// Offsets and items. The first row's offset corresponds to the first item.
    Lists(&'a [u8], Box<Array<'a>>),
    /// The name and column of each member.
    Objects(Vec<(&'a str, Array<'a>)>),
}

/// Appends a line for each row. Returns None if a buffer is too short or text is not UTF-8.
pub fn write_rows(array: &Array, rows: usize, out: &mut Vec<u8>) -> Option<()> {
    for row in 0..rows {
        array.write(row, out)?;
        out.push(b'\n');
    }
    Some(())
}

fn bit(bits: &[u8], position: usize) -> Option<bool> {
    Some(bits.get(position / 8)? >> (position % 8) & 1 == 1)
}

fn number(numbers: &[u8], position: usize) -> Option<i64> {
    numbers.as_chunks().0.get(position).copied().map(i64::from_ne_bytes)
}

impl Array<'_> {
    fn write(&self, row: usize, out: &mut Vec<u8>) -> Option<()> {
        let position = self.offset + row;
        if !self.valid.is_empty() && !bit(self.valid, position)? {
            out.extend_from_slice(b"null");
            return Some(());
        }
        match &self.values {
            Values::Bools(bits) => {
                out.extend_from_slice(if bit(bits, position)? { b"true" } else { b"false" });
            }
            Values::Integers(numbers) => {
                out.extend(itoa::Buffer::new().format(number(numbers, position)?).as_bytes());
            }
            Values::Texts(offsets, bytes) => {
                let text = bytes.get(self.span(offsets, position)?)?;
                push_quoted(simdutf8::basic::from_utf8(text).ok()?.as_bytes(), out);
            }
            Values::TextSlices(texts) => match texts.get(position)? {
                Some(text) => push_quoted(text, out),
                None => out.extend_from_slice(b"null"),
            },
            Values::RawJson(texts) => out.extend_from_slice(texts.get(position)?),
            Values::Lists(offsets, items) => {
                out.push(b'[');
                for (index, item) in self.span(offsets, position)?.enumerate() {
                    out.extend((index > 0).then_some(b','));
                    items.write(item, out)?;
                }
                out.push(b']');
            }
            Values::Objects(members) => {
                out.push(b'{');
                for (index, (name, member)) in members.iter().enumerate() {
                    out.extend((index > 0).then_some(b','));
                    push_quoted(name.as_bytes(), out);
                    out.push(b':');
                    member.write(row, out)?;
                }
                out.push(b'}');
            }
        }
        Some(())
    }

    fn span(&self, offsets: &[u8], position: usize) -> Option<Range<usize>> {
        let first = number(offsets, self.offset)?;
        let at = |position| usize::try_from(number(offsets, position)?.checked_sub(first)?).ok();
        Some(at(position)?..at(position + 1)?)
    }
}

fn push_quoted(mut rest: &[u8], out: &mut Vec<u8>) {
    // A fold, unlike `any`, is vectorised.
    let is_plain = |block: &&[u8; 32]| {
        block
            .iter()
            .fold(true, |all, byte| all & (*byte >= b' ') & (*byte != b'"') & (*byte != b'\\'))
    };
    out.push(b'"');
    loop {
        let skipped = 32 * rest.as_chunks().0.iter().take_while(is_plain).count();
        let (plain, after) = rest.split_at(skipped + plain_text_length(&rest[skipped..]));
        out.extend_from_slice(plain);
        let Some((&byte, after)) = after.split_first() else { break };
        let hex = |digit: u8| b"0123456789abcdef"[usize::from(digit)];
        match byte {
            b'"' | b'\\' => out.extend([b'\\', byte]),
            8..=10 | 12 | 13 => out.extend([b'\\', b"btn fr"[usize::from(byte - 8)]]),
            _ => out.extend([b'\\', b'u', b'0', b'0', hex(byte >> 4), hex(byte & 15)]),
        }
        rest = after;
    }
    out.push(b'"');
}
