//! Boxes a large future without copying it.

use std::pin::Pin;

/// As `Box::pin(make())`, which builds the future on the stack and then copies its kilobytes of unused state.
/// With the box made first, only the future's arguments are written.
#[inline(always)]
pub fn boxed<F: Future>(make: impl FnOnce() -> F) -> Pin<Box<F>> {
    Box::into_pin(Box::write(Box::new_uninit(), make()))
}
