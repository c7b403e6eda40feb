//! A worksheet's number as its format shows it, such as `02134`, `12.5%` or `($1,200.00)`.

#[derive(Clone, Copy, PartialEq)]
enum Token {
    /// `0`, `#` or `?`.
    Digit(char),
    Point,
    Comma,
    Percent,
    Literal(char),
}

/// `None` where the plain number says as much: for exponents, fractions, conditions, and formats that hide it.
pub fn shown(number: f64, code: &str) -> Option<String> {
    let sections = sections(code)?;
    let (tokens, has_sign) = match &sections[..] {
        [_, negative, ..] if number < 0.0 => (negative, false),
        [_, _, zero, ..] if number == 0.0 => (zero, false),
        all => (all.first()?, number < 0.0),
    };
    let is_digit = |token: &Token| matches!(token, Token::Digit(_));
    let (whole, fraction) =
        tokens.split_at(tokens.iter().position(|&it| it == Token::Point).unwrap_or(tokens.len()));
    let last_digit = tokens.iter().rposition(is_digit).map_or(0, |at| at + 1);
    let thousands = tokens[last_digit..].iter().take_while(|&&it| it == Token::Comma).count();
    let percents = tokens.iter().filter(|&&it| it == Token::Percent).count();
    let scaled = number.abs() * 100_f64.powi(percents as i32) / 1000_f64.powi(thousands as i32);
    let places = fraction.iter().filter(|token| is_digit(token)).count();
    // A spreadsheet rounds a half up, even one that a float holds as slightly less.
    let nudged = if scaled.fract() == 0.0 { scaled } else { scaled * (1.0 + 2.0 * f64::EPSILON) };
    let digits = format!("{nudged:.places$}");
    let (before, after) = digits.split_once('.').unwrap_or((&digits, ""));

    let is_grouped = whole[..last_digit.min(whole.len())].contains(&Token::Comma);
    let text =
        whole_part(whole, before.trim_start_matches('0'), is_grouped) + &fraction_part(fraction, after);
    let sign = if has_sign && digits.contains(|c| ('1'..='9').contains(&c)) { "-" } else { "" };
    (!text.trim().is_empty() && scaled.is_finite()).then(|| format!("{sign}{}", text.trim()))
}

/// Whether the format spells an identifier, such as a postal code or a phone number, and not an amount.
pub fn is_identifier(code: &str) -> bool {
    let Some(tokens) = sections(code).and_then(|sections| sections.into_iter().next()) else { return false };
    let is_amount = tokens.iter().any(|token| matches!(token, Token::Point | Token::Comma | Token::Percent));
    let is_padded = tokens.iter().filter(|&&token| token == Token::Digit('0')).count() > 1;
    let is_split =
        tokens.windows(3).any(|run| matches!(run, [Token::Digit(_), Token::Literal('-'), Token::Digit(_)]));
    !is_amount && (is_padded || is_split)
}

/// For positive numbers, negative ones, zero and text, as far as the code has them.
fn sections(code: &str) -> Option<Vec<Vec<Token>>> {
    // Excel's own format for phone numbers leaves out the area code of a short one.
    let code =
        code.strip_prefix("[<=9999999]").and_then(|rest| rest.split_once(';')).map_or(code, |(_, long)| long);
    let (mut sections, mut tokens, mut chars) = (Vec::new(), Vec::new(), code.chars());
    while let Some(c) = chars.next() {
        match c {
            ';' => sections.push(std::mem::take(&mut tokens)),
            '0' | '#' | '?' => tokens.push(Token::Digit(c)),
            '.' if !tokens.contains(&Token::Point) => {
                // `.00` has no place for the whole part, and shows it all the same.
                if !tokens.iter().any(|token| matches!(token, Token::Digit(_))) {
                    tokens.push(Token::Digit('#'));
                }
                tokens.push(Token::Point);
            }
            ',' => tokens.push(Token::Comma),
            '%' => tokens.push(Token::Percent),
            '"' => tokens.extend(chars.by_ref().take_while(|&c| c != '"').map(Token::Literal)),
            '\\' => tokens.extend(chars.next().map(Token::Literal)),
            // Padding, as wide as the next character or made of it.
            '_' | '*' => _ = chars.next(),
            '[' => {
                let inside: String = chars.by_ref().take_while(|&c| c != ']').collect();
                if inside.starts_with(['<', '>', '=']) {
                    return None;
                }
                // A currency is `[$€-407]`. Anything else is a colour.
                let currency = inside.strip_prefix('$').and_then(|rest| rest.split('-').next());
                tokens.extend(currency.unwrap_or_default().chars().map(Token::Literal));
            }
            '/' | '@' | 'E' | 'e' | 'G' | 'd' | 'm' | 'y' | 'h' | 's' if sections.len() < 3 => return None,
            c => tokens.push(Token::Literal(c)),
        }
    }
    sections.push(tokens);
    Some(sections)
}

/// Fills the places from the right. The first takes all the digits that are left.
fn whole_part(tokens: &[Token], digits: &str, is_grouped: bool) -> String {
    let first = tokens.iter().position(|token| matches!(token, Token::Digit(_)));
    let (mut digits, mut backwards, mut count) = (digits.chars().rev(), String::new(), 0);
    for (index, token) in tokens.iter().enumerate().rev() {
        match *token {
            Token::Digit(place) => {
                let own = digits.next().or((place == '0').then_some('0'));
                let rest = digits.by_ref().take(if Some(index) == first { usize::MAX } else { 0 });
                for digit in own.into_iter().chain(rest) {
                    backwards.extend((is_grouped && count > 0 && count % 3 == 0).then_some(','));
                    backwards.push(digit);
                    count += 1;
                }
            }
            Token::Percent => backwards.push('%'),
            Token::Literal(c) => backwards.push(c),
            Token::Point | Token::Comma => {}
        }
    }
    backwards.chars().rev().collect()
}

fn fraction_part(tokens: &[Token], digits: &str) -> String {
    let (mut digits, mut text) = (digits.trim_end_matches('0').chars(), String::new());
    for token in tokens {
        match *token {
            Token::Digit(place) => text.extend(digits.next().or((place == '0').then_some('0'))),
            Token::Point => text.push('.'),
            Token::Percent => text.push('%'),
            Token::Literal(c) => text.push(c),
            Token::Comma => {}
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_shown_as_a_spreadsheet_shows_it() {
        let accounting = r#"_("$"* #,##0.00_);_("$"* \(#,##0.00\);_("$"* "-"??_);_(@_)"#;
        for (number, code, text, is_id) in [
            (2134.0, "00000", Some("02134"), true),
            (2_125_550_123.0, r"[<=9999999]###\-####;\(###\)\ ###\-####", Some("(212) 555-0123"), true),
            (42.0, r#""INV-"0000"#, Some("INV-0042"), true),
            (0.125, "0.0%", Some("12.5%"), false),
            (1.005, "0.00", Some("1.01"), false),
            (12.5, "$.00", Some("$12.50"), false),
            (-5.0, "0", Some("-5"), false),
            (-1200.0, accounting, Some("$(1,200.00)"), false),
            (1234.5, r"#,##0.00\ [$€-407];[Red]\-#,##0.00", Some("1,234.50 €"), false),
            (2_500_000.0, r#"0.0,,"M""#, Some("2.5M"), false),
            (1.0, r#""Yes";;"No""#, Some("Yes"), false),
            (7.0, ";;;", None, false),
            (7.0, "0.00E+00", None, false),
            (7.0, "@", None, false),
        ] {
            assert_eq!((shown(number, code).as_deref(), is_identifier(code)), (text, is_id), "{code}");
        }
    }
}
