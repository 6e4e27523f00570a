//! What can be wrong with a shard that was read in full.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

/// The kinds that a manifest records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ProblemKind {
    /// The file ends early.
    Truncated,
    /// The bytes break the format's rules, or one of our limits.
    Corrupt,
    /// Git LFS left a pointer in place of the data.
    LfsPointer,
    /// Something else, such as an error page, was saved under the shard's name.
    NotData,
    /// The data is valid, but is not in the format that the name says.
    WrongExtension,
}

impl ProblemKind {
    /// The kind that has this name in a manifest.
    pub fn named(name: &str) -> Option<ProblemKind> {
        use ProblemKind::*;
        [Truncated, Corrupt, LfsPointer, NotData, WrongExtension]
            .into_iter()
            .find(|k| k.name() == name)
    }

    /// The name in a manifest.
    pub fn name(self) -> &'static str {
        match self {
            ProblemKind::Truncated => "truncated",
            ProblemKind::Corrupt => "corrupt",
            ProblemKind::LfsPointer => "lfs-pointer",
            ProblemKind::NotData => "not-data",
            ProblemKind::WrongExtension => "wrong-extension",
        }
    }
}

/// Why a shard cannot be trusted. It is stored, so it must not depend on how the file was read.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Problem {
    /// The kind of fault.
    pub kind: ProblemKind,
    /// The cause, and what to do about it.
    pub detail: String,
}

impl Problem {
    pub(crate) fn new(kind: ProblemKind, cause: impl Display, remedy: impl Display) -> Self {
        Problem { kind, detail: format!("{cause}; {remedy}") }
    }

    pub(crate) fn truncated(cause: impl Display) -> Self {
        Self::new(ProblemKind::Truncated, cause, "download, copy or write the file again")
    }

    /// The problem of a file that has zeros where a download never wrote its data.
    pub(crate) fn zero_filled(what: impl Display) -> Self {
        Self::truncated(format_args!("{what} runs into zeros, as space does that was never filled"))
    }

    pub(crate) fn corrupt(cause: impl Display) -> Self {
        Self::new(ProblemKind::Corrupt, cause, "replace the file with a sound copy")
    }

    /// The problem of a file that exceeds one of our limits, which usually means damage.
    pub(crate) fn past_limit(what: impl Display, limit: impl Display) -> Self {
        Self::new(
            ProblemKind::Corrupt,
            format_args!("{what} is past the limit of {limit}"),
            "replace the file if it is damaged, or index it with --no-rows",
        )
    }

    pub(crate) fn misnamed(found: impl Display, claimed: impl Display) -> Self {
        let cause = format_args!("the name says {claimed} but the content is {found}");
        Self::new(ProblemKind::WrongExtension, cause, "rename the file to match")
    }
}
