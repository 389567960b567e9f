//! Small phrases that many messages share.

use std::borrow::Cow;
use std::fmt::Display;

/// The first few items, and how many more there are.
pub fn list_truncated<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 20;
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(SHOWN).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// A time in UTC, as logs and reports give it.
pub fn in_seconds(time: jiff::Timestamp) -> String {
    time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

/// With a comma after the thousands.
pub fn grouped(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), number % 1000),
    }
}

/// Cuts out the middle of a text that is over `max` characters, since an error gives its place first and its advice last.
pub fn shortened(text: &str, max: usize) -> String {
    let characters: Vec<_> = text.chars().collect();
    if characters.len() <= max {
        return text.into();
    }
    let head = max / 3;
    let tail = characters.len() - (max - head - 1);
    characters[..head].iter().chain(&['…']).chain(&characters[tail..]).collect()
}

/// Escapes what a terminal would act on, but for line breaks and tabs. The escapes are JSON's, so JSON keeps its meaning.
pub fn printable(text: &str) -> Cow<'_, str> {
    let acts = |letter: char| {
        let reorders = matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        reorders || (letter.is_control() && !matches!(letter, '\n' | '\t'))
    };
    if !text.contains(acts) {
        return text.into();
    }
    let escape = |letter: char| if acts(letter) { format!("\\u{:04x}", u32::from(letter)) } else { letter.into() };
    text.chars().map(escape).collect::<String>().into()
}

/// The letters by which two headers are compared: their case, spaces and underscores make no difference.
pub fn header_letters(header: &str) -> impl Iterator<Item = char> {
    header.chars().filter(|letter| !letter.is_whitespace() && *letter != '_').flat_map(char::to_lowercase)
}
