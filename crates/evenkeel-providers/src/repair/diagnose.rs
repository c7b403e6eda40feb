//! Decides what to change in a request, from what its refusal says.

use evenkeel_core::classify::{Complaint, complaints};
use evenkeel_core::{Error, ErrorKind};

use super::draft::{Draft, Repair, level};
use super::hints::{Hint, Kind, SYNONYMS};
use super::lesson::{Lesson, Reach};
use super::phrases::{
    ABOUT_VALUE, ALLOWED, BESIDE, BETA, BOUND, COUNTS_INPUT, ECHO, EXCLUSIVE, FAULTS, FIXED, LACKS, LOCATION,
    NOISE, ONE_OF_TWO, OUT_OF_RANGE, REASONING, UNKNOWN,
};
use super::subject::{Fields, Sent, Subject, is_among, plain, words};
use crate::translate::request::Level;

/// Any more in one error are not read.
const MOST_COMPLAINTS: usize = 32;
/// A lesson keeps the names of its betas, so a longer list teaches none.
const MOST_BETA_BYTES: usize = 2048;
/// A smaller number in an error is no cap on tokens.
const LEAST_CAP: u64 = 16;

/// Whether an error refuses the signed or encrypted reasoning in a request's history.
pub fn refuses_reasoning(error: &Error) -> bool {
    // OpenAI answers 404 to a reasoning item that it has not stored.
    matches!(error.status(), Some(400 | 404 | 422))
        && error.kind() != ErrorKind::ContentFiltered
        && read(error)
            .iter()
            .any(|one| REASONING.are_in(&format!("{} {} {}", one.field, one.words, one.code)))
}

/// The repairs that `error` calls for in `draft`, which is the request that got it. Each is made in `draft` too.
pub fn diagnose(error: &Error, draft: &mut Draft<'_>) -> Vec<Lesson> {
    if !matches!(error.status(), Some(400 | 422)) || error.kind() == ErrorKind::ContentFiltered {
        return Vec::new();
    }
    // These keep their own action, unless it is only the cap that is too large.
    let is_about_size = matches!(error.kind(), ErrorKind::ContextLength | ErrorKind::RequestTooLarge);
    let fields = Fields::of(draft);
    let callers_words = CallersWords::of(&fields, draft);
    let mut found: Vec<(Repair, Reach, bool)> = Vec::new();
    for complaint in read(error) {
        if let Some((repair, reach)) = refused_betas(&complaint, draft) {
            let is_small = draft.all_betas().iter().map(String::len).sum::<usize>() <= MOST_BETA_BYTES;
            found.push((repair, reach, is_small && !callers_words.sound_like_an_error));
            continue;
        }
        let (subjects, names_others) = fields.refused(&complaint.field, &complaint.words);
        for subject in
            subjects.into_iter().filter(|subject| !is_about_size || subject.sent.hint.kind == Kind::Cap)
        {
            let said = format!("{} {}", complaint.words, complaint.code);
            let case = Case { subject, words: &complaint.words, said: &said, draft };
            let Some((repair, is_about_value)) = case.repair() else { continue };
            let is_beside = BESIDE.are_in(&complaint.words);
            let reach = Reach {
                value: is_about_value.then_some(subject.sent.hint),
                reasoning: subject.sent.hint.kind == Kind::Sampling,
                fields: (names_others && !UNKNOWN.are_in(&said)) || is_beside,
                settings: is_beside && !ONE_OF_TWO.are_in(&complaint.words),
                betas: true,
            };
            if found.iter().all(|(known, ..)| *known != repair) {
                found.push((repair, reach, !callers_words.could_blame(subject.sent)));
            }
        }
    }
    let mut lessons = Vec::new();
    for (repair, reach, is_trusted) in found {
        let mut lesson = Lesson::new(repair, reach, draft);
        lesson.is_trusted = is_trusted;
        if draft.apply(&lesson.repair) {
            lessons.push(lesson);
        }
    }
    lessons
}

