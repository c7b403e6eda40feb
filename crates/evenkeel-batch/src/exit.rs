//! Exit codes, which scripts rely on.

/// A batch ran to its end, and some rows failed or were cut short.
pub const DEAD_LETTERS: u8 = 1;

/// Bad arguments, config or input, or something that they name cannot be used.
pub const BAD_INPUT: u8 = 2;

/// A batch cannot go on until something is fixed. The same command resumes it.
pub const PAUSED: u8 = 3;

/// A batch was stopped by a signal, as shells report Ctrl-C.
pub const INTERRUPTED: u8 = 130;
