//! The table of records, and the operations that derive one table from others.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::columns::{Field, FieldBuilder, Numbers, Texts};

/// A key of a record in a manifest: one of the table's typed columns, or a `Field`.
#[derive(Clone, Copy, PartialEq)]
#[allow(missing_docs)]
pub enum Key<'a> {
    Path,
    Size,
    Rows,
    Sha256,
    Blake3,
    /// It is derived from the digest, so it is written but never read.
    ShardId,
    Field(&'a str),
}

impl<'a> Key<'a> {
    /// The names of all keys other than fields.
    pub(crate) const BUILT_IN: [&'static str; 6] =
        ["path", "size_bytes", "row_count", "sha256", "blake3", "shard_id"];

    /// The key of that name in a manifest.
    #[inline]
    pub fn named(name: &'a str) -> Key<'a> {
        match name {
            "path" => Key::Path,
            "size_bytes" => Key::Size,
            "row_count" => Key::Rows,
            "sha256" => Key::Sha256,
            "blake3" => Key::Blake3,
            "shard_id" => Key::ShardId,
            other => Key::Field(other),
        }
    }
}

/// The records of a manifest, stored as columns. A clone shares the columns.
#[derive(Clone, Default)]
#[allow(missing_docs)]
pub struct Table {
    pub paths: Arc<Texts>,
    pub sizes: Arc<Numbers>,
    pub rows: Arc<Numbers>,
    pub sha256: Arc<Texts>,
    pub blake3: Arc<Texts>,
    pub fields: BTreeMap<String, Field>,
}

/// A table's columns while they are being filled. `sizes` and `rows` need an entry for each row.
#[derive(Default)]
#[allow(missing_docs)]
pub struct TableBuilder {
    pub paths: Texts,
    pub sizes: Numbers,
    pub rows: Numbers,
    pub sha256: Texts,
    pub blake3: Texts,
    pub fields: Vec<(String, FieldBuilder)>,
}

impl TableBuilder {
    /// The field of that name, which is added if it is new.
    #[inline]
    pub fn field(&mut self, name: &str) -> &mut FieldBuilder {
        let position =
            self.fields.iter().position(|(known, _)| known == name).unwrap_or_else(|| {
                self.fields.push((name.into(), FieldBuilder::default()));
                self.fields.len() - 1
            });
        &mut self.fields[position].1
    }

    /// Builds the table, with the digests in lower case.
    pub fn finish(mut self) -> Table {
        self.sha256.make_lowercase();
        self.blake3.make_lowercase();
        let rows = self.sizes.len();
        Table {
            paths: self.paths.into(),
            sizes: self.sizes.into(),
            rows: self.rows.into(),
            sha256: self.sha256.into(),
            blake3: self.blake3.into(),
            fields: self
                .fields
                .into_iter()
                .map(|(name, field)| (name, field.finish(rows)))
                .collect(),
        }
    }
}

impl Table {
    /// Makes a table whose records have only a path.
    pub fn of_paths<T: AsRef<[u8]>>(paths: impl ExactSizeIterator<Item = T>) -> Table {
        let unknown = Arc::new(vec![None; paths.len()]);
        let paths = Arc::new(paths.map(Some).collect());
        Table { paths, sizes: unknown.clone(), rows: unknown, ..Table::default() }
    }

    /// The number of records.
    #[allow(clippy::len_without_is_empty)]
    pub fn len(&self) -> usize {
        self.sizes.len()
    }

    /// One record's path.
    #[inline]
    pub fn path(&self, row: usize) -> &[u8] {
        self.paths.get(row).unwrap_or_default()
    }

    /// The digest that identifies a record's content: its SHA-256, or else its BLAKE3.
    #[inline]
    pub fn digest(&self, row: usize) -> Option<&[u8]> {
        self.sha256.get(row).or_else(|| self.blake3.get(row))
    }

    /// The first sixteen characters of the record's digest.
    #[inline]
    pub fn shard_id(&self, row: usize) -> &[u8] {
        let digest = self.digest(row).unwrap_or_default();
        let mut characters = (0..digest.len()).filter(|at| digest[*at] & 0xc0 != 0x80);
        match digest.get(..17) {
            Some(start) if start.is_ascii() => &start[..16],
            _ => &digest[..characters.nth(16).unwrap_or(digest.len())],
        }
    }

    /// Makes a table of these rows, in this order.
    pub fn take(&self, rows: &[usize]) -> Table {
        fn pick<T, C: FromIterator<T>>(rows: &[usize], get: impl Fn(usize) -> T) -> Arc<C> {
            Arc::new(rows.iter().copied().map(get).collect())
        }
        let field = |(name, field): (&String, &Field)| {
            let codes = pick(rows, |row| field.codes[row]);
            (name.clone(), Field { values: field.values.clone(), codes })
        };
        Table {
            paths: pick(rows, |row| self.paths.get(row)),
            sizes: pick(rows, |row| self.sizes[row]),
            rows: pick(rows, |row| self.rows[row]),
            sha256: pick(rows, |row| self.sha256.get(row)),
            blake3: pick(rows, |row| self.blake3.get(row)),
            fields: self.fields.iter().map(field).collect(),
        }
    }

    /// Joins the rows of several tables, in order.
    pub fn concat(tables: &[Table]) -> Table {
        fn join<'a, T, C: FromIterator<T>>(
            tables: &'a [Table],
            get: impl Fn(&'a Table, usize) -> T + Copy,
        ) -> C {
            tables
                .iter()
                .flat_map(|table| (0..table.len()).map(move |row| get(table, row)))
                .collect()
        }
        let mut filled = tables.iter().filter(|table| table.len() > 0);
        if let (Some(only), None) = (filled.next(), filled.next()) {
            return only.clone();
        }
        let names: BTreeSet<&String> =
            tables.iter().flat_map(|table| table.fields.keys()).collect();
        let field = |name: &String| {
            join(tables, |table, row| table.fields.get(name).map_or("", |field| field.get(row)))
        };
        Table {
            paths: Arc::new(join(tables, |table, row| table.paths.get(row))),
            sizes: Arc::new(join(tables, |table, row| table.sizes[row])),
            rows: Arc::new(join(tables, |table, row| table.rows[row])),
            sha256: Arc::new(join(tables, |table, row| table.sha256.get(row))),
            blake3: Arc::new(join(tables, |table, row| table.blake3.get(row))),
            fields: names.into_iter().map(|name| (name.clone(), field(name))).collect(),
        }
    }

    /// Whether each path comes after the one before it, so that none is repeated.
    pub(crate) fn is_ascending(&self) -> bool {
        (1..self.len()).all(|row| self.path(row - 1) < self.path(row))
    }

    /// The row indices, sorted stably by path.
    pub(crate) fn order(&self) -> Vec<usize> {
        if self.is_ascending() {
            return (0..self.len()).collect();
        }
        // Sorting on the 16 bytes after the common prefix avoids most comparisons of whole paths.
        let shared = self.common_prefix().len();
        let key = |row: usize| {
            let (rest, mut front) = (&self.path(row)[shared..], [0; 16]);
            front[..rest.len().min(16)].copy_from_slice(&rest[..rest.len().min(16)]);
            (u128::from_be_bytes(front), row)
        };
        let mut keys: Vec<_> = (0..self.len()).map(key).collect();
        keys.sort_unstable_by(|a, b| {
            a.0.cmp(&b.0).then_with(|| (self.path(a.1), a.1).cmp(&(self.path(b.1), b.1)))
        });
        keys.into_iter().map(|(_, row)| row).collect()
    }

    /// Sorts by path, and keeps only the first row of each path.
    pub fn sorted_unique(&self) -> Table {
        let mut order = self.order();
        order.dedup_by(|a, b| self.path(*a) == self.path(*b));
        self.take(&order)
    }

    fn common_prefix(&self) -> &[u8] {
        let mut shared = self.path(0);
        for path in (1..self.len()).map(|row| self.path(row)) {
            if !path.starts_with(shared) {
                shared = &shared[..shared.iter().zip(path).take_while(|(a, b)| a == b).count()];
            }
        }
        shared
    }

    /// The deepest folder that holds every path, with its last slash.
    pub fn common_folder(&self) -> &[u8] {
        let shared = self.common_prefix();
        &shared[..memchr::memrchr(b'/', shared).map_or(0, |slash| slash + 1)]
    }

    /// Removes the prefix `old` from each path that has it, and then puts `new` before each
    /// relative path.
    pub fn rebased(&self, old: &[u8], new: &[u8]) -> Table {
        let mut paths = Texts::default();
        for row in 0..self.len() {
            let rest = self.path(row).strip_prefix(old).unwrap_or(self.path(row));
            paths.set_joined(row, if rest.starts_with(b"/") { b"" } else { new }, rest);
        }
        Table { paths: paths.into(), ..self.clone() }
    }
}
