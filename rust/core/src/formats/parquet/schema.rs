//! Turns Parquet's flattened schema into column types. The numbers are those of `parquet.thrift`.

use super::thrift::{Reader, kind};
use crate::formats::types::{self, Column};

const REPEATED: i64 = 2;

/// One `SchemaElement`. A footer lists the schema's tree depth first.
#[derive(Default)]
pub struct Element<'a> {
    name: &'a [u8],
    physical: Option<i64>,
    length: i64,
    repeated: bool,
    children: i64,
    converted: Option<i64>,
    scale: i64,
    precision: i64,
    logical: Option<String>,
}

impl<'a> Element<'a> {
    pub fn read(reader: &mut Reader<'a>) -> Option<Element<'a>> {
        let mut element = Element::default();
        reader.fields(|reader, id, kind| {
            match (id, kind) {
                (1, kind::I32) => element.physical = Some(reader.integer()?),
                (2, kind::I32) => element.length = reader.integer()?,
                (3, kind::I32) => element.repeated = reader.integer()? == REPEATED,
                (4, kind::BINARY) => element.name = reader.binary()?,
                (5, kind::I32) => element.children = reader.integer()?,
                (6, kind::I32) => element.converted = Some(reader.integer()?),
                (7, kind::I32) => element.scale = reader.integer()?,
                (8, kind::I32) => element.precision = reader.integer()?,
                (10, kind::STRUCT) => element.logical = logical_type(reader)?,
                _ => return Some(false),
            }
            Some(true)
        })?;
        Some(element)
    }

    /// Roughly the memory that `columns` needs for this element.
    pub fn memory(&self) -> usize {
        256 + 4 * self.name.len()
    }

    /// The type name given by the logical type or, in older files, by the converted type.
    fn annotation(&self) -> Option<String> {
        self.logical.clone().or_else(|| {
            Some(match self.converted? {
                0 | 4 | 19 => "string".into(),
                1 | 2 => "map".into(),
                3 => "list".into(),
                5 => types::decimal(self.precision, self.scale),
                6 => "date".into(),
                7 => types::time("ms"),
                8 => types::time("us"),
                9 => types::timestamp("ms", true),
                10 => types::timestamp("us", true),
                code @ 11..=14 => types::integer(8 << (code - 11), false),
                code @ 15..=18 => types::integer(8 << (code - 15), true),
                _ => return None,
            })
        })
    }

    fn physical_type(&self) -> Option<String> {
        Some(match self.physical? {
            0 => "bool".into(),
            1 => types::integer(32, true),
            2 => types::integer(64, true),
            3 => types::timestamp("ns", false),
            4 => "float".into(),
            5 => "double".into(),
            6 => "binary".into(),
            7 => types::fixed_binary(self.length),
            _ => return None,
        })
    }
}

/// Reads the `LogicalType` union. The inner None means that the physical type is used instead.
fn logical_type(reader: &mut Reader) -> Option<Option<String>> {
    let mut name = None;
    reader.fields(|reader, member, kind| {
        if kind != kind::STRUCT {
            return Some(false);
        }
        let [first, second] = parameters(reader)?;
        let unit = ["ms", "us", "ns"].get(second.wrapping_sub(1) as usize);
        name = match member {
            1 | 4 | 12 => Some("string".into()),
            2 => Some("map".into()),
            3 => Some("list".into()),
            5 => Some(types::decimal(second, first)),
            6 => Some("date".into()),
            7 => unit.map(|unit| types::time(unit)),
            8 => unit.map(|unit| types::timestamp(unit, first != 0)),
            10 => Some(types::integer(first, second != 0)),
            11 => Some("null".into()),
            15 => Some("halffloat".into()),
            _ => None,
        };
        Some(true)
    })?;
    Some(name)
}

/// Reads a logical type's first two fields as numbers. A union is read as the id of its member.
fn parameters(reader: &mut Reader) -> Option<[i64; 2]> {
    let mut values = [0; 2];
    reader.fields(|reader, id, kind| {
        let Some(value) = values.get_mut(id.wrapping_sub(1) as usize) else { return Some(false) };
        match kind {
            kind::TRUE => *value = 1,
            kind::BYTE => *value = reader.byte()?.into(),
            kind::I32 => *value = reader.integer()?,
            kind::STRUCT => reader.fields(|_, member, _| {
                *value = member;
                Some(false)
            })?,
            _ => return Some(false),
        }
        Some(true)
    })?;
    Some(values)
}

struct Node<'a> {
    element: &'a Element<'a>,
    children: Vec<Node<'a>>,
}

/// Returns the top-level columns, or None if the elements do not form a tree or it is too deep.
pub fn columns(elements: &[Element]) -> Option<Vec<Column>> {
    let mut rest = elements.iter();
    let root = Node::build(&mut rest, 0)?;
    rest.next().is_none().then(|| root.fields())?
}

impl<'a> Node<'a> {
    fn build(rest: &mut impl Iterator<Item = &'a Element<'a>>, depth: usize) -> Option<Node<'a>> {
        // In Parquet, each level of list takes two levels of the tree.
        let element = rest.next().filter(|_| depth <= 2 * types::MAX_DEPTH)?;
        let children = (0..element.children).map(|_| Node::build(rest, depth + 1));
        Some(Node { element, children: children.collect::<Option<_>>()? })
    }

    fn fields(&self) -> Option<Vec<Column>> {
        let column = |node: &Node| {
            Some(Column {
                name: String::from_utf8_lossy(node.element.name).into(),
                kind: node.kind()?,
            })
        };
        self.children.iter().map(column).collect()
    }

    fn kind(&self) -> Option<String> {
        let single = self.single_kind()?;
        Some(if self.element.repeated { types::list(&single) } else { single })
    }

    /// The type of one value, ignoring repetition. It follows the format's compatibility rules for
    /// older layouts of lists and maps.
    fn single_kind(&self) -> Option<String> {
        let annotation = self.element.annotation();
        match (annotation.as_deref(), &self.children[..]) {
            (_, []) if self.element.physical.is_some() => {
                annotation.or(self.element.physical_type())
            }
            (Some("list"), [inner]) if inner.element.repeated => {
                let name = inner.element.name;
                let is_the_item =
                    name == b"array" || name == [self.element.name, b"_tuple"].concat();
                Some(types::list(&match &inner.children[..] {
                    [item] if !is_the_item && !item.element.repeated => item.kind()?,
                    _ => inner.single_kind()?,
                }))
            }
            (Some("map"), [pair]) if pair.element.repeated => match &pair.children[..] {
                [key, value] => Some(types::map(&key.kind()?, &value.kind()?)),
                [key] => Some(types::list(&key.kind()?)),
                _ => None,
            },
            _ => Some(types::group("struct", &self.fields()?)),
        }
    }
}
