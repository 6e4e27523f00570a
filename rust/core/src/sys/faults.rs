//! Turns SIGBUS inside our own mappings into a flag, and forwards every other SIGBUS.
//!
//! Touching a mapped page raises SIGBUS when the file has been truncated or the disk fails. The
//! handler replaces that mapping with zeros and lets the thread continue.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicUsize};
use std::{mem, ptr};

/// One watched range. A handler may take no lock, so these live in a fixed table of atomics.
struct Slot {
    /// Zero when the slot is free.
    start: AtomicUsize,
    /// Zero until `start` is set, and again before it is cleared.
    length: AtomicUsize,
    faulted: AtomicBool,
}

/// There are twice as many slots as one scan may hold files open. A file that gets no slot is read
/// instead of mapped.
static SLOTS: [Slot; 8192] = [const {
    Slot {
        start: AtomicUsize::new(0),
        length: AtomicUsize::new(0),
        faulted: AtomicBool::new(false),
    }
}; 8192];
static NEXT_SLOT: AtomicUsize = AtomicUsize::new(0);

/// Marks a mapping as ours for as long as it lives.
pub struct Watch(&'static Slot);

impl Watch {
    /// `start` must begin a page. None if the table is full.
    pub(super) fn new(start: usize, length: usize) -> Option<Watch> {
        let (before, after) = SLOTS.split_at(NEXT_SLOT.fetch_add(1, SeqCst) % SLOTS.len());
        let claim = |slot: &&Slot| slot.start.compare_exchange(0, start, SeqCst, SeqCst).is_ok();
        let slot = after.iter().chain(before).find(claim)?;
        slot.faulted.store(false, SeqCst);
        slot.length.store(length, SeqCst);
        Some(Watch(slot))
    }

    pub(super) fn faulted(&self) -> bool {
        self.0.faulted.load(SeqCst)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.length.store(0, SeqCst);
        self.0.start.store(0, SeqCst);
    }
}

static GUARDS: AtomicUsize = AtomicUsize::new(0);
static PREVIOUS_HANDLER: AtomicUsize = AtomicUsize::new(libc::SIG_DFL);
static PREVIOUS_FLAGS: AtomicI32 = AtomicI32::new(0);

/// Keeps the handler installed.
///
/// It is installed for each scan, not once, because `faulthandler` and PyTorch's workers install
/// their own at any time, and theirs end the process.
pub struct FaultGuard(());

impl FaultGuard {
    pub fn install() -> FaultGuard {
        exclusively(|| {
            GUARDS.fetch_add(1, SeqCst);
            let (handler, flags) = current_action();
            if handler != our_handler() {
                PREVIOUS_FLAGS.store(flags, SeqCst);
                PREVIOUS_HANDLER.store(handler, SeqCst);
                set_action(our_handler(), libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_NODEFER);
            }
        });
        FaultGuard(())
    }
}

impl Drop for FaultGuard {
    fn drop(&mut self) {
        exclusively(|| {
            if GUARDS.fetch_sub(1, SeqCst) == 1 && current_action().0 == our_handler() {
                set_action(PREVIOUS_HANDLER.load(SeqCst), PREVIOUS_FLAGS.load(SeqCst));
                // That handler may itself pass signals to ours, which must not pass them back.
                PREVIOUS_HANDLER.store(libc::SIG_DFL, SeqCst);
            }
        });
    }
}

/// A lock that holds its owner's process id, so that a forked child does not wait for its parent.
fn exclusively(action: impl FnOnce()) {
    static OWNER: AtomicU32 = AtomicU32::new(0);
    let process = std::process::id();
    while OWNER.swap(process, SeqCst) == process {
        std::thread::yield_now();
    }
    action();
    OWNER.store(0, SeqCst);
}

fn our_handler() -> usize {
    on_bus_error as *const () as usize
}

fn current_action() -> (usize, c_int) {
    // SAFETY: zeros are a valid `sigaction`, and a null new action only reads the current one.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGBUS, ptr::null(), &mut action);
        (action.sa_sigaction, action.sa_flags)
    }
}

fn set_action(handler: usize, flags: c_int) {
    // SAFETY: the handler is ours, the default, or one that was installed with these flags.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = handler;
        action.sa_flags = flags;
        libc::sigaction(libc::SIGBUS, &action, ptr::null_mut());
    }
}

extern "C" fn on_bus_error(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: with SA_SIGINFO, the kernel passes a valid `siginfo_t`.
    let (address, code) = unsafe { ((*info).si_addr() as usize, (*info).si_code) };
    // A signal sent by a process has no address, and a code that is not positive.
    let from_fault = code > 0;
    if from_fault && SLOTS.iter().any(|slot| zero_if_inside(slot, address)) {
        return;
    }
    match PREVIOUS_HANDLER.load(SeqCst) {
        libc::SIG_IGN if !from_fault => {}
        libc::SIG_DFL | libc::SIG_IGN => {
            set_action(libc::SIG_DFL, 0);
            // SAFETY: `raise` may be called in a handler.
            unsafe { libc::raise(signal) };
        }
        // SAFETY: the flags that it was installed with say which signature it has.
        handler => unsafe {
            if PREVIOUS_FLAGS.load(SeqCst) & libc::SA_SIGINFO != 0 {
                type Detailed = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
                mem::transmute::<usize, Detailed>(handler)(signal, info, context);
            } else {
                mem::transmute::<usize, extern "C" fn(c_int)>(handler)(signal);
            }
        },
    }
}

/// If the address is in the slot's range, flags the slot and maps zeros over the range.
fn zero_if_inside(slot: &Slot, address: usize) -> bool {
    let start = slot.start.load(SeqCst);
    let length = slot.length.load(SeqCst);
    // Another thread may be reusing the slot; `start` is read again to see that the two match.
    if start == 0 || address.wrapping_sub(start) >= length || slot.start.load(SeqCst) != start {
        return false;
    }
    slot.faulted.store(true, SeqCst);
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
    // SAFETY: the range is a live mapping of ours, held by the interrupted thread, which will
    // unmap the replacement in its turn. `mmap` is a bare system call that takes no user lock.
    let replaced = unsafe { libc::mmap(start as *mut _, length, libc::PROT_READ, flags, -1, 0) };
    replaced != libc::MAP_FAILED
}
