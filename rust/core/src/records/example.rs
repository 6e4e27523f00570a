//! Decodes the `tf.train.Example` or `SequenceExample` that a TFRecord's record usually is.
//!
//! A protobuf library skips the fields that it does not know, so it would turn any other message
//! into an empty example. This decoder refuses whatever is not exactly an example.

use crate::varint::varint;

/// The values of one feature.
pub enum Feature<'a> {
    /// A list of byte strings.
    Bytes(Vec<&'a [u8]>),
    /// A list of floats.
    Floats(Vec<f32>),
    /// A list of integers.
    Integers(Vec<i64>),
    /// A feature for each step of a `SequenceExample`.
    Steps(Vec<Feature<'a>>),
    /// A feature whose kind is not set.
    Unset,
}

/// The value of a field, by its wire type.
enum Value<'a> {
    Varint(u64),
    Bytes(&'a [u8]),
    Fixed32(&'a [u8]),
}

/// Returns each feature with its name, or None if the record is not an example.
pub fn parse_example(record: &[u8]) -> Option<Vec<(&str, Feature<'_>)>> {
    let mut features = Vec::new();
    each_field(record, |number, value| {
        let (1 | 2, Value::Bytes(map)) = (number, value) else { return None };
        each_item(map, |entry| {
            let (mut name, mut value) = ("", &[][..]);
            each_field(entry, |number, part| match (number, part) {
                (1, Value::Bytes(text)) => str::from_utf8(text).map(|text| name = text).ok(),
                (2, Value::Bytes(message)) => {
                    value = message;
                    Some(())
                }
                _ => None,
            })?;
            features.push((name, if number == 1 { feature(value)? } else { steps(value)? }));
            Some(())
        })
    })?;
    Some(features)
}

fn steps(message: &[u8]) -> Option<Feature<'_>> {
    let mut steps = Vec::new();
    each_item(message, |step| feature(step).map(|step| steps.push(step)))?;
    Some(Feature::Steps(steps))
}

fn feature(message: &[u8]) -> Option<Feature<'_>> {
    let mut found = Feature::Unset;
    each_field(message, |kind, list| {
        let Value::Bytes(list) = list else { return None };
        found = match kind {
            1 => Feature::Bytes(Vec::new()),
            2 => Feature::Floats(Vec::new()),
            3 => Feature::Integers(Vec::new()),
            _ => return None,
        };
        each_field(list, |number, value| (number == 1).then(|| add(&mut found, value))?)
    })?;
    Some(found)
}

/// Adds one value to a list, or all the numbers that are packed in it.
fn add<'a>(list: &mut Feature<'a>, value: Value<'a>) -> Option<()> {
    match (list, value) {
        (Feature::Bytes(all), Value::Bytes(bytes)) => all.push(bytes),
        (Feature::Floats(all), Value::Bytes(bytes) | Value::Fixed32(bytes)) => {
            let (floats, []) = bytes.as_chunks() else { return None };
            all.extend(floats.iter().copied().map(f32::from_le_bytes));
        }
        (Feature::Integers(all), Value::Varint(number)) => all.push(number as i64),
        (Feature::Integers(all), Value::Bytes(mut packed)) => {
            while !packed.is_empty() {
                all.push(varint(&mut packed)? as i64);
            }
        }
        _ => return None,
    }
    Some(())
}

/// Visits a message that has only a repeated field 1 of messages.
fn each_item<'a>(message: &'a [u8], mut visit: impl FnMut(&'a [u8]) -> Option<()>) -> Option<()> {
    each_field(message, |number, value| match (number, value) {
        (1, Value::Bytes(item)) => visit(item),
        _ => None,
    })
}

fn each_field<'a>(
    mut rest: &'a [u8],
    mut visit: impl FnMut(u64, Value<'a>) -> Option<()>,
) -> Option<()> {
    while !rest.is_empty() {
        let tag = varint(&mut rest)?;
        let value = match tag & 7 {
            0 => Value::Varint(varint(&mut rest)?),
            2 => {
                let length = usize::try_from(varint(&mut rest)?).ok()?;
                Value::Bytes(rest.split_off(..length)?)
            }
            5 => Value::Fixed32(rest.split_off(..4)?),
            _ => return None,
        };
        visit(tag >> 3, value)?;
    }
    Some(())
}
