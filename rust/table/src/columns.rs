//! The three kinds of column in a table: numbers, texts, and dictionary-encoded JSON values.

use std::sync::Arc;

use foldhash::HashMap;

/// A column of integers, any of which may be absent.
pub type Numbers = Vec<Option<i64>>;

/// A column of strings in one buffer. They are UTF-8, except that they may hold lone surrogates, as
/// Python's strings can.
#[derive(Clone, Default)]
pub struct Texts {
    bytes: Vec<u8>,
    /// The end offset of each row's text, with the `ABSENT` bit set if it has none. Absent rows at
    /// the end have no entry.
    ends: Vec<usize>,
}

const ABSENT: usize = 1 << (usize::BITS - 1);

impl Texts {
    /// Sets a row, which must come after every row that has been set.
    pub fn set(&mut self, row: usize, text: &[u8]) {
        self.set_joined(row, b"", text);
    }

    /// Like `set`, for a text that is given in two parts.
    pub fn set_joined(&mut self, row: usize, front: &[u8], back: &[u8]) {
        self.ends.resize(row, self.bytes.len() | ABSENT);
        self.bytes.extend_from_slice(front);
        self.bytes.extend_from_slice(back);
        self.ends.push(self.bytes.len());
    }

    /// None if the row has no text.
    #[inline]
    pub fn get(&self, row: usize) -> Option<&[u8]> {
        let end = *self.ends.get(row).filter(|end| *end & ABSENT == 0)?;
        let start = row.checked_sub(1).map_or(0, |before| self.ends[before] & !ABSENT);
        Some(&self.bytes[start..end])
    }

    pub(crate) fn make_lowercase(&mut self) {
        self.bytes.make_ascii_lowercase();
    }

    pub(crate) fn all_bytes(&self) -> &[u8] {
        &self.bytes
    }
}

impl<T: AsRef<[u8]>> FromIterator<Option<T>> for Texts {
    fn from_iter<I: IntoIterator<Item = Option<T>>>(items: I) -> Texts {
        let mut texts = Texts::default();
        for (row, item) in items.into_iter().enumerate() {
            if let Some(text) = item {
                texts.set(row, text.as_ref());
            }
        }
        texts
    }
}

/// A column of JSON values for one record key. It is dictionary-encoded, so that rows with the same
/// value share it.
#[derive(Clone)]
pub struct Field {
    /// The values, as `json::canonical` formats them. The empty string means no value.
    pub values: Arc<Vec<String>>,
    /// Each row's index into `values`.
    pub codes: Arc<Vec<u32>>,
}

impl Field {
    /// A field that no row has.
    pub fn absent(rows: usize) -> Field {
        FieldBuilder::default().finish(rows)
    }

    /// Makes a field of these numbers. Only consecutive equal numbers share a value.
    pub fn of_numbers(numbers: &[u64]) -> Field {
        let (mut values, mut codes) = (Vec::new(), Vec::with_capacity(numbers.len()));
        for run in numbers.chunk_by(|a, b| a == b) {
            codes.extend(std::iter::repeat_n(values.len() as u32, run.len()));
            values.push(itoa::Buffer::new().format(run[0]).to_owned());
        }
        Field { values: values.into(), codes: codes.into() }
    }

    /// The row's JSON text, which is empty if it has none.
    #[inline]
    pub fn get(&self, row: usize) -> &str {
        &self.values[self.codes[row] as usize]
    }

    /// Returns each distinct value in order of appearance, with its number of rows and its first
    /// row.
    pub fn groups(&self) -> Vec<(&str, usize, usize)> {
        let mut found = vec![(0, 0); self.values.len()];
        for (row, code) in self.codes.iter().enumerate().rev() {
            found[*code as usize] = (found[*code as usize].0 + 1, row);
        }
        let mut groups: HashMap<&str, (usize, usize)> = HashMap::default();
        for (value, (count, first)) in self.values.iter().zip(found).filter(|(_, (n, _))| *n > 0) {
            let group = groups.entry(value).or_insert((0, first));
            *group = (group.0 + count, group.1.min(first));
        }
        let mut groups: Vec<_> =
            groups.into_iter().map(|(value, (n, at))| (value, n, at)).collect();
        groups.sort_unstable_by_key(|(_, _, first)| *first);
        groups
    }
}

/// Makes a `Field` a row at a time.
pub struct FieldBuilder {
    values: Vec<String>,
    codes: Vec<u32>,
    /// The code for each source text seen so far.
    known: HashMap<Box<[u8]>, u32>,
    /// The most recent source text and its code, which saves a hash for runs of equal values.
    last: Option<(Vec<u8>, u32)>,
}

impl Default for FieldBuilder {
    fn default() -> Self {
        let values = vec![String::new()];
        FieldBuilder { values, codes: Vec::new(), known: HashMap::default(), last: None }
    }
}

impl FieldBuilder {
    /// Sets the last row so far, or a later one. `value` converts `source` to canonical JSON, and
    /// is called only once for each distinct `source`.
    pub fn try_set<E>(
        &mut self,
        row: usize,
        source: &[u8],
        value: impl FnOnce() -> Result<String, E>,
    ) -> Result<(), E> {
        let code = match &mut self.last {
            Some((text, code)) if text == source => *code,
            last => {
                let code = match self.known.get(source) {
                    Some(code) => *code,
                    None => {
                        self.values.push(value()?);
                        *self.known.entry(source.into()).or_insert(self.values.len() as u32 - 1)
                    }
                };
                let (text, last_code) = last.get_or_insert_default();
                source.clone_into(text);
                *last_code = code;
                code
            }
        };
        self.codes.resize(row, 0);
        self.codes.push(code);
        Ok(())
    }

    /// Like `try_set`, for a conversion that cannot fail.
    pub fn set(&mut self, row: usize, source: &[u8], value: impl FnOnce() -> String) {
        let Ok(()) = self.try_set(row, source, || Ok::<_, std::convert::Infallible>(value()));
    }

    /// Returns a field with this many rows. Rows that were not set have no value.
    pub fn finish(mut self, rows: usize) -> Field {
        self.codes.resize(rows, 0);
        Field { values: self.values.into(), codes: self.codes.into() }
    }
}

impl<T: AsRef<str>> FromIterator<T> for Field {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Field {
        let (mut field, mut rows) = (FieldBuilder::default(), 0);
        for value in values {
            field.set(rows, value.as_ref().as_bytes(), || value.as_ref().into());
            rows += 1;
        }
        field.finish(rows)
    }
}
