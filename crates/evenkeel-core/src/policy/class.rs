//! Classes of request. A provider can be slow or broken for one class and well for the others.

use std::fmt;

/// Prompts under this many tokens are all in the first bucket. Each later bucket is four times as wide.
const SMALL_PROMPT: u64 = 4000;

/// How much reasoning a request asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effort {
    #[default]
    Unstated,
    Low,
    Medium,
    High,
}

/// Requests that can be expected to take about as long as each other, and to fail together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Class {
    pub(crate) is_stream: bool,
    pub has_tools: bool,
    pub is_flex: bool,
    pub effort: Effort,
    prompt: u8,
    cap: Option<u8>,
}

impl Class {
    /// The class of a request with no tools and no stated effort. Both sizes are in tokens.
    #[inline]
    pub fn new(is_stream: bool, prompt: u64, output_cap: Option<u64>) -> Self {
        let bucket = |count: u64| count.checked_ilog(4).map_or(0, |power| power.min(9) as u8 + 1);
        Self {
            is_stream,
            prompt: bucket(prompt / SMALL_PROMPT),
            cap: output_cap.map(bucket),
            ..Self::default()
        }
    }
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let least = |bucket: u8| 4_u64.pow(u32::from(bucket) - 1);
        let mut traits = Vec::new();
        if self.has_tools {
            traits.push("tools".to_owned());
        }
        if self.is_flex {
            traits.push("the flex tier".to_owned());
        }
        if self.effort != Effort::Unstated {
            traits.push(format!("{:?} effort", self.effort).to_lowercase());
        }
        traits.push(match self.prompt {
            0 => format!("prompts under {SMALL_PROMPT} tokens"),
            bucket => format!(
                "prompts of {0} to {1} tokens",
                least(bucket) * SMALL_PROMPT,
                least(bucket + 1) * SMALL_PROMPT
            ),
        });
        if let Some(bucket @ 1..) = self.cap {
            traits.push(format!("an output cap of {} to {}", least(bucket), least(bucket + 1) - 1));
        }
        write!(f, "{} with {}", if self.is_stream { "streams" } else { "plain calls" }, traits.join(", "))
    }
}
