//! What the cache's logs hold.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shardflow_sha256::Digest;

use super::Key;
use crate::codecs::CODECS;
use crate::content::{OTHER_MEDIA_TYPE, Summary};
use crate::formats::{Column, FORMATS};
use crate::hashing::SavedHashers;
use crate::problem::Problem;
use crate::scanner::Report;

#[derive(Serialize, Deserialize)]
pub enum Block {
    /// The first in each log.
    Scope(Vec<u8>),
    Finished(Batch),
    Unfinished(Vec<Bookmark>),
}

/// All that is needed to carry on from the middle of a file.
#[derive(Clone, Serialize, Deserialize)]
pub struct Bookmark {
    pub key: Key,
    pub offset: u64,
    pub hashers: SavedHashers,
    pub content: Vec<u8>,
}

/// Reports, with what they share stored once.
#[derive(Default, Serialize, Deserialize)]
pub struct Batch {
    kinds: Vec<Kind>,
    entries: Vec<Entry>,
    #[serde(skip)]
    known_kinds: foldhash::HashMap<Summary, usize>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    key: Key,
    size: u64,
    digests: [Option<[u8; 32]>; 2],
    rows: Option<u64>,
    kind: usize,
}

/// A `Summary` without its rows.
#[derive(Serialize, Deserialize)]
struct Kind {
    media_type: String,
    compression: Option<String>,
    columns: Option<Vec<Column>>,
    problem: Option<Problem>,
    note: Option<String>,
}

impl Batch {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn push(&mut self, key: Key, report: &Report) {
        let shared = Summary { rows: None, ..report.summary.clone() };
        let kind = *self.known_kinds.entry(shared).or_insert_with_key(|summary| {
            self.kinds.push(Kind::of(summary));
            self.kinds.len() - 1
        });
        let digests = [report.sha256, report.blake3].map(|digest| Some(digest?.0));
        self.entries.push(Entry {
            key,
            size: report.size,
            digests,
            rows: report.summary.rows,
            kind,
        });
    }

    pub fn reports(self) -> impl Iterator<Item = (Key, Report)> {
        let summaries: Vec<_> = self.kinds.into_iter().map(Kind::summary).collect();
        self.entries.into_iter().filter_map(move |Entry { key, size, digests, rows, kind }| {
            let summary = Summary { rows, ..summaries.get(kind)?.clone()? };
            let [sha256, blake3] = digests.map(|digest| digest.map(Digest));
            Some((key, Report { size, sha256, blake3, summary }))
        })
    }
}

impl Kind {
    fn of(summary: &Summary) -> Kind {
        Kind {
            media_type: summary.media_type.into(),
            compression: summary.compression.map(Into::into),
            columns: summary.columns.as_deref().map(Into::into),
            problem: summary.problem.clone(),
            note: summary.note.clone(),
        }
    }

    /// None if it names a format or codec that this build lacks.
    fn summary(self) -> Option<Summary> {
        let mut media_types = FORMATS.iter().map(|f| f.media_type).chain([OTHER_MEDIA_TYPE]);
        let compression = match self.compression {
            Some(name) => Some(CODECS.iter().find(|codec| codec.name == name)?.name),
            None => None,
        };
        Some(Summary {
            media_type: media_types.find(|known| *known == self.media_type)?,
            compression,
            rows: None,
            columns: self.columns.map(Arc::from),
            problem: self.problem,
            note: self.note,
        })
    }
}
