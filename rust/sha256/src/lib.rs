//! Many SHA-256 streams at once on one core.
//!
//! One stream is a chain of dependent steps that leaves most of a core idle. An [`Engine`] fills
//! the gaps with other [`Stream`]s, using whichever [`Kernel`]s this CPU runs fastest.

mod calibrate;
mod engine;
mod kernels;
mod stream;

pub use engine::{Engine, Gear, Lane};
pub use kernels::Kernel;
pub use stream::{Digest, Stream};

/// The bytes that one step of SHA-256 consumes.
pub const BLOCK: usize = 64;

/// The most streams that any kernel advances together.
pub const MAX_LANES: usize = 16;
