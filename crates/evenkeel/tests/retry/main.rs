//! `retry`, on tokio's paused clock.

mod attempts;
mod closures;
mod own_error;
mod waits;

use std::future::{Ready, ready};

use evenkeel::{Error, ErrorKind};

fn overloaded() -> Ready<Result<(), Error>> {
    ready(Err(Error::new(ErrorKind::Overloaded, "busy")))
}
