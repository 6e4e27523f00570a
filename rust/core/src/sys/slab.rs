//! One block of memory, lent out in pieces that suit direct reads.
//!
//! It is in huge pages where Linux allows, so that the kernel has few to pin for each read.

#![allow(unsafe_code)]

use std::io;
use std::ops::{Deref, DerefMut, Range};
use std::sync::{Arc, Mutex};

use memmap2::{MmapOptions, MmapRaw};

use crate::task::lock;

/// Memory whose pages exist only once they have been used.
pub struct Slab {
    map: MmapRaw,
    /// Whether each unit is lent.
    lent: Mutex<Vec<bool>>,
}

/// Some consecutive units of a slab, which go back to it when this is dropped.
pub struct Buffer {
    slab: Arc<Slab>,
    units: Range<usize>,
}

impl Slab {
    /// The size of the smallest buffer. It is a multiple of any device's block size.
    pub const UNIT: usize = 256 << 10;

    pub fn new(size: usize) -> io::Result<Arc<Slab>> {
        let map = MmapOptions::new().len(size).map_anon()?;
        #[cfg(target_os = "linux")]
        {
            // If another thread forked during a direct read, older kernels could give the bytes to
            // the child's copy of the page, and leave ours as it was.
            map.advise(memmap2::Advice::DontFork)?;
            let _ = map.advise(memmap2::Advice::HugePage);
        }
        Ok(Arc::new(Slab { map: map.into(), lent: Mutex::new(vec![false; size / Slab::UNIT]) }))
    }

    /// Lends the first free piece of this size, which is a power of two, or else a smaller one.
    pub fn lend(self: &Arc<Slab>, size: usize) -> Option<Buffer> {
        let mut lent = lock(&self.lent);
        let halves = std::iter::successors(Some(size / Slab::UNIT), |count| Some(count / 2));
        let units = halves.take_while(|count| *count > 0).find_map(|count| {
            let index = lent.chunks_exact(count).position(|piece| !piece.contains(&true))?;
            Some(index * count..(index + 1) * count)
        })?;
        lent[units.clone()].fill(true);
        Some(Buffer { slab: self.clone(), units })
    }
}

impl Buffer {
    /// Returns a buffer of the smallest size, in a slab of its own.
    pub fn new() -> io::Result<Buffer> {
        Ok(Slab::new(Slab::UNIT)?.lend(Slab::UNIT).expect("a new slab has room"))
    }

    fn raw(&self) -> *mut [u8] {
        let start = self.slab.map.as_mut_ptr().wrapping_add(self.units.start * Slab::UNIT);
        std::ptr::slice_from_raw_parts_mut(start, self.units.len() * Slab::UNIT)
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the units lie in the mapping, which `slab` keeps alive, and are lent only to us.
        unsafe { &*self.raw() }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and `self` is borrowed exclusively.
        unsafe { &mut *self.raw() }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        lock(&self.slab.lent)[self.units.clone()].fill(false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_never_overlap_and_shrink_when_there_is_no_room() {
        let slab = Slab::new(8 * Slab::UNIT).unwrap();
        let lend = |units| slab.lend(units * Slab::UNIT);
        let mut held: Vec<Buffer> = [1, 4, 4, 4].map(|units| lend(units).unwrap()).into();
        assert_eq!(Vec::from_iter(held.iter().map(|b| b.units.clone())), [0..1, 4..8, 2..4, 1..2]);
        assert!(lend(1).is_none());
        held.iter_mut().zip(1..).for_each(|(buffer, byte)| buffer.fill(byte));
        assert!(held.iter().zip(1..).all(|(buffer, byte)| buffer.iter().all(|b| *b == byte)));
        held.clear();
        assert_eq!(lend(8).unwrap().len(), 8 * Slab::UNIT);
    }
}
