//! Limits how many workers do one kind of thing at once.

use std::sync::{Condvar, Mutex, PoisonError};

use crate::task::lock;

/// A counting semaphore that takes no lock when there are enough permits for all workers.
pub struct Semaphore(Option<(Mutex<usize>, Condvar)>);

/// Returns its permit when dropped.
pub struct Permit<'a>(&'a Semaphore);

impl Semaphore {
    pub fn new(permits: usize, workers: usize) -> Semaphore {
        Semaphore((permits < workers).then(|| (Mutex::new(permits), Condvar::new())))
    }

    pub fn acquire(&self) -> Permit<'_> {
        if let Some((free, changed)) = &self.0 {
            let free = changed.wait_while(lock(free), |free| *free == 0);
            *free.unwrap_or_else(PoisonError::into_inner) -= 1;
        }
        Permit(self)
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        if let Some((free, changed)) = &self.0.0 {
            *lock(free) += 1;
            changed.notify_one();
        }
    }
}
