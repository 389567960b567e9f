//! Splits a protocol's input into lines that are safe to parse as JSON. The splitter holds one line at most, never
//! waits for the next one, and goes on after a bad one.
//!
//! The limits and checks here also serve [`super::json`]. The `salvage_` functions read what the start of a bad line
//! still shows, and never yield a value that was cut short.

use std::borrow::Cow;
use std::io::{self, BufRead};
use std::sync::LazyLock;

use encoding_rs::UTF_8;
use regex_lite::Regex;

use super::decode::{Utf8Reader, transcoded};
use crate::convert::Fields;
use crate::error::{Error, ErrorKind, Result};

pub(super) const MAX_LINE_MIB: usize = 16;
pub(super) const MAX_LINE_BYTES: usize = MAX_LINE_MIB << 20;
const KEPT_OF_LONG_LINE: usize = 64 << 10;
pub(super) const MAX_DEPTH: usize = 128;

pub struct Line<'a> {
    /// Lines are counted from 1.
    pub number: u64,
    /// The text has no line ending. A line that is too long is cut, and a byte that is not UTF-8 shows as `\xff`.
    pub text: Cow<'a, str>,
    /// Why the line must not be parsed, if it must not.
    pub fault: Option<Error>,
}

impl<'a> Line<'a> {
    /// Checks that the bytes are UTF-8. A `fault` that the caller has found takes precedence.
    #[inline]
    pub(super) fn new(number: u64, bytes: &'a [u8], fault: Option<Error>) -> Self {
        match str::from_utf8(bytes) {
            Ok(text) => Self { number, text: text.into(), fault },
            Err(cause) => {
                let problem = format!("invalid UTF-8 at byte {}", cause.valid_up_to() + 1);
                let invalid = || {
                    Error::new(ErrorKind::Input, problem)
                        .advise("Convert the input to UTF-8, or give `sync` its `--encoding`.")
                };
                Self { number, text: escaped(bytes), fault: Some(fault.unwrap_or_else(invalid)) }
            }
        }
    }
}

pub struct Lines<R> {
    reader: Utf8Reader<R>,
    line: Vec<u8>,
    number: u64,
    /// The rest of a line that was refused as too long is still to come.
    inside_long_line: bool,
}

impl<R: BufRead> Lines<R> {
    pub fn new(reader: R) -> Self {
        Self { reader: transcoded(reader, UTF_8), line: Vec::new(), number: 0, inside_long_line: false }
    }

    /// Returns the next line that is not blank. An error means that the input cannot be read any further.
    pub fn next_line(&mut self) -> Result<Option<Line<'_>>> {
        let too_long = loop {
            if !self.read_line().map_err(unreadable)? {
                return Ok(None);
            }
            let too_long = self.inside_long_line || self.line.len() > MAX_LINE_BYTES;
            if too_long || !self.line.trim_ascii_start().is_empty() {
                break too_long;
            }
        };
        let fault = too_long.then(|| {
            Error::new(ErrorKind::Input, format!("the line is longer than {MAX_LINE_MIB} MiB"))
                .advise("Send one record a line, and drop very large fields.")
        });
        let mut line = Line::new(self.number, kept_part(&self.line), fault);
        line.fault = line.fault.or_else(|| check_depth(&line.text).err());
        Ok(Some(line))
    }

    /// Fills `line`, stopping early if it is too long. Returns false at the end of input.
    fn read_line(&mut self) -> io::Result<bool> {
        if self.inside_long_line {
            self.reader.skip_until(b'\n')?;
        }
        self.line.clear();
        let limit = MAX_LINE_BYTES + "\r\n".len();
        let read = io::Read::take(&mut self.reader, limit as u64).read_until(b'\n', &mut self.line)?;
        let ended = self.line.pop_if(|byte| *byte == b'\n').is_some();
        self.inside_long_line = read == limit && !ended;
        self.line.pop_if(|byte| *byte == b'\r');
        self.number += u64::from(read > 0);
        Ok(read > 0)
    }
}

/// All of a line or a value, or only its start if it is over the limit.
pub(super) fn kept_part(bytes: &[u8]) -> &[u8] {
    if bytes.len() > MAX_LINE_BYTES { &bytes[..KEPT_OF_LONG_LINE] } else { bytes }
}

pub(super) fn unreadable(cause: io::Error) -> Error {
    Error::io(ErrorKind::Io, "cannot read the input", cause)
}

pub(super) fn too_deep() -> Error {
    Error::new(ErrorKind::Input, format!("JSON nesting is over {MAX_DEPTH} deep"))
        .advise("Flatten the field at the source, or send it as a string.")
}

