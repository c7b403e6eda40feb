//! Exit codes, which scripts rely on.

/// A batch ran to its end, and some lines failed.
pub const DEAD_LETTERS: u8 = 1;

/// Bad arguments, config or input, or something that they name cannot be used.
pub const BAD_INPUT: u8 = 2;

/// A batch cannot go on until something is put right. The same command resumes it.
pub const PAUSED: u8 = 3;

/// A batch was stopped by a signal, as shells report Ctrl-C.
pub const INTERRUPTED: u8 = 130;
