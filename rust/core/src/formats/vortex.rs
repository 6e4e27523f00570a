//! Vortex. Only its ends are checked here; the Python layer counts it with Vortex's own library.

use serde::{Deserialize, Serialize};

use super::footer::{MagicCheck, Tail, trailer};
use super::format::{Count, Counter, Format, FormatKind};
use crate::error::Failure;
use crate::problem::Problem;

const MAGIC: &[u8] = b"VTXF";

pub static FORMAT: Format = Format {
    name: "Vortex",
    suffixes: &["vortex"],
    media_type: "application/x-vortex",
    kind: FormatKind::Binary { signature: |head| head.starts_with(MAGIC), has_footer: true },
    counter: |_| Box::new(VortexCounter(MagicCheck::default())),
};

#[derive(Serialize, Deserialize)]
struct VortexCounter(MagicCheck);

impl Counter for VortexCounter {
    fn update(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.0.update(bytes, FORMAT.name, &[MAGIC])
    }

    fn finish(self: Box<Self>, tail: &dyn Tail) -> Result<Count, Failure> {
        // The opening magic, then at least a version, a length and the closing magic.
        match trailer::<12>(tail)? {
            Some(end) if end.ends_with(MAGIC) => Ok(Count::default()),
            _ => Err(Problem::truncated("the Vortex footer is missing").into()),
        }
    }
}
