//! Computes the CRC-32C of each page of a file.

use crc_fast::{CrcAlgorithm, Digest, crc32_iscsi};

/// A reader checks whole pages, so a small file has small ones.
const PAGES_PER_FILE: u64 = 2048;
const MIN_PAGE_BYTES: u64 = 4 << 10;
const MAX_PAGE_BYTES: u64 = 64 << 10;

/// Takes a file's bytes in pieces.
pub struct Pages {
    pub page_bytes: usize,
    checksums: Vec<u8>,
    /// The checksum of the unfinished page, and its length.
    partial: Option<(Box<Digest>, usize)>,
}

impl Pages {
    pub fn for_size(size: u64) -> Pages {
        let page = (size / PAGES_PER_FILE).clamp(MIN_PAGE_BYTES, MAX_PAGE_BYTES);
        Pages {
            page_bytes: page.next_power_of_two() as usize,
            checksums: Vec::new(),
            partial: None,
        }
    }

    pub fn update(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let held = self.partial.as_ref().map_or(0, |(_, length)| *length);
            let part;
            (part, bytes) = bytes.split_at(bytes.len().min(self.page_bytes - held));
            if part.len() == self.page_bytes {
                self.checksums.extend(crc32_iscsi(part).to_le_bytes());
                continue;
            }
            let new = || (Box::new(Digest::new(CrcAlgorithm::Crc32Iscsi)), 0);
            let (digest, length) = self.partial.get_or_insert_with(new);
            digest.update(part);
            *length += part.len();
            if *length == self.page_bytes {
                self.end_page();
            }
        }
    }

    fn end_page(&mut self) {
        if let Some((digest, _)) = self.partial.take() {
            self.checksums.extend((digest.finalize() as u32).to_le_bytes());
        }
    }

    /// Returns four bytes for each page.
    pub fn finish(mut self) -> Vec<u8> {
        self.end_page();
        self.checksums
    }
}

/// Returns four bytes for each page of `bytes`. The last page may be short.
pub fn page_checksums(bytes: &[u8], page_bytes: usize) -> Vec<u8> {
    bytes.chunks(page_bytes).flat_map(|page| crc32_iscsi(page).to_le_bytes()).collect()
}