pub(super) fn escaped(bytes: &[u8]) -> Cow<'static, str> {
    bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

/// Refuses JSON that is nested deeply enough to endanger a recursive parser. The text need not be valid.
fn check_depth(text: &str) -> Result<()> {
    if memchr::memchr2_iter(b'{', b'[', text.as_bytes()).nth(MAX_DEPTH).is_none() {
        return Ok(());
    }
    let (mut depth, mut in_string) = (0_usize, false);
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => _ = bytes.next(),
            (b'{' | b'[', false) if depth == MAX_DEPTH => return Err(too_deep()),
            (b'{' | b'[', false) => depth += 1,
            (b'}' | b']', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}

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
    use std::io::{BufReader, Cursor, Read};

    use pretty_assertions::assert_eq;

    use super::*;

    /// Every result, a long line by its length.
    fn read_all(reader: impl BufRead) -> Vec<String> {
        let mut lines = Lines::new(reader);
        let next = || {
            lines.next_line().unwrap().map(|Line { number, text, fault }| match fault {
                Some(error) => format!("{number}: {}", error.message),
                None if text.len() > 80 => format!("{number} {} bytes", text.len()),
                None => format!("{number} {text}"),
            })
        };
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn lines_do_not_depend_on_how_the_bytes_arrive() {
        let deep = format!("{{\"stream\":\"s\",\"data\":{}\nb", "[".repeat(128));
        let cases: [(&[u8], &[&str]); 6] = [
            (b"", &[]),
            (b"\xef\xbb\xbf\r\n", &[]),
            ("\u{feff}a\r\n\n \t\r\né\nc".as_bytes(), &["1 a", "4 é", "5 c"]),
            (b"a\xff\nb\n", &["1: invalid UTF-8 at byte 2", "2 b"]),
            (b"\n{\"stream\": \"s\", \xff", &["2: invalid UTF-8 at byte 17"]),
            (deep.as_bytes(), &["1: JSON nesting is over 128 deep", "2 b"]),
        ];
        for (input, expected) in cases {
            for capacity in [1, 2, 4096] {
                assert_eq!(read_all(BufReader::with_capacity(capacity, input)), expected);
            }
        }
    }

    #[test]
    fn the_length_limit_is_exact_and_the_next_line_survives() {
        let too_long = "1: the line is longer than 16 MiB";
        for (extra, expected) in [("\r", "1 16777216 bytes"), ("x", too_long), ("x\r", too_long), ("xxxxx", too_long)] {
            let input = format!("\u{feff}{}{extra}\nb", "x".repeat(MAX_LINE_BYTES));
            assert_eq!(read_all(input.as_bytes()), [expected, "2 b"]);
        }
    }

    #[test]
    fn an_endless_line_is_refused() {
        let mut lines = Lines::new(BufReader::new(br#"{"stream":"s","data":""#.chain(io::repeat(b'x'))));
        assert_eq!(lines.next_line().unwrap().unwrap().fault.unwrap().message, "the line is longer than 16 MiB");
    }

    #[test]
    fn a_whole_line_does_not_wait_for_more_input() {
        let mut later = Cursor::new("b\n");
        assert_eq!(Lines::new(b"abc\n".chain(&mut later)).next_line().unwrap().unwrap().text, "abc");
        assert_eq!(later.position(), 0);
    }

    #[test]
    fn only_open_brackets_outside_strings_count() {
        let open = |count| "[".repeat(count);
        for (text, allowed) in [
            (format!("{}{}[]", open(128), "]".repeat(128)), true),
            (open(129), false),
            ("{},".repeat(500), true),
            (format!(r#""\"{}""#, open(500)), true),
            (format!(r#""\\"{}"#, open(129)), false),
            (format!("]]]{}", open(129)), false),
        ] {
            assert_eq!(check_depth(&text).is_ok(), allowed, "{text}");
        }
    }

    #[test]
    fn only_whole_values_are_seen() {
        for (line, expected) in [
            (r#"{"a":{"id":"x""#, Some(r#"{"a":{"id":"x"}}"#)),
            (r#"{"a":1,"id":12"#, Some(r#"{"a":1}"#)),
            (r#"{"a":1,"id":"x,}\""#, Some(r#"{"a":1}"#)),
            (r#"{"id":12}}oops"#, Some(r#"{"id":12}"#)),
            ("id,name", None),
        ] {
            assert_eq!(salvage_object(line).as_deref(), expected, "{line}");
        }
    }
}
