//! Adds up a table's records, all together or by folder.

use foldhash::HashMap;

use crate::table::Table;

/// The `role` of a file that describes the data, as JSON.
const COMPANION: &str = "\"companion\"";

/// The sums of a table's columns, and how many rows lack each. Rows and tokens are those of the
/// shards, which are the records that are not companions.
#[derive(Default)]
#[allow(missing_docs)]
pub struct Totals {
    pub shards: usize,
    pub size_bytes: i128,
    pub known_rows: i128,
    pub known_tokens: i128,
    pub with_tokens: usize,
    pub without_size: usize,
    pub without_rows: usize,
    pub without_sha256: usize,
    pub without_blake3: usize,
}

impl Table {
    /// Returns a test for whether a row is a companion.
    pub(crate) fn companion_test(&self) -> impl Fn(usize) -> bool {
        let roles = self.fields.get("role");
        move |row| roles.is_some_and(|roles| roles.get(row) == COMPANION)
    }

    /// The rows that describe the data, and hold none.
    pub fn companion_rows(&self) -> Vec<usize> {
        self.select(self.companion_test())
    }

    /// Adds up the columns.
    pub fn totals(&self) -> Totals {
        let (mut totals, add) = (Totals::default(), self.adder());
        (0..self.len()).for_each(|row| add(&mut totals, row));
        totals
    }

    /// Adds up the shards that lie directly in each folder. A folder has its last slash, and they
    /// are in order.
    pub fn folder_totals(&self) -> Vec<(&[u8], Totals)> {
        let (add, is_companion) = (self.adder(), self.companion_test());
        let (mut folders, mut indices) = (Vec::<(&[u8], Totals)>::new(), HashMap::default());
        let mut current = 0;
        for row in (0..self.len()).filter(|row| !is_companion(*row)) {
            let path = self.path(row);
            let folder = &path[..memchr::memrchr(b'/', path).map_or(0, |slash| slash + 1)];
            // Records are sorted by path, so the folder is usually that of the one before.
            if folders.get(current).is_none_or(|(last, _)| *last != folder) {
                current = *indices.entry(folder).or_insert_with(|| {
                    folders.push((folder, Totals::default()));
                    folders.len() - 1
                });
            }
            add(&mut folders[current].1, row);
        }
        folders.sort_unstable_by_key(|(folder, _)| *folder);
        folders
    }

    /// Returns a function that adds one row to some totals.
    fn adder(&self) -> impl Fn(&mut Totals, usize) {
        let (is_companion, token_counts) = (self.companion_test(), self.fields.get("token_count"));
        move |totals, row| {
            totals.size_bytes += i128::from(self.sizes[row].unwrap_or(0));
            totals.without_size += usize::from(self.sizes[row].is_none());
            totals.without_sha256 += usize::from(self.sha256.get(row).is_none());
            totals.without_blake3 += usize::from(self.blake3.get(row).is_none());
            if !is_companion(row) {
                let tokens = token_counts.and_then(|counts| counts.get(row).parse::<i64>().ok());
                totals.shards += 1;
                totals.known_rows += i128::from(self.rows[row].unwrap_or(0));
                totals.without_rows += usize::from(self.rows[row].is_none());
                totals.known_tokens += i128::from(tokens.unwrap_or(0));
                totals.with_tokens += usize::from(tokens.is_some());
            }
        }
    }
}
