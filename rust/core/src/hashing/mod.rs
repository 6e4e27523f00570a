//! Computes the digests of one file or stream.

mod tree;

use serde::{Deserialize, Serialize};
use shardflow_sha256::{Digest, Engine, Stream};

use tree::Subtrees;
pub use tree::Tree;

/// Which digests to compute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hashes {
    /// SHA-256 alone.
    Sha256,
    /// BLAKE3 alone.
    Blake3,
    /// Both, from the same read.
    Both,
}

impl Hashes {
    pub(crate) fn sha256(self) -> bool {
        self != Hashes::Blake3
    }

    pub(crate) fn blake3(self) -> bool {
        self != Hashes::Sha256
    }
}

/// The hash states of one file. The caller feeds SHA-256 itself, so that it can hash several files
/// in one call to the engine.
pub(crate) struct Hashers {
    pub sha256: Option<Stream>,
    pub blake3: Option<Box<Tree>>,
}

/// Hash states that were saved at a multiple of `Tree::SUBTREE` bytes.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SavedHashers {
    sha256: Option<[u32; 8]>,
    blake3: Option<Subtrees>,
}

impl Hashers {
    pub fn new(hashes: Hashes) -> Hashers {
        Hashers {
            sha256: hashes.sha256().then(Stream::default),
            blake3: hashes.blake3().then(Box::default),
        }
    }

    /// Returns the SHA-256 and the BLAKE3 digest, in that order.
    pub fn finish(self, engine: &Engine) -> (Option<Digest>, Option<Digest>) {
        (self.sha256.map(|stream| engine.finish(&stream)), self.blake3.map(|tree| tree.finish()))
    }

    pub fn save(&self) -> SavedHashers {
        SavedHashers {
            sha256: self.sha256.as_ref().map(Stream::midstate),
            blake3: self.blake3.as_ref().map(|tree| tree.save()),
        }
    }

    /// Returns None if a requested digest was not being computed when the state was saved.
    pub fn restore(saved: SavedHashers, offset: u64, hashes: Hashes) -> Option<Hashers> {
        let stream = |state| Stream::resume(state, offset);
        let tree = |complete| Box::new(Tree::resume(complete));
        Some(Hashers {
            sha256: if hashes.sha256() { Some(stream(saved.sha256?)) } else { None },
            blake3: if hashes.blake3() { Some(tree(saved.blake3?)) } else { None },
        })
    }
}
