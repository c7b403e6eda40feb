//! A mutex with an atomic flag, so that calls to a healthy deployment can skip the lock.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};

/// State that nearly always lets every call through.
pub(super) trait Trouble {
    /// Whether it might keep a call out.
    fn has_trouble(&self) -> bool;
}

/// A mutex that need not be taken just to learn that all is well.
#[derive(Debug)]
pub(super) struct FlaggedMutex<T> {
    state: Mutex<T>,
    has_trouble: AtomicBool,
}

/// Brings the flag up to date before it unlocks.
pub(super) struct Guard<'a, T: Trouble>(MutexGuard<'a, T>, &'a AtomicBool);

impl<T: Trouble> FlaggedMutex<T> {
    pub(super) fn new(state: T) -> Self {
        Self { has_trouble: state.has_trouble().into(), state: Mutex::new(state) }
    }

    pub(super) fn lock(&self) -> Guard<'_, T> {
        Guard(self.state.lock(), &self.has_trouble)
    }

    pub(super) fn if_troubled(&self) -> Option<Guard<'_, T>> {
        self.is_troubled().then(|| self.lock())
    }

    pub(super) fn is_troubled(&self) -> bool {
        self.has_trouble.load(Relaxed)
    }
}

impl<T: Trouble> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Trouble> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T: Trouble> Drop for Guard<'_, T> {
    fn drop(&mut self) {
        self.1.store(self.0.has_trouble(), Relaxed);
    }
}
