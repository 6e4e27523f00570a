//! Queries over a whole table: validity checks, duplicates and digests.

use std::hash::BuildHasher;

use sha2::{Digest, Sha256};

use crate::table::Table;

fn is_hex(bytes: &[u8]) -> bool {
    // A fold, unlike `all`, is vectorised.
    let digit = |byte: &u8| (byte.wrapping_sub(b'0') < 10) | ((byte | 0x20).wrapping_sub(b'a') < 6);
    bytes.iter().fold(true, |all, byte| all & digit(byte))
}

impl Table {
    /// The rows that pass a test.
    pub fn select(&self, test: impl Fn(usize) -> bool) -> Vec<usize> {
        (0..self.len()).filter(|row| test(*row)).collect()
    }

    /// The rows whose text, as `get` gives it, is one of those wanted.
    pub fn find_rows<'a>(&self, wanted: &[&[u8]], get: impl Fn(usize) -> &'a [u8]) -> Vec<usize> {
        let wanted: foldhash::HashSet<&[u8]> = wanted.iter().copied().collect();
        if wanted.is_empty() { Vec::new() } else { self.select(|row| wanted.contains(get(row))) }
    }

    /// The rows whose shard has a size or a row count of zero.
    pub fn empty_rows(&self) -> Vec<usize> {
        let is_companion = self.companion_test();
        self.select(|row| {
            (self.sizes[row] == Some(0) || self.rows[row] == Some(0)) && !is_companion(row)
        })
    }

    /// False if no path has this text in it. It may also be true of a text that spans two paths.
    pub fn may_contain(&self, text: &[u8]) -> bool {
        memchr::memmem::find(self.paths.all_bytes(), text).is_some()
    }

    /// Whether each byte value occurs in some path.
    pub fn path_alphabet(&self) -> [bool; 256] {
        let mut occurs = [false; 256];
        self.paths.all_bytes().iter().for_each(|byte| occurs[usize::from(*byte)] = true);
        occurs
    }

    /// The rows whose path has this text in it.
    pub fn rows_containing(&self, text: &[u8]) -> Vec<usize> {
        let finder = memchr::memmem::Finder::new(text);
        if self.may_contain(text) {
            self.select(|row| finder.find(self.path(row)).is_some())
        } else {
            Vec::new()
        }
    }

    /// The rows with an empty or repeated path, a negative number, or a malformed or no digest.
    pub fn invalid_rows(&self) -> Vec<usize> {
        let mut repeated = vec![false; self.len()];
        let order = if self.is_ascending() { Vec::new() } else { self.order() };
        for pair in order.windows(2) {
            if self.path(pair[0]) == self.path(pair[1]) {
                (repeated[pair[0]], repeated[pair[1]]) = (true, true);
            }
        }
        let all_hex = is_hex(self.sha256.all_bytes()) && is_hex(self.blake3.all_bytes());
        let malformed = |digest: &[u8]| digest.len() != 64 || !(all_hex || is_hex(digest));
        self.select(|row| {
            repeated[row]
                || self.path(row).is_empty()
                || self.sizes[row].unwrap_or(0).min(self.rows[row].unwrap_or(0)) < 0
                || self.digest(row).is_none_or(malformed)
                || self.blake3.get(row).is_some_and(malformed)
        })
    }

    /// The rows whose path could escape a folder or is not a valid name: it is absolute, or
    /// contains `..`, NUL or a surrogate.
    pub fn unusual_paths(&self) -> Vec<usize> {
        let dots = memchr::memmem::Finder::new(b"..");
        let odd = |bytes: &[u8]| {
            dots.find(bytes).is_some() || bytes.contains(&0) || str::from_utf8(bytes).is_err()
        };
        let any_odd = odd(self.paths.all_bytes());
        self.select(|row| self.path(row).starts_with(b"/") || any_odd && odd(self.path(row)))
    }

    /// Groups the rows that have the same digest and size. Empty files, companions and unique
    /// files are left out.
    pub fn duplicate_rows(&self) -> Vec<Vec<usize>> {
        let content = |row: usize| (self.digest(row), self.sizes[row]);
        let hasher = foldhash::fast::RandomState::default();
        let hashes: Vec<u64> = (0..self.len()).map(|row| hasher.hash_one(content(row))).collect();

        // Most rows are alone in their slot of a bitmap, so only the others need to be sorted.
        let bits = (16 * self.len()).next_power_of_two().max(64);
        let slot = |hash: u64| ((hash as usize & (bits - 1)) / 64, 1u64 << (hash % 64));
        let mut seen = vec![[0u64; 2]; bits / 64];
        for (word, bit) in hashes.iter().copied().map(slot) {
            let [once, twice] = &mut seen[word];
            (*twice, *once) = (*twice | *once & bit, *once | bit);
        }
        let is_companion = self.companion_test();
        let mut rows = self.select(|row| {
            let (word, bit) = slot(hashes[row]);
            seen[word][1] & bit != 0 && self.sizes[row] != Some(0) && !is_companion(row)
        });
        rows.sort_by(|a, b| {
            hashes[*a].cmp(&hashes[*b]).then_with(|| content(*a).cmp(&content(*b)))
        });
        let groups = rows.chunk_by(|a, b| hashes[*a] == hashes[*b] && content(*a) == content(*b));
        let mut groups: Vec<_> = groups.filter(|rows| rows.len() > 1).map(Vec::from).collect();
        groups.sort_unstable();
        groups
    }

    /// One SHA-256 over the paths below their common folder, the sizes and the digests.
    pub fn fingerprint(&self) -> [u8; 32] {
        let start = self.common_folder().len();
        let line = |row: usize, text: &mut Vec<u8>| {
            text.extend_from_slice(&self.path(row)[start..]);
            text.push(0);
            text.extend(itoa::Buffer::new().format(self.sizes[row].unwrap_or(0)).as_bytes());
            text.extend(if self.sha256.get(row).is_some() { &b"\0"[..] } else { b"\0blake3:" });
            let digest_start = text.len();
            text.extend_from_slice(self.digest(row).unwrap_or_default());
            text[digest_start..].make_ascii_lowercase();
            text.push(b'\n');
        };
        let mut hasher = Sha256::new_with_prefix(b"shardflow.fingerprint.v1\n");
        let mut text = Vec::new();
        if self.is_ascending() && !self.paths.all_bytes().contains(&0) {
            for row in 0..self.len() {
                line(row, &mut text);
                if text.len() >= 16 << 10 {
                    hasher.update(&text);
                    text.clear();
                }
            }
        } else {
            let mut lines = vec![Vec::new(); self.len()];
            lines.iter_mut().enumerate().for_each(|(row, text)| line(row, text));
            lines.sort_unstable();
            text = lines.concat();
        }
        hasher.chain_update(text).finalize().into()
    }

    /// One SHA-256 over the paths alone, in their order.
    pub fn listing_digest(&self) -> [u8; 32] {
        let add = |hasher: Sha256, row| hasher.chain_update(self.path(row)).chain_update([0]);
        (0..self.len()).fold(Sha256::new(), add).finalize().into()
    }
}
