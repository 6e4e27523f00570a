//! The implementations of SHA-256's compression function, one for each instruction set.
//!
//! A kernel hashes one stream in each of its lanes. Some kernels come in several widths, and a
//! kernel at one width is a `Variant`.

#![allow(unsafe_code)]

#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
mod armv8;
#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "x86_64")]
mod prefetch;
#[cfg(target_arch = "x86_64")]
mod sha_ni;
#[cfg(target_arch = "x86_64")]
mod sha_ni_avx512;
#[cfg(target_arch = "x86_64")]
mod vector;

use crate::constants::{Block, State};

/// The most streams that any kernel advances together.
pub const MAX_LANES: usize = 16;

/// Takes one state and one input for each lane, with inputs of equal length. It is unsafe only
/// because it needs certain CPU features.
type Compress = unsafe fn(&mut [State], &[&[Block]]);

/// One implementation of SHA-256. Holding a value proves that this CPU can run it.
#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    name: &'static str,
    /// Each number of lanes that the kernel supports, with its function.
    widths: &'static [(usize, Compress)],
}

impl Kernel {
    /// Every kernel that this CPU can run. `sha2` is always the last.
    pub fn available() -> Vec<Kernel> {
        let mut kernels = Vec::new();
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;
            let avx512 = has!("avx2") && has!("avx512f") && has!("avx512bw") && has!("avx512vl");
            let sha = has!("sha") && has!("sse4.1") && has!("ssse3");
            if avx512 {
                kernels.push(Kernel {
                    name: "avx512",
                    widths: &[(8, avx2::compress_with_avx512), (16, avx512::compress)],
                });
            }
            if has!("avx2") {
                kernels.push(Kernel { name: "avx2", widths: &[(8, avx2::compress)] });
            }
            if sha && avx512 {
                kernels.push(Kernel {
                    name: "sha-ni-avx512",
                    widths: &[(2, sha_ni_avx512::compress::<2>), (3, sha_ni_avx512::compress::<3>)],
                });
            }
            if sha {
                kernels.push(Kernel {
                    name: "sha-ni",
                    widths: &[
                        (1, sha_ni::compress::<1>),
                        (2, sha_ni::compress::<2>),
                        (3, sha_ni::compress::<3>),
                        (4, sha_ni::compress::<4>),
                    ],
                });
            }
        }
        #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
        if std::arch::is_aarch64_feature_detected!("sha2") {
            // With one lane, `sha2` already uses these instructions.
            kernels.push(Kernel {
                name: "armv8",
                widths: &[
                    (2, armv8::compress::<2>),
                    (3, armv8::compress::<3>),
                    (4, armv8::compress::<4>),
                ],
            });
        }
        kernels.push(Kernel { name: "sha2", widths: &[(1, portable)] });
        kernels
    }

    /// The kernel of that name, if this CPU can run it.
    pub fn named(name: &str) -> Option<Kernel> {
        Self::available().into_iter().find(|kernel| kernel.name == name)
    }

    /// `avx512`, `avx2`, `sha-ni-avx512`, `sha-ni`, `armv8` or `sha2`.
    pub fn name(&self) -> &'static str {
        self.name
    }

    pub(crate) fn variants(self) -> impl Iterator<Item = Variant> {
        self.widths.iter().map(move |&(lanes, compress)| Variant {
            kernel: self.name,
            lanes,
            compress,
        })
    }
}

/// A kernel at one width.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Variant {
    pub kernel: &'static str,
    pub lanes: usize,
    compress: Compress,
}

impl Variant {
    /// Advances each state over its blocks. Every lane must be filled, with equally many blocks.
    pub fn compress(&self, states: &mut [State], inputs: &[&[Block]]) {
        assert!(states.len() == self.lanes && inputs.len() == self.lanes);
        assert!(inputs.iter().all(|input| input.len() == inputs[0].len()));
        // SAFETY: variants come only from `Kernel::available`, which checked the CPU's features,
        // and the lanes were checked above.
        unsafe { (self.compress)(states, inputs) }
    }
}

fn portable(states: &mut [State], inputs: &[&[Block]]) {
    sha2::block_api::compress256(&mut states[0], inputs[0]);
}
