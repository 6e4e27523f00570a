//! Column types, spelled one way for every format, so that shards can be compared.
//!
//! The names are pyarrow's. Differences of storage alone (large or view layouts, dictionaries,
//! nullability, a time zone's name) are left out.

use std::fmt::Write;

use serde::{Deserialize, Serialize};

/// Types nested deeper than this are refused, which bounds the recursion.
pub const MAX_DEPTH: usize = 128;

/// A top-level column.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Column {
    /// Its name.
    pub name: String,
    /// Its type, such as `list<int64>`.
    pub kind: String,
}

pub fn integer(bits: i64, signed: bool) -> String {
    format!("{}int{bits}", if signed { "" } else { "u" })
}

/// Respells one of NumPy's names for a type of number.
pub fn of_numpy(name: &str) -> String {
    match name {
        "float16" => "halffloat",
        "float32" => "float",
        "float64" => "double",
        same => same,
    }
    .into()
}

pub fn decimal(precision: i64, scale: i64) -> String {
    format!("decimal({precision}, {scale})")
}

pub fn fixed_binary(length: i64) -> String {
    format!("fixed_size_binary[{length}]")
}

pub fn time(unit: &str) -> String {
    format!("time[{unit}]")
}

pub fn timestamp(unit: &str, zoned: bool) -> String {
    format!("timestamp[{unit}{}]", if zoned { ", tz=UTC" } else { "" })
}

pub fn list(item: &str) -> String {
    format!("list<{item}>")
}

pub fn map(key: &str, value: &str) -> String {
    format!("map<{key}, {value}>")
}

/// Names a `struct` or `union`. Field names other than plain words are quoted, so that the result
/// can be parsed.
pub fn group(keyword: &str, fields: &[Column]) -> String {
    let mut text = format!("{keyword}<");
    for (index, Column { name, kind }) in fields.iter().enumerate() {
        let comma = if index == 0 { "" } else { ", " };
        let plain =
            !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
        let _ = if plain {
            write!(text, "{comma}{name}: {kind}")
        } else {
            write!(text, "{comma}\"{}\": {kind}", name.replace('\\', "\\\\").replace('"', "\\\""))
        };
    }
    text + ">"
}
