//! Collects the top-level keys of JSON Lines and the types of their values, as a schema.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::formats::types::Column;
use crate::json::{KeyBuffer, Observer, key_name};

/// Past this many, the keys are taken for data, such as ids, and no schema is recorded.
const MAX_KEYS: usize = 1000;

/// The types, with the first bytes of their values. JSON has only one type of number.
const TYPES: [(&str, &[u8]); 5] = [
    ("bool", b"tf"),
    ("list", b"["),
    ("number", b"-0123456789NI"),
    ("string", b"\""),
    ("struct", b"{"),
];

#[derive(Default, Serialize, Deserialize)]
pub struct KeyTypes {
    key: KeyBuffer,
    /// For each key as it is written, a bit for each of `TYPES` that it has had.
    seen: BTreeMap<Vec<u8>, u8>,
}

impl Observer for KeyTypes {
    fn key(&mut self, part: &[u8]) {
        self.key.push(part);
    }

    fn value(&mut self, depth: usize, first_byte: u8, _: u64) {
        let Some(key) = self.key.take().filter(|_| depth == 1) else { return };
        let bit =
            TYPES.iter().position(|(_, starts)| starts.contains(&first_byte)).map_or(0, |n| 1 << n);
        if let Some(types) = self.seen.get_mut(key) {
            *types |= bit;
        } else if self.seen.len() <= MAX_KEYS {
            self.seen.insert(key.into(), bit);
        }
    }
}

impl KeyTypes {
    pub fn has_too_many(&self) -> bool {
        self.seen.len() > MAX_KEYS
    }

    /// The columns in order of name, since the order of an object's keys means nothing.
    pub fn columns(&self) -> Option<Vec<Column>> {
        let mut by_name = BTreeMap::<String, u8>::new();
        for (key, types) in &self.seen {
            *by_name.entry(key_name(key)).or_default() |= types;
        }
        let column = |(name, types): (String, u8)| {
            let names: Vec<_> =
                (0..TYPES.len()).filter(|n| types >> n & 1 == 1).map(|n| TYPES[n].0).collect();
            Column { name, kind: if names.is_empty() { "null".into() } else { names.join(" or ") } }
        };
        (!(by_name.is_empty() || self.has_too_many()))
            .then(|| by_name.into_iter().map(column).collect())
    }
}
