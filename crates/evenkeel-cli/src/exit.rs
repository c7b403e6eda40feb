//! Exit codes, which scripts rely on.

/// Bad arguments, config or input, or something that they name cannot be used.
pub const BAD_INPUT: u8 = 2;
