//! Writes a table's records as the items of a JSON array.

use std::ops::Range;

use super::text::{push_quoted, quoted};
use crate::table::{Key, Table};

/// Appends these rows, indented by `depth` levels. Each item begins with a line break.
pub fn write(table: &Table, rows: Range<usize>, depth: usize, out: &mut Vec<u8>) {
    let outer = format!("\n{}", "  ".repeat(depth));
    let inner = format!("{outer}  ");
    let mut names: Vec<&str> =
        table.fields.keys().map(String::as_str).chain(Key::BUILT_IN).collect();
    names.sort_unstable();
    let member = |name| {
        (
            format!("{inner}{}: ", quoted(name)).into_bytes(),
            Key::named(name),
            table.fields.get(name),
        )
    };
    let members: Vec<_> = names.into_iter().map(member).collect();

    for row in rows {
        if row > 0 {
            out.push(b',');
        }
        out.extend_from_slice(outer.as_bytes());
        out.push(b'{');
        for (label, key, field) in &members {
            let value = match key {
                Key::Path => Value::Text(table.path(row)),
                Key::ShardId => Value::Text(table.shard_id(row)),
                Key::Size => Value::Number(table.sizes[row]),
                Key::Rows => Value::Number(table.rows[row]),
                Key::Sha256 => table.sha256.get(row).map_or(Value::Json(""), Value::Text),
                Key::Blake3 => table.blake3.get(row).map_or(Value::Json(""), Value::Text),
                Key::Field(_) => Value::Json(field.map_or("", |field| field.get(row))),
            };
            if !matches!(value, Value::Json("")) {
                out.extend_from_slice(label);
                value.write(inner.as_bytes(), out);
                out.push(b',');
            }
        }
        out.pop();
        out.extend_from_slice(outer.as_bytes());
        out.push(b'}');
    }
}

enum Value<'a> {
    Text(&'a [u8]),
    Number(Option<i64>),
    /// Empty if the key is to be left out.
    Json(&'a str),
}

impl Value<'_> {
    #[inline]
    fn write(&self, new_line: &[u8], out: &mut Vec<u8>) {
        match *self {
            Value::Text(text) => push_quoted(out, text),
            Value::Number(None) => out.extend_from_slice(b"null"),
            Value::Number(Some(n)) => {
                out.extend_from_slice(itoa::Buffer::new().format(n).as_bytes())
            }
            Value::Json(json) if json.len() <= 2 || json.starts_with('"') => {
                out.extend_from_slice(json.as_bytes());
            }
            Value::Json(json) => {
                for (index, line) in json.split('\n').enumerate() {
                    out.extend_from_slice(if index > 0 { new_line } else { b"" });
                    out.extend_from_slice(line.as_bytes());
                }
            }
        }
    }
}
