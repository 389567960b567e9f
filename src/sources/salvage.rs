//! What the start of a line that cannot be parsed still shows. It never yields a value that was cut short.

use std::sync::LazyLock;

use regex_lite::Regex;

use crate::convert::Fields;

const HEAD_BYTES: usize = 1024;
/// A record's fields lie at most this deep in its message, nested keys included.
const CLOSERS: &str = "}}}}}";

fn head(line: &str) -> &str {
    &line[..line.floor_char_boundary(HEAD_BYTES)]
}

pub fn salvage_stream(line: &str) -> Option<&str> {
    static PATTERN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""stream"\s*:\s*"([^"\\]+)""#).expect("the pattern is valid"));
    Some(PATTERN.captures(head(line))?.get(1)?.as_str())
}

/// The longest start of the line that closing braces turn into a JSON object.
pub fn salvage_object(line: &str) -> Option<String> {
    let head = head(line.trim_start());
    let cuts = head.rmatch_indices([',', '}', '"']).map(|(at, mark)| &head[..at + usize::from(mark == "\"")]);
    let mut closed = cuts.flat_map(|cut| (1..=CLOSERS.len()).map(move |depth| [cut, &CLOSERS[..depth]].concat()));
    closed.find(|json| Fields::parse(json).is_some())
}

#[cfg(test)]
mod tests {
    use pretty_assertions::assert_eq;

    #[test]
    fn only_whole_values_are_seen() {
        for (line, expected) in [
            (r#"{"a":{"id":"x""#, Some(r#"{"a":{"id":"x"}}"#)),
            (r#"{"a":1,"id":12"#, Some(r#"{"a":1}"#)),
            (r#"{"a":1,"id":"x,}\""#, Some(r#"{"a":1}"#)),
            (r#"{"id":12}}oops"#, Some(r#"{"id":12}"#)),
            ("id,name", None),
        ] {
            assert_eq!(super::object(line).as_deref(), expected, "{line}");
        }
    }
}
