//! Removes the text that a server repeats before it goes on, as llama.cpp and Mistral do.

pub struct EchoFilter {
    /// The text so far, without the white space around it, until the new text has matched it or parted from it.
    expected: Option<String>,
    held: String,
    /// The white space that the text so far ends in, for as long as the new text may be repeating it.
    tail: String,
    /// The server was not sent that white space, so it writes it again even if it repeats nothing else.
    was_trimmed: bool,
}

impl EchoFilter {
    pub(super) fn new(sent: &str, was_trimmed: bool) -> Self {
        let tail = sent[sent.trim_end().len()..].to_owned();
        Self { expected: Some(sent.trim().to_owned()), held: String::new(), tail, was_trimmed }
    }

    /// Whether a repeat of `sent` can be told from new text. After `1` or `#`, the same again may well be new.
    pub(super) fn can_follow(sent: &str) -> bool {
        let mut characters = sent.trim().chars();
        characters.next().is_some_and(|first| characters.any(|other| other != first))
    }

    /// Takes the next text, and returns what is now known to be new.
    pub(super) fn push(&mut self, text: &str) -> String {
        let Some(expected) = &self.expected else { return self.without_tail(text) };
        let checked = self.held.trim_start().len();
        self.held += text;
        let held = self.held.trim_start();
        let end = held.len().min(expected.len());
        if held.as_bytes()[checked..end] != expected.as_bytes()[checked..end] {
            return self.finish();
        }
        let Some(rest) = held.get(expected.len()..).map(str::to_owned) else { return String::new() };
        self.expected = None;
        self.held = String::new();
        self.without_tail(&rest)
    }

    /// Returns what was held back, which has turned out not to be a repeat.
    pub(super) fn finish(&mut self) -> String {
        if self.expected.take().is_some() && !self.was_trimmed {
            self.tail.clear();
        }
        let held = std::mem::take(&mut self.held);
        self.without_tail(&held)
    }

    fn without_tail(&mut self, text: &str) -> String {
        let same = text.chars().zip(self.tail.chars()).take_while(|(new, old)| new == old);
        let repeated: usize = same.map(|(new, _)| new.len_utf8()).sum();
        self.tail.drain(..if repeated == text.len() { repeated } else { self.tail.len() });
        text[repeated..].to_owned()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn filtered(sent: &str, was_trimmed: bool, new: &str, size: usize) -> String {
        let (mut filter, new) = (EchoFilter::new(sent, was_trimmed), new.chars().collect::<Vec<_>>());
        let passed: String = new.chunks(size).map(|piece| filter.push(&String::from_iter(piece))).collect();
        passed + &filter.finish()
    }

    #[test]
    fn text_that_only_starts_like_a_repeat_is_kept() {
        assert_eq!(filtered("The cat sat.", false, " The cat left.", 2), " The cat left.");
        assert_eq!(filtered("The cat sat.", false, " The cat", 2), " The cat");
        assert_eq!(filtered("Title\n", false, "\nText", 1), "\nText");
    }

    #[test]
    fn a_run_of_one_character_is_too_little_to_go_by() {
        assert!(!["", "\n", "1", " ## ", "谢"].into_iter().any(EchoFilter::can_follow));
        assert!(["Hi", "谢你", "1."].into_iter().all(EchoFilter::can_follow));
    }

    proptest! {
        #![proptest_config(evenkeel_testkit::seeded())]

        #[test]
        fn the_caller_gets_each_character_once(
            sent in "[ \n]?A[aé日 \n]{0,12}",
            rest in "[bé \n]{0,12}",
            (repeats, was_trimmed, size) in (any::<bool>(), any::<bool>(), 1..9_usize),
        ) {
            let given = if was_trimmed { sent.trim_end() } else { &sent };
            let whole = format!("{sent}{rest}");
            let new = if repeats { &whole } else { &whole[given.len()..] };
            prop_assert_eq!(filtered(&sent, was_trimmed, new, size), rest);
        }
    }
}
