//! Turns an Arrow schema into column types.

use polars_arrow_format::ipc::planus::{self, Vector};
use polars_arrow_format::ipc::{FieldRef, Precision, SchemaRef, TimeUnit, TypeRef};

use crate::formats::types::{self, Column};

/// Roughly the memory that parsed columns take for each byte of their schema's metadata.
pub const MEMORY_PER_SCHEMA_BYTE: usize = 2;

type Fields<'a> = Option<Vector<'a, planus::Result<FieldRef<'a>>>>;

/// Returns None if the schema is damaged or too deep. `length` is the size of its message.
pub fn columns(schema: SchemaRef, length: usize) -> Option<Vec<Column>> {
    Budget(16 * length).fields(schema.fields().ok()?, 0)
}

/// The bytes of type names that may still be produced. Flatbuffer tables can be shared, so without
/// this limit a small message could describe a schema of any size.
struct Budget(usize);

impl Budget {
    fn fields(&mut self, fields: Fields, depth: usize) -> Option<Vec<Column>> {
        fields.into_iter().flatten().map(|field| self.column(field.ok()?, depth)).collect()
    }

    fn column(&mut self, field: FieldRef, depth: usize) -> Option<Column> {
        let name = field.name().ok()?.unwrap_or_default();
        self.0 = self.0.checked_sub(name.len() + 32).filter(|_| depth <= types::MAX_DEPTH)?;
        Some(Column { name: name.to_owned(), kind: self.kind(field, depth + 1)? })
    }

    fn kind(&mut self, field: FieldRef, depth: usize) -> Option<String> {
        use TypeRef::*;
        let children = field.children().ok()?;
        Some(match field.type_().ok()?? {
            Null(_) => "null".into(),
            Bool(_) => "bool".into(),
            Int(int) => types::integer(int.bit_width().ok()?.into(), int.is_signed().ok()?),
            FloatingPoint(float) => match float.precision().ok()? {
                Precision::Half => "halffloat".into(),
                Precision::Single => "float".into(),
                Precision::Double => "double".into(),
            },
            Decimal(number) => {
                types::decimal(number.precision().ok()?.into(), number.scale().ok()?.into())
            }
            Utf8(_) | LargeUtf8(_) | Utf8View(_) => "string".into(),
            Binary(_) | LargeBinary(_) | BinaryView(_) => "binary".into(),
            FixedSizeBinary(binary) => types::fixed_binary(binary.byte_width().ok()?.into()),
            Date(_) => "date".into(),
            Time(time) => types::time(unit(time.unit().ok()?)),
            Timestamp(stamp) => {
                let zoned = stamp.timezone().ok()?.is_some_and(|zone| !zone.is_empty());
                types::timestamp(unit(stamp.unit().ok()?), zoned)
            }
            Duration(duration) => format!("duration[{}]", unit(duration.unit().ok()?)),
            Interval(_) => "interval".into(),
            List(_) | LargeList(_) | ListView(_) | LargeListView(_) | FixedSizeList(_) => {
                types::list(&self.fields(children, depth)?.first()?.kind)
            }
            Map(_) => {
                let entries = children?.get(0)?.ok()?;
                let pair = self.fields(entries.children().ok()?, depth)?;
                types::map(&pair.first()?.kind, &pair.get(1)?.kind)
            }
            Struct(_) => types::group("struct", &self.fields(children, depth)?),
            Union(_) => types::group("union", &self.fields(children, depth)?),
            RunEndEncoded(_) => self.fields(children, depth)?.pop()?.kind,
        })
    }
}

fn unit(unit: TimeUnit) -> &'static str {
    match unit {
        TimeUnit::Second => "s",
        TimeUnit::Millisecond => "ms",
        TimeUnit::Microsecond => "us",
        TimeUnit::Nanosecond => "ns",
    }
}
