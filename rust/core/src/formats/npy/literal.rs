//! Parses the Python literals that an `.npy` header is written in.

/// Bounds the recursion.
const MAX_DEPTH: usize = 64;

pub enum Literal<'a> {
    /// A string, with its escapes left as they are.
    Text(&'a [u8]),
    Number(u64),
    /// `True`, `False` or `None`.
    Word,
    /// A list or tuple, or a dictionary's keys and values in turn.
    Items(Vec<Literal<'a>>),
}

pub fn parse(mut text: &[u8]) -> Option<Literal<'_>> {
    let literal = next(&mut text, 0)?;
    text.trim_ascii().is_empty().then_some(literal)
}

fn next<'a>(text: &mut &'a [u8], depth: usize) -> Option<Literal<'a>> {
    let start = text.trim_ascii_start();
    // Python 2 wrote u'name' and 5L.
    let start = if matches!(start, [b'u', b'\'' | b'"', ..]) { &start[1..] } else { start };
    let (&first, rest) = start.split_first()?;
    match first {
        b'\'' | b'"' => {
            let mut end = 0;
            while *rest.get(end)? != first {
                end += if rest[end] == b'\\' { 2 } else { 1 };
            }
            *text = &rest[end + 1..];
            Some(Literal::Text(&rest[..end]))
        }
        b'(' | b'[' | b'{' if depth < MAX_DEPTH => {
            *text = rest;
            let mut items = Vec::new();
            loop {
                match text.trim_ascii_start() {
                    [b')' | b']' | b'}', rest @ ..] => {
                        *text = rest;
                        return Some(Literal::Items(items));
                    }
                    [b',' | b':', rest @ ..] => *text = rest,
                    _ => items.push(next(text, depth + 1)?),
                }
            }
        }
        _ => {
            let word;
            (word, *text) =
                start.split_at(start.iter().take_while(|b| b.is_ascii_alphanumeric()).count());
            match str::from_utf8(word).ok()? {
                "True" | "False" | "None" => Some(Literal::Word),
                digits => digits.trim_end_matches('L').parse().ok().map(Literal::Number),
            }
        }
    }
}
