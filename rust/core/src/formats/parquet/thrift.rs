//! Reads Thrift's compact protocol in place, allocating nothing.

use crate::varint::varint;

/// The wire types.
pub mod kind {
    pub const TRUE: u8 = 1;
    pub const FALSE: u8 = 2;
    pub const BYTE: u8 = 3;
    pub const I16: u8 = 4;
    pub const I32: u8 = 5;
    pub const I64: u8 = 6;
    pub const DOUBLE: u8 = 7;
    pub const BINARY: u8 = 8;
    pub const LIST: u8 = 9;
    pub const SET: u8 = 10;
    pub const MAP: u8 = 11;
    pub const STRUCT: u8 = 12;
    pub const UUID: u8 = 13;
}

/// Bounds the recursion. Parquet's own structures nest less than ten deep.
const MAX_DEPTH: usize = 64;

/// A cursor over Thrift bytes. Every method returns None for malformed input.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn varint(&mut self) -> Option<u64> {
        varint(&mut self.0)
    }

    pub fn integer(&mut self) -> Option<i64> {
        self.varint().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    pub fn binary(&mut self) -> Option<&'a [u8]> {
        let length = self.varint()?;
        self.0.split_off(..usize::try_from(length).ok()?)
    }

    /// Reads a struct, calling `field` with each field's id and wire type. `field` either reads the
    /// value and returns true, or returns false to have it skipped.
    pub fn fields(
        &mut self,
        mut field: impl FnMut(&mut Self, i64, u8) -> Option<bool>,
    ) -> Option<()> {
        let mut id = 0i64;
        while let header @ 1.. = self.byte()? {
            id = if header < 0x10 {
                self.integer()?
            } else {
                id.checked_add(i64::from(header >> 4))?
            };
            if !field(self, id, header & 15)? {
                self.skip(header & 15, 0)?;
            }
        }
        Some(())
    }

    /// Calls `element` for each of a list of structs.
    pub fn structs(&mut self, mut element: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        let (count, kind) = self.list_header()?;
        (0..count).try_for_each(|_| (kind == kind::STRUCT).then(|| element(self))?)
    }

    fn list_header(&mut self) -> Option<(u64, u8)> {
        let header = self.byte()?;
        let count = if header >= 0xf0 { self.varint()? } else { u64::from(header >> 4) };
        Some((count, header & 15))
    }

    /// Skips one element of a container. Each takes at least a byte, so a false element count soon
    /// runs out of input.
    fn skip_element(&mut self, kind: u8, depth: usize) -> Option<()> {
        self.skip(
            if matches!(kind, kind::TRUE | kind::FALSE) { kind::BYTE } else { kind },
            depth + 1,
        )
    }

    fn skip(&mut self, kind: u8, depth: usize) -> Option<()> {
        match kind {
            _ if depth > MAX_DEPTH => None,
            kind::TRUE | kind::FALSE => Some(()),
            kind::BYTE => self.byte().map(drop),
            kind::I16 | kind::I32 | kind::I64 => self.varint().map(drop),
            kind::DOUBLE => self.0.split_off(..8).map(drop),
            kind::UUID => self.0.split_off(..16).map(drop),
            kind::BINARY => self.binary().map(drop),
            kind::LIST | kind::SET => {
                let (count, kind) = self.list_header()?;
                (0..count).try_for_each(|_| self.skip_element(kind, depth))
            }
            kind::MAP => {
                let count = self.varint()?;
                let kinds = if count == 0 { 0 } else { self.byte()? };
                (0..count).try_for_each(|_| {
                    self.skip_element(kinds >> 4, depth)?;
                    self.skip_element(kinds & 15, depth)
                })
            }
            kind::STRUCT => {
                self.fields(|reader, _, kind| reader.skip(kind, depth + 1).map(|()| true))
            }
            _ => None,
        }
    }
}
