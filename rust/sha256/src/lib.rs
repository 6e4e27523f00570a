//! Many SHA-256 streams at once on one core.
//!
//! One stream is a chain of dependent steps that leaves most of a core idle. An [`Engine`] fills
//! the gaps with other [`Stream`]s, using whichever [`Kernel`]s this CPU runs fastest.

mod calibrate;
mod constants;
mod engine;
mod kernels;
mod stream;

pub use calibrate::KernelSpeed;
pub use engine::{Engine, Lane};
pub use kernels::Kernel;
pub use stream::{Digest, Stream};
