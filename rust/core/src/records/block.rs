//! Splits the text between two of a shard's marks into records.

use super::array::ArraySplitter;
use super::batch::{Cells, ReadError, Records};
use super::csv::CsvSplitter;
use super::lines::LineSplitter;
use crate::formats::Framing;
use crate::formats::csv::layout::Layout;
use crate::formats::csv::settings;

/// The splitter for one shard's blocks.
pub struct BlockSplitter {
    framing: Framing,
    layout: Option<Layout>,
}

impl BlockSplitter {
    /// Takes the fields of an entry. Returns None unless they describe a text format.
    pub fn new(framing: u32, settings: &str) -> Option<BlockSplitter> {
        let known = [Framing::JsonLines, Framing::Text, Framing::JsonArray, Framing::Table];
        let framing = known.into_iter().find(|known| *known as u32 == framing)?;
        let layout =
            if framing == Framing::Table { Some(settings::decode(settings)?) } else { None };
        Some(BlockSplitter { framing, layout })
    }

    /// The names above a table's columns.
    pub fn column_names(&self) -> Cells {
        let header = self.layout.as_ref().and_then(|layout| layout.header.as_ref());
        header.map_or_else(Vec::new, |header| header.cells.clone())
    }

    /// Splits whole blocks. A shard's first holds the header, if its table has one.
    pub fn split(&self, text: &[u8], is_first: bool) -> Result<Records, ReadError> {
        let (mut found, all) = (Records::default(), usize::MAX);
        match (self.framing, &self.layout) {
            (_, Some(layout)) => {
                CsvSplitter::at_row(layout.clone(), is_first).split(text, true, all, &mut found)?
            }
            (Framing::JsonArray, _) => ArraySplitter::at_element().split(text, all, &mut found),
            (Framing::Text, _) => LineSplitter::for_lf_text().split(text, true, all, &mut found),
            _ => LineSplitter::for_json(0).split(text, true, all, &mut found),
        };
        Ok(found)
    }
}
