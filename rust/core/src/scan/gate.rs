//! Limits how many workers do one kind of thing at once.

use std::sync::{Condvar, Mutex, PoisonError};

use crate::task::lock;

/// A counting semaphore that takes no lock when there are enough permits for all workers.
pub struct Gate(Option<(Mutex<usize>, Condvar)>);

/// Returns its permit when dropped.
pub struct Pass<'a>(&'a Gate);

impl Gate {
    pub fn new(places: usize, workers: usize) -> Gate {
        Gate((places < workers).then(|| (Mutex::new(places), Condvar::new())))
    }

    pub fn enter(&self) -> Pass<'_> {
        if let Some((free, changed)) = &self.0 {
            let free = changed.wait_while(lock(free), |free| *free == 0);
            *free.unwrap_or_else(PoisonError::into_inner) -= 1;
        }
        Pass(self)
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        if let Some((free, changed)) = &self.0.0 {
            *lock(free) += 1;
            changed.notify_one();
        }
    }
}
