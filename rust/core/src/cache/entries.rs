//! The cache's keys, and the blocks that its logs are made of.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shardflow_sha256::Digest;

use crate::content::Summary;
use crate::formats::Column;
use crate::hashing::SavedHashers;
use crate::problem::Problem;
use crate::scanner::Report;

/// Identifies one version of one file, as read by one build with one set of options.
pub type Key = [u8; 16];

/// The first 128 bits of BLAKE3, which serve as keys and as the checksums of blocks.
pub fn short_hash(bytes: &[u8]) -> Key {
    *blake3::hash(bytes).as_bytes().first_chunk().expect("a digest of 32 bytes")
}

/// One checksummed unit of a log.
#[derive(Serialize, Deserialize)]
pub enum Block {
    /// The folder that holds the scanned files. It is the first block of every log.
    Scope(Vec<u8>),
    /// The results of files that were read to the end.
    Finished(ReportBatch),
    /// The positions reached in files that were still being read.
    Unfinished(Vec<ResumePoint>),
}

/// The saved state that lets a later scan continue from the middle of a file.
#[derive(Clone, Serialize, Deserialize)]
pub struct ResumePoint {
    pub key: Key,
    pub offset: u64,
    pub hashers: SavedHashers,
    /// The saved state of the file's `Analyser`.
    pub analyser: Vec<u8>,
}

/// The reports of many files. The parts that files usually share are stored only once.
#[derive(Default, Serialize, Deserialize)]
pub struct ReportBatch {
    shared: Vec<SharedSummary>,
    entries: Vec<Entry>,
    #[serde(skip)]
    shared_indices: foldhash::HashMap<Summary, usize>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    key: Key,
    size: u64,
    /// SHA-256, then BLAKE3.
    digests: [Option<[u8; 32]>; 2],
    rows: Option<u64>,
    tokens: Option<u64>,
    /// An index into the batch's `shared` summaries.
    shared_index: usize,
}

/// A `Summary` without its counts, which most shards of a dataset have in common.
#[derive(Serialize, Deserialize)]
struct SharedSummary {
    media_type: String,
    compression: Option<String>,
    columns: Option<Vec<Column>>,
    problem: Option<Problem>,
    note: Option<String>,
}

impl ReportBatch {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn push(&mut self, key: Key, report: &Report) {
        let summary = Summary { rows: None, tokens: None, ..report.summary.clone() };
        let shared_index = *self.shared_indices.entry(summary).or_insert_with_key(|summary| {
            self.shared.push(SharedSummary::of(summary));
            self.shared.len() - 1
        });
        let digests = [report.sha256, report.blake3].map(|digest| Some(digest?.0));
        self.entries.push(Entry {
            key,
            size: report.size,
            digests,
            rows: report.summary.rows,
            tokens: report.summary.tokens,
            shared_index,
        });
    }

    pub fn reports(self) -> impl Iterator<Item = (Key, Report)> {
        let summaries: Vec<_> = self.shared.into_iter().map(SharedSummary::summary).collect();
        self.entries.into_iter().filter_map(
            move |Entry { key, size, digests, rows, tokens, shared_index }| {
                let summary = Summary { rows, tokens, ..summaries.get(shared_index)?.clone()? };
                let [sha256, blake3] = digests.map(|digest| digest.map(Digest));
                Some((key, Report { size, sha256, blake3, summary, version: None }))
            },
        )
    }
}

impl SharedSummary {
    fn of(summary: &Summary) -> SharedSummary {
        SharedSummary {
            media_type: summary.media_type.into(),
            compression: summary.compression.map(Into::into),
            columns: summary.columns.as_deref().map(Into::into),
            problem: summary.problem.clone(),
            note: summary.note.clone(),
        }
    }

    /// Returns None if the summary names a format or codec that this build does not have.
    fn summary(self) -> Option<Summary> {
        let blank = Summary::named(&self.media_type, self.compression.as_deref())?;
        let columns = self.columns.map(Arc::from);
        Some(Summary { columns, problem: self.problem, note: self.note, ..blank })
    }
}
