//! Decides whether a `.json` file that holds one object is a row, or is wrapped around its rows.

use serde::{Deserialize, Serialize};

use crate::formats::marks::Marker;
use crate::json::{KeyBuffer, Observer};
use crate::options::WHOLE_OBJECT;

/// Under these names, a list of objects is the turns of one conversation, and not a table.
const CONVERSATION_KEYS: [&str; 3] = ["messages", "conversation", "conversations"];

/// Under this name, any list but one of numbers may be the rows, and so may a list in an object.
const DATA_KEY: &str = "data";

/// Where an object's rows are.
pub enum Rows {
    WholeObject,
    /// In the array that begins at this offset, which has this many elements.
    Array {
        start: u64,
        elements: u64,
    },
}

/// What has been seen of the members of the outermost object.
#[derive(Default, Serialize, Deserialize)]
pub struct Document {
    /// The member that the user has named.
    field: Option<String>,
    key: KeyBuffer,
    /// The current member's name, if it is an array that could be a table.
    open_array: Option<String>,
    has_members: bool,
    /// Whether some member is neither an array nor an object.
    has_scalars: bool,
    /// Whether the current member is an object named [`DATA_KEY`].
    is_in_data: bool,
    /// Whether the rows may lie where `field` cannot name them.
    may_hide_rows: bool,
    /// The first member that is an array of objects.
    table: Option<String>,
    /// The offset and the number of elements of `field`, if it is an array.
    field_array: Option<(u64, u64)>,
    /// The elements so far, if the file is an array and not an object.
    outer_elements: u64,
    /// Marks those elements, or else the field's.
    #[serde(skip)]
    pub marker: Marker,
}

impl Document {
    pub fn new(field: Option<&str>) -> Document {
        Document { field: field.map(Into::into), ..Document::default() }
    }

    /// Says where the rows are, once the whole object has been seen, or else why that is unclear.
    pub fn rows(&self) -> Result<Rows, String> {
        let whole = "field=\".\" (--field .) if the object is one row";
        match (self.field.as_deref(), self.field_array, &self.table) {
            (Some(WHOLE_OBJECT), ..) => Ok(Rows::WholeObject),
            (Some(_), Some((start, elements)), _) => Ok(Rows::Array { start, elements }),
            (Some(field), None, _) => {
                Err(format!("the object has no array under the field {field:?}"))
            }
            (None, _, Some(name)) => Err(format!(
                "the object may be wrapped around its rows; pass field={name:?} (--field {name:?}) \
                if they are there, or {whole}"
            )),
            _ if self.may_hide_rows || self.has_members && !self.has_scalars => Err(format!(
                "the object may hold many rows, as when pandas' to_json() writes columns; save them \
                as an array, name an array of rows with field= (--field), or pass {whole}"
            )),
            _ => Ok(Rows::WholeObject),
        }
    }
}

impl Observer for Document {
    fn key(&mut self, part: &[u8]) {
        self.key.push(part);
    }

    fn value(&mut self, depth: usize, first_byte: u8, offset: u64) {
        if depth == 1
            && let Some(name) = self.key.take_name()
        {
            let (is_array, is_field) = (first_byte == b'[', self.field.as_ref() == Some(&name));
            let is_conversation = CONVERSATION_KEYS.contains(&&*name) && !is_field;
            // pandas writes a Series as an object whose keys are the rows' numbers.
            self.may_hide_rows |= !self.has_members && name.parse::<u64>().is_ok();
            self.is_in_data = name == DATA_KEY && first_byte == b'{';
            self.has_members = true;
            self.has_scalars |= is_conversation || !matches!(first_byte, b'[' | b'{');
            if is_field {
                self.field_array = is_array.then_some((offset, 0));
                self.marker.restart();
            }
            self.open_array = (is_array && !is_conversation).then_some(name);
        } else if depth == 1 {
            self.marker.offer(self.outer_elements, offset);
            self.outer_elements += 1;
        } else if self.is_in_data {
            self.may_hide_rows |= depth == 2 && first_byte == b'[';
        } else if depth == 2
            && let Some(name) = &self.open_array
        {
            let is_row =
                first_byte == b'{' || name == DATA_KEY && matches!(first_byte, b'"' | b'[');
            if is_row && self.table.is_none() {
                self.table = self.open_array.clone();
            }
            if let Some((_, elements)) =
                self.field_array.as_mut().filter(|_| self.open_array == self.field)
            {
                self.marker.offer(*elements, offset);
                *elements += 1;
            }
        }
    }
}