/// The complaints in an error, with those that Python has printed into a message taken apart, and no quoted input.
fn read(error: &Error) -> Vec<Complaint> {
    let mut all = Vec::new();
    for mut complaint in complaints(error) {
        // Some servers put their whole message where the field's name belongs.
        if complaint.field.starts_with('"') && complaint.field.matches(' ').count() > 2 {
            complaint.words = std::mem::take(&mut complaint.field) + " " + &complaint.words;
        }
        complaint.words = NOISE.taken_from(&complaint.words);
        let text = &complaint.words;
        let places = LOCATION.regex().captures_iter(text.as_bytes());
        let places: Vec<_> = places.filter_map(|found| found.get(1).or(found.get(2))).collect();
        for (index, place) in places.iter().enumerate() {
            let end = places.get(index + 1).map_or(text.len(), |next| next.start());
            let (Some(field), Some(words)) = (text.get(place.range()), text.get(place.end()..end)) else {
                continue;
            };
            let words = ECHO.split(words).0.split("'type'").next().unwrap_or_default();
            all.push(Complaint { field: field.to_owned(), words: words.to_owned(), code: String::new() });
        }
        if places.is_empty() {
            all.push(Complaint { words: ECHO.split(text).0.to_owned(), ..complaint.clone() });
        }
    }
    all.truncate(MOST_COMPLAINTS);
    all
}

/// What the caller has written in the parts of a request that a repair can change. If an error quotes that, the
/// caller has chosen its words, and can make the request succeed after any repair that it likes.
struct CallersWords {
    /// The JSON of each hint that may hold free text.
    texts: Vec<(&'static Hint, String)>,
    sound_like_an_error: bool,
}

impl CallersWords {
    fn of(fields: &Fields<'_>, draft: &Draft<'_>) -> Self {
        let (mut texts, mut sound_like_an_error) = (Vec::new(), finds_fault(&draft.all_betas().join(" ")));
        // A model wrote its reasoning, and nothing is wrong with the words of it.
        for sent in fields.hints.iter().filter(|sent| !sent.path.starts_with("messages.*.reasoning")) {
            let all = std::cell::RefCell::new(String::new());
            for path in sent.hint.paths() {
                draft.body.find(path, &|json| {
                    all.borrow_mut().push_str(json);
                    false
                });
            }
            let all = all.into_inner();
            // An escape can spell anything.
            sound_like_an_error |= all.contains("\\u00") || finds_fault(&all);
            // The keys inside an object are the API's own, or else they are in the path of the error.
            let is_text =
                !all.starts_with('{') || all.contains(' ') || sent.hint.name().ends_with("metadata");
            if is_text && sent.path != "include" {
                texts.push((sent.hint, plain(&all)));
            }
        }
        Self { texts, sound_like_an_error }
    }

    fn could_blame(&self, sent: Sent<'_>) -> bool {
        let name = plain(sent.hint.name());
        let names = || sent.hint.aliases.split_whitespace().chain([&*name]).filter(|name| name.len() > 1);
        let mut others = self.texts.iter().filter(|(hint, _)| *hint != sent.hint);
        self.sound_like_an_error || others.any(|(_, text)| names().any(|name| text.contains(name)))
    }
}

fn finds_fault(text: &str) -> bool {
    [&UNKNOWN, &LACKS, &FAULTS].iter().any(|phrases| phrases.are_in(text))
}

/// The betas that an error names, or all of them if it blames a beta and names none.
fn refused_betas(complaint: &Complaint, draft: &Draft<'_>) -> Option<(Repair, Reach)> {
    let sent = draft.all_betas();
    let words = words(ALLOWED.split(&complaint.words).0);
    let named: Vec<_> =
        sent.iter().filter(|beta| words.iter().any(|word| word.text == *beta)).cloned().collect();
    let is_blamed = BETA.are_in(&complaint.words) || BETA.are_in(&complaint.field);
    if sent.is_empty()
        || !(is_blamed || (finds_fault(&complaint.words) && named.iter().any(|beta| beta.contains("-20"))))
    {
        return None;
    }
    // Unless the error singles some out, the others may be good, so only the same list of them is bad.
    let is_singled_out = !named.is_empty() && (named.len() < sent.len() || sent.len() == 1);
    let reach = Reach { betas: !is_singled_out, fields: BESIDE.are_in(&complaint.words), ..Reach::default() };
    Some((Repair::DropBetas(if named.is_empty() { sent } else { named }), reach))
}

/// One complaint about one hint.
struct Case<'c> {
    subject: Subject<'c>,
    words: &'c str,
    /// The words and the error's code.
    said: &'c str,
    draft: &'c Draft<'c>,
}

