//! Reads a manifest that is plain, valid JSON in UTF-8, straight into columns.

use std::borrow::Cow;
use std::fmt;

use serde::de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::text::canonical;
use crate::load::{MAX_FIELDS, MAX_RECORDS};
use crate::table::{Key, Table, TableBuilder};

/// The manifest's top-level keys other than `records`, each with its value as JSON text.
pub type Header = Vec<(String, String)>;

/// Why a manifest was not read.
pub struct ReadError {
    /// A description of the first error.
    pub message: String,
    /// Whether a more lenient reader would fail too.
    pub is_final: bool,
}

/// Parses a whole manifest.
pub fn read(bytes: &[u8]) -> Result<(Header, Table), ReadError> {
    let not_utf8 = |_| ReadError { message: "the file is not in UTF-8".into(), is_final: false };
    let text = simdutf8::basic::from_utf8(bytes).map_err(not_utf8)?;
    let mut parser = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}'));
    let mut table = TableBuilder::default();
    match parser.deserialize_map(Manifest(&mut table)).and_then(|head| parser.end().map(|()| head))
    {
        Ok(header) => Ok((header, table.finish())),
        Err(error) if error.is_eof() && text.contains('{') => {
            let message = format!("cut short: the JSON ends at line {}, unfinished", error.line());
            Err(ReadError { message, is_final: true })
        }
        Err(error) => {
            Err(ReadError { message: error.to_string(), is_final: is_past_limits(&table) })
        }
    }
}

fn is_past_limits(table: &TableBuilder) -> bool {
    table.sizes.len() > MAX_RECORDS || table.fields.len() > MAX_FIELDS
}

/// A string that is borrowed from the input unless it has escapes.
struct Text<'de>(Cow<'de, str>);

impl<'de> Deserialize<'de> for Text<'de> {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        parser.deserialize_str(Text("".into()))
    }
}

impl<'de> Visitor<'de> for Text<'de> {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("text")
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self, E> {
        Ok(Text(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        Ok(Text(text.to_owned().into()))
    }
}

struct Manifest<'a>(&'a mut TableBuilder);

impl<'de> Visitor<'de> for Manifest<'_> {
    type Value = Header;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a manifest")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Header, A::Error> {
        let (mut header, mut unread) = (Header::new(), Some(Records(self.0)));
        while let Some(key) = members.next_key::<String>()? {
            if key == "records" {
                members.next_value_seed(unread.take().ok_or(Error::duplicate_field("records"))?)?;
            } else {
                header.push((key, members.next_value::<&RawValue>()?.get().into()));
            }
        }
        if unread.is_none() { Ok(header) } else { Err(Error::missing_field("records")) }
    }
}

struct Records<'a>(&'a mut TableBuilder);

impl<'de> DeserializeSeed<'de> for Records<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for Records<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a list of records")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(Record(self.0))?.is_some() {
            if is_past_limits(self.0) {
                let limits = format!("{MAX_RECORDS} records with {MAX_FIELDS} different keys");
                return Err(Error::custom(format_args!("past the limit of {limits}")));
            }
        }
        Ok(())
    }
}

struct Record<'a>(&'a mut TableBuilder);

impl<'de> DeserializeSeed<'de> for Record<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Record<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a record")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let (row, table) = (self.0.sizes.len(), self.0);
        let (mut size, mut rows) = (None, None);
        let (mut path, mut sha256, mut blake3) = (None::<Text>, None::<Text>, None::<Text>);
        while let Some(Text(name)) = members.next_key()? {
            match Key::named(&name) {
                Key::Path => path = members.next_value()?,
                Key::Size => size = members.next_value()?,
                Key::Rows => rows = members.next_value()?,
                Key::Sha256 => sha256 = members.next_value()?,
                Key::Blake3 => blake3 = members.next_value()?,
                Key::Field(name) if table.fields.len() <= MAX_FIELDS => {
                    let json = members.next_value::<&RawValue>()?.get();
                    let set = table.field(name).try_set(row, json.as_bytes(), || canonical(json));
                    set.map_err(Error::custom)?;
                }
                Key::ShardId | Key::Field(_) => _ = members.next_value::<IgnoredAny>()?,
            }
        }
        let Some((path, size)) = path.zip(size).filter(|_| sha256.is_some() || blake3.is_some())
        else {
            return Err(Error::custom("a record lacks its path, size or digest"));
        };
        table.paths.set(row, path.0.as_bytes());
        table.sizes.push(Some(size));
        table.rows.push(rows);
        for (column, digest) in [(&mut table.sha256, sha256), (&mut table.blake3, blake3)] {
            if let Some(Text(digest)) = digest {
                column.set(row, digest.as_bytes());
            }
        }
        Ok(())
    }
}
