//! Pairs the rows of two tables by path.

use std::cmp::Ordering;

use crate::columns::{Field, Numbers, Texts};
use crate::table::{Key, Table};

/// The differences between two tables, as row indices. Each list is in order of path.
#[derive(Default)]
#[allow(missing_docs)]
pub struct Comparison {
    pub only_left: Vec<usize>,
    pub only_right: Vec<usize>,
    pub differing: Vec<(usize, usize)>,
}

impl Table {
    /// Calls `pair` with each path's row in either table. Rows with the same path are paired in
    /// order.
    fn join(&self, other: &Table, mut pair: impl FnMut(Option<usize>, Option<usize>)) {
        let mut left = self.order().into_iter().peekable();
        let mut right = other.order().into_iter().peekable();
        loop {
            let first = match (left.peek(), right.peek()) {
                (Some(a), Some(b)) => self.path(*a).cmp(other.path(*b)),
                (Some(_), None) => Ordering::Less,
                (None, Some(_)) => Ordering::Greater,
                (None, None) => return,
            };
            pair(left.next_if(|_| first.is_le()), right.next_if(|_| first.is_ge()));
        }
    }

    /// Compares two tables on these keys. A pair of rows differs if this table has a value for a
    /// key and the other table's value is different or absent.
    pub fn compare(&self, other: &Table, keys: &[Key]) -> Comparison {
        let differs = |key: &Key, a: usize, b: usize| {
            let numbers =
                |left: &Numbers, right: &Numbers| left[a].is_some() && left[a] != right[b];
            let digests = |left: &Texts, right: &Texts| match (left.get(a), right.get(b)) {
                (Some(left), Some(right)) => left != right && !left.eq_ignore_ascii_case(right),
                (left, _) => left.is_some(),
            };
            match key {
                Key::Size => numbers(&self.sizes, &other.sizes),
                Key::Rows => numbers(&self.rows, &other.rows),
                Key::Sha256 => digests(&self.sha256, &other.sha256),
                Key::Blake3 => digests(&self.blake3, &other.blake3),
                Key::Path | Key::ShardId | Key::Field(_) => unreachable!("not a compared key"),
            }
        };
        let mut found = Comparison::default();
        self.join(other, |left, right| match (left, right) {
            (Some(a), Some(b)) if keys.iter().any(|key| differs(key, a, b)) => {
                found.differing.push((a, b));
            }
            (Some(_), Some(_)) => {}
            _ => {
                found.only_left.extend(left);
                found.only_right.extend(right);
            }
        });
        found
    }

    /// Rearranges a field of `other` to match this table's rows by path. A path that `other` lacks
    /// gets no value.
    pub fn align_field(&self, other: &Table, field: &Field) -> Field {
        let mut values = Vec::clone(&field.values);
        let mut codes = vec![values.len() as u32; self.len()];
        values.push(String::new());
        self.join(other, |left, right| {
            if let (Some(a), Some(b)) = (left, right) {
                codes[a] = field.codes[b];
            }
        });
        Field { values: values.into(), codes: codes.into() }
    }
}
