//! Keeps text from being run by a spreadsheet.

use std::borrow::Cow;

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
pub fn inert(text: &str) -> Cow<'_, str> {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    let is_negative_number = text.starts_with('-') && text.parse().is_ok_and(f64::is_finite);
    if is_formula && !is_negative_number { format!("'{text}").into() } else { text.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_never_run_as_a_formula() {
        for text in ["=1+1", "+1", "-1+1", "- a list", "@SUM(A1)", "\t=1", "\r\n=1", "-inf"] {
            assert_eq!(inert(text), format!("'{text}"));
        }
        for text in ["-0.5", "a=b", "", "7"] {
            assert_eq!(inert(text), text);
        }
    }
}
