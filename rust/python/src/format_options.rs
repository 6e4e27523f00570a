//! Checks the options that describe a file's format, and turns them into the core's.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use shardflow_core::{self as core, Encoding, NumberType, Quoting, TableOptions};

/// Python's names for encodings, without punctuation, where the web's standard has another.
const PYTHON_ENCODINGS: [(&str, &str); 8] = [
    ("utf8sig", "utf-8"),
    ("utf16", "utf-16le"),
    ("utf16le", "utf-16le"),
    ("utf16be", "utf-16be"),
    ("macroman", "macintosh"),
    ("cp932", "shift_jis"),
    ("cp936", "gbk"),
    ("cp949", "euc-kr"),
];

/// The options as Python gives them, not yet checked.
#[derive(Default, FromPyObject)]
pub struct FormatOptions {
    pub header: Option<bool>,
    pub delimiter: Option<String>,
    pub skip_rows: Option<i64>,
    pub escape: Option<String>,
    pub encoding: Option<String>,
    pub field: Option<String>,
    pub tokens: Option<String>,
}

impl FormatOptions {
    pub fn to_core(&self) -> PyResult<core::FormatOptions> {
        let one_character = "one ASCII character, and no letter, digit or line break";
        let table = TableOptions {
            header: self.header,
            delimiter: parsed("delimiter", &self.delimiter, one_character, |text| mark(text))?,
            skip_rows: parsed("skip_rows", &self.skip_rows, "0 or more", |n| (*n).try_into().ok())?,
            quoting: parsed("escape", &self.escape, one_character, |text| match &**text {
                "" => Some(Quoting::Text),
                "\"" => Some(Quoting::Doubled),
                _ if self.escape == self.delimiter || b",\t;| ".contains(&mark(text)?) => None,
                _ => mark(text).map(Quoting::Escaped),
            })?,
        };
        let encodings = "an encoding such as cp1252, latin-1, utf-16, shift_jis or gbk";
        let types = "uint16, uint32, int32 or int64";
        Ok(core::FormatOptions {
            table,
            encoding: parsed("encoding", &self.encoding, encodings, |name| encoding(name))?,
            field: self.field.as_deref().map(Into::into),
            tokens: parsed("tokens", &self.tokens, types, |name| match &**name {
                "uint16" => Some(NumberType::Uint16),
                "uint32" => Some(NumberType::Uint32),
                "int32" => Some(NumberType::Int32),
                "int64" => Some(NumberType::Int64),
                _ => None,
            })?,
        })
    }
}

/// Parses an option if it was given. The error says what it `must_be`.
fn parsed<T: std::fmt::Debug, U>(
    name: &str,
    given: &Option<T>,
    must_be: &str,
    parse: impl Fn(&T) -> Option<U>,
) -> PyResult<Option<U>> {
    let invalid = |value| PyValueError::new_err(format!("{name} must be {must_be}, not {value:?}"));
    given.as_ref().map(|value| parse(value).ok_or_else(|| invalid(value))).transpose()
}

/// The byte of a character that can have a special meaning in a table.
fn mark(text: &str) -> Option<u8> {
    let &[byte] = text.as_bytes() else { return None };
    (!byte.is_ascii_alphanumeric() && !b"\0\r\n\"".contains(&byte)).then_some(byte)
}

fn encoding(name: &str) -> Option<&'static Encoding> {
    let dashed = name.to_ascii_lowercase().replace('_', "-");
    let bare = dashed.replace('-', "");
    let renamed = PYTHON_ENCODINGS.iter().find(|(python, _)| *python == bare);
    let labels = [&*dashed, &*bare, renamed.map_or("", |(_, label)| label)];
    labels.into_iter().find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()))
}

#[pyfunction]
pub fn check_format_options(options: FormatOptions) -> PyResult<()> {
    options.to_core().map(drop)
}
