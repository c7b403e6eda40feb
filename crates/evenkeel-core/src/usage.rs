//! What a call used, and so is billed for.

/// The tokens that one call used.
///
/// ```
/// # use evenkeel_core as evenkeel;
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
    #[doc(hidden)]
    pub extras: Extras,
}

impl Usage {
    /// Usage with nothing cached.
    pub const fn new(input: u64, output: u64) -> Self {
        Self { input, output, cache_read: 0, cache_write: 0, extras: Extras::NONE }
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

    #[doc(hidden)]
    pub const fn with_extras(mut self, extras: Extras) -> Self {
        self.extras = extras;
        self
    }
}

/// Something that may have a price of its own. Tokens here are also counted in the input or the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extra {
    LongCacheWrite,
    InputAudio,
    InputImage,
    InputVideo,
    CachedAudio,
    CachedImage,
    OutputAudio,
    OutputImage,
    OutputVideo,
    Reasoning,
    Citations,
    WebSearches,
    FileSearches,
    AudioSeconds,
    Characters,
    Pages,
}

/// The class of service that a call was given, whatever it asked for. The cheapest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Flex,
    Priority,
    Fast,
    Ultrafast,
}

/// The rest of what decides a call's price. Most calls have none of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extras {
    counts: [u32; Extra::Pages as usize + 1],
    pub tier: Option<Tier>,
    /// It ran in one country only, which costs more.
    pub is_regional: bool,
    /// The provider has stated no tokens, so these are our guess.
    pub is_estimate: bool,
}

impl Extras {
    pub(crate) const NONE: Self = Self { counts: [0; _], tier: None, is_regional: false, is_estimate: false };

    pub fn get(&self, extra: Extra) -> u64 {
        self.counts[extra as usize].into()
    }

    pub fn add(&mut self, extra: Extra, count: u64) {
        self.counts[extra as usize] = self.get(extra).saturating_add(count).try_into().unwrap_or(u32::MAX);
    }
}
