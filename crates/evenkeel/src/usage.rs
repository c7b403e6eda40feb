/// The tokens that one call used.
///
/// ```
/// let usage = evenkeel::Usage::new(1200, 80).with_cache_read(1000);
/// assert_eq!(usage.input + usage.output, 1280);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// All input tokens, cached ones included.
    pub input: u64,
    /// All output tokens, reasoning included.
    pub output: u64,
    /// The input tokens that were read from the provider's prompt cache.
    pub cache_read: u64,
    /// The input tokens that were written to it.
    pub cache_write: u64,
}

impl Usage {
    /// Usage with nothing cached.
    pub const fn new(input: u64, output: u64) -> Self {
        Self { input, output, cache_read: 0, cache_write: 0 }
    }

    /// Says how many of the input tokens were read from the cache.
    #[must_use]
    pub const fn with_cache_read(mut self, tokens: u64) -> Self {
        self.cache_read = tokens;
        self
    }

    /// Says how many of the input tokens were written to the cache.
    #[must_use]
    pub const fn with_cache_write(mut self, tokens: u64) -> Self {
        self.cache_write = tokens;
        self
    }
}