impl Case<'_> {
    /// The repair, and whether it holds only for this value of the hint.
    fn repair(&self) -> Option<(Repair, bool)> {
        let hint = self.subject.sent.hint;
        let drop = || Some((Repair::Drop(hint), self.is_about_value()));
        match hint.kind {
            Kind::Cap => self.lower_cap().or_else(|| self.rename()),
            Kind::Stop => Some((Repair::CutAtStops, self.is_about_value())),
            Kind::Effort => self.move_effort().or_else(|| self.rename()).or_else(|| {
                // A word that is no level is the caller's own mistake.
                level(self.subject.sent.json)?;
                drop()
            }),
            Kind::Budget => self.move_budget(),
            Kind::Sampling if FIXED.are_in(self.words) => Some((Repair::Drop(hint), false)),
            Kind::Sampling | Kind::Plain if OUT_OF_RANGE.are_in(self.said) && !UNKNOWN.are_in(self.said) => {
                None
            }
            Kind::Sampling | Kind::Plain if self.lacks() => self.rename().or_else(drop),
            Kind::Sampling => None,
            // A tier or a kind of thinking that is not among those listed.
            Kind::Plain => {
                self.draft.body.number(self.subject.sent.path).is_none().then_some((Repair::Drop(hint), true))
            }
        }
    }

    fn lacks(&self) -> bool {
        finds_fault(self.said)
    }

    /// True unless the words plainly refuse the field, whatever its value.
    fn is_about_value(&self) -> bool {
        let json = self.subject.sent.json;
        let inner = self.draft.body.text(&format!("{}.type", self.subject.sent.path));
        let value = inner.as_deref().unwrap_or(json.trim_matches('"'));
        let size = |text: &str| text.parse().ok().map(f64::abs);
        let is_value = |text: &str| {
            text.eq_ignore_ascii_case(value) || size(text).is_some_and(|it| Some(it) == size(value))
        };
        let may_be_value = || {
            !LACKS.are_in(self.said)
                || ABOUT_VALUE.are_in(self.said)
                || OUT_OF_RANGE.are_in(self.words)
                || words(self.words).iter().any(|word| is_value(word.text))
        };
        self.subject.is_partial || (!UNKNOWN.are_in(self.said) && may_be_value())
    }

    fn rename(&self) -> Option<(Repair, bool)> {
        let from = self.subject.sent.path;
        let group = SYNONYMS.iter().find(|group| group.contains(&from))?;
        let words = words(self.words);
        let is_named = |name: &str| words.iter().any(|word| word.text == name);
        if OUT_OF_RANGE.are_in(self.words) {
            return None;
        }
        if let Some(&to) = group.iter().find(|&&name| name != from && is_named(name)) {
            return (self.lacks() || is_named(from)).then_some((Repair::Rename { from, to }, false));
        }
        // Chat's servers take one name for the cap or the other, and seldom say which. Some ignore the newer one, so a
        // bad value is no reason to try that.
        let to = match from {
            "max_completion_tokens" if self.lacks() => "max_tokens",
            "max_tokens" if self.draft.is_chat && !self.is_about_value() => "max_completion_tokens",
            _ => return None,
        };
        Some((Repair::Rename { from, to }, self.is_about_value()))
    }

    /// The whole numbers in the words, but for a status and for parts of names.
    fn numbers(&self) -> Vec<u64> {
        let (words, mut numbers) = (words(self.words), Vec::new());
        for (place, word) in words.iter().enumerate() {
            let is_status = place > 0 && is_among(words[place - 1].text, "code status http error");
            let is_in_name =
                place > 0 && word.after == Some(':') && words[place - 1].text.contains(['-', '/']);
            let range = ["0-", "1-", "0..", "1.."].iter().find_map(|start| word.text.strip_prefix(start));
            if let Some(end) = range {
                numbers.extend(end.parse::<u64>());
            } else if word.after == Some('[') {
                numbers.extend(word.text.split(',').filter_map(|part| part.parse::<u64>().ok()));
            } else if !is_status && !is_in_name && (place > 0 || word.text != "400") {
                numbers.extend(word.text.trim_end_matches(".0").replace(',', "").parse::<u64>());
            }
        }
        numbers
    }

    fn lower_cap(&self) -> Option<(Repair, bool)> {
        let sent = self.subject.sent.json.parse::<f64>().ok().filter(|cap| cap.fract() == 0.0)? as u64;
        let is_exclusive = u64::from(EXCLUSIVE.are_in(self.words));
        let names_limit = OUT_OF_RANGE.are_in(self.said) || BOUND.are_in(self.words);
        if !names_limit
            || COUNTS_INPUT.are_in(self.words)
            || UNKNOWN.are_in(self.said)
            || self.words.contains("budget")
        {
            return None;
        }
        let limits = self.numbers().into_iter().filter(|number| (LEAST_CAP..sent).contains(number));
        // A cap that is exactly an exclusive limit is named only once, or twice with itself.
        let limit =
            limits.max().or_else(|| (is_exclusive == 1 && self.numbers().contains(&sent)).then_some(sent))?;
        Some((Repair::LowerCap(limit.checked_sub(is_exclusive).filter(|&most| most > 0)?), false))
    }

    fn move_effort(&self) -> Option<(Repair, bool)> {
        let sent = level(self.subject.sent.json)?;
        let listed = words(ALLOWED.split(self.words).1);
        let mut allowed: Vec<_> = listed
            .iter()
            .flat_map(|word| word.text.split('/'))
            .filter(|&word| word != "None")
            .filter_map(Level::named)
            .collect();
        allowed.retain(|&level| level != sent);
        allowed.sort_unstable();
        allowed.dedup();
        // Where reasoning is either off or at its default, an effort stands for the default.
        let has_default = allowed == [Level::None] && listed.iter().any(|word| word.text == "default");
        if allowed.is_empty() || has_default {
            return None;
        }
        // One level may be only a suggestion, which says nothing of the others.
        let is_about_value = allowed.len() == 1;
        Some((Repair::Effort(self.subject.sent.path, allowed), is_about_value))
    }

    fn move_budget(&self) -> Option<(Repair, bool)> {
        let Sent { hint, path, json } = self.subject.sent;
        let sent = json.parse::<u64>().ok();
        let limits = self.numbers().into_iter().filter(|&number| Some(number) != sent && number >= LEAST_CAP);
        if let Some(nearest) = sent.and_then(|sent| limits.min_by_key(|limit| limit.abs_diff(sent))) {
            return Some((Repair::Set(path, nearest.to_string()), true));
        }
        // Anthropic takes no manual thinking without a budget.
        match path.strip_suffix(".budget_tokens").and_then(Hint::at) {
            Some(thinking) => self.lacks().then_some((Repair::Drop(thinking), true)),
            None => Some((Repair::Drop(hint), self.is_about_value())),
        }
    }
}
