//! Splits input into JSON values: JSON Lines, values one after another, or the elements of a top-level array. It holds
//! one value at most and never waits for the next. It only finds where a value ends; the caller parses it.

pub mod plain;

use std::borrow::Cow;
use std::io::{self, BufRead};

use encoding_rs::Encoding;

use super::decode::{self, NAME_ENCODING, Peeked};
use super::lines::{Line, MAX_DEPTH, MAX_LINE_BYTES, MAX_LINE_MIB, escaped, kept_part, too_deep, unreadable};
use crate::error::{Error, ErrorKind, Result};

#[derive(Clone, Copy, PartialEq)]
enum ParserState {
    /// Only arrays have come so far, so the next array is a list of records too.
    BetweenArrays,
    BetweenValues,
    InArray {
        opened: u64,
        wants_comma: bool,
    },
    /// The reader is in the rest of a bad line.
    InBadLine,
    /// The reader is in the rest of a bad value of several lines, which lasts until a line starts with a brace.
    InBadBlock,
}

/// A defect is the reason why the end of a value cannot be found.
#[derive(Clone, Copy)]
enum Defect {
    CutOff,
    TooLong,
    TooDeep,
    OpenString(usize),
    Unexpected(usize),
}

pub struct Documents<R> {
    reader: Peeked<R>,
    encoding: &'static Encoding,
    buffer: Vec<u8>,
    /// The unread part of `buffer` starts here. All other offsets count from here.
    start: usize,
    line: u64,
    /// How many bytes of white space lie between the start of the line and the value.
    indent: usize,
    position: ParserState,
    ended: bool,
    /// A value may be a Kafka message's key, with the message's value after it.
    has_keys: bool,
}

impl<R: BufRead> Documents<R> {
    pub fn new(reader: R, encoding: &'static Encoding) -> Result<Self> {
        let (reader, encoding) = decode::to_utf8(reader, encoding).map_err(unreadable)?;
        Ok(Self {
            reader,
            encoding,
            buffer: Vec::new(),
            start: 0,
            line: 1,
            indent: 0,
            position: ParserState::BetweenArrays,
            ended: false,
            has_keys: false,
        })
    }

    /// Makes a value that a separator follows come with the rest of its line. It then waits for each line to go on or end.
    pub fn with_keys(self) -> Self {
        Self { has_keys: true, ..self }
    }

    /// Waits for more than white space. Returns whether the input ended first.
    pub fn is_at_end(&mut self) -> Result<bool> {
        self.skip_space()?;
        Ok(self.byte(0)?.is_none())
    }

    /// Returns the next value, with the line where it starts. An error means that the input cannot be read any further.
    pub fn next(&mut self) -> Result<Option<Line<'_>>> {
        self.leave_bad_value()?;
        loop {
            self.skip_space()?;
            self.position = match (self.position, self.byte(0)?) {
                (ParserState::InArray { opened, .. }, None) => {
                    self.position = ParserState::BetweenArrays;
                    let fault = cut_off(&format!("the array that opens on line {opened}"));
                    return Ok(Some(Line { number: self.line, text: "".into(), fault: Some(fault) }));
                }
                (_, None) => return Ok(None),
                (ParserState::BetweenArrays, Some(b'[')) => {
                    ParserState::InArray { opened: self.line, wants_comma: false }
                }
                (ParserState::InArray { .. }, Some(b']')) => ParserState::BetweenArrays,
                (ParserState::InArray { opened, wants_comma: true }, Some(b',')) => {
                    ParserState::InArray { opened, wants_comma: false }
                }
                (ParserState::InArray { wants_comma: true, .. }, Some(_)) => {
                    return Err(self.fatal(Defect::Unexpected(0)));
                }
                (ParserState::InArray { opened, .. }, Some(_)) => return self.element(opened).map(Some),
                (_, Some(first)) => return self.value(first).map(Some),
            };
            self.advance(1);
        }
    }

    fn element(&mut self, opened: u64) -> Result<Line<'_>> {
        self.position = ParserState::InArray { opened, wants_comma: true };
        match self.value_length()? {
            Ok(length) => Ok(self.take(length, None)),
            Err(Defect::CutOff) => {
                self.position = ParserState::BetweenArrays;
                Ok(self.take(self.unread().len(), Some(self.explain(Defect::CutOff))))
            }
            // Nothing tells where the next element starts.
            Err(defect) => Err(self.fatal(defect)),
        }
    }

    fn value(&mut self, first: u8) -> Result<Line<'_>> {
        self.position = ParserState::BetweenValues;
        let measured = match first {
            b'{' | b'[' => match self.value_length()? {
                Ok(length) if self.is_key(length)? => self.line_length()?,
                measured => measured.and_then(|length| self.check_what_follows(length)),
            },
            _ => self.line_length()?,
        };
        let defect = match measured {
            Ok(length) => return Ok(self.take(length, None)),
            Err(defect) => defect,
        };
        let (fault, first_line) = (self.explain(defect), self.find(0, line_end)?);
        let (head, rest) = self.unread().split_at(first_line);
        let next_indent = rest.iter().skip(1).take_while(|byte| matches!(byte, b' ' | b'\t')).count();
        let is_block = head.trim_ascii().len() == 1 || next_indent > self.indent;
        let length = match is_block {
            true => memchr::memmem::find(self.unread(), b"\n{").unwrap_or(self.unread().len().saturating_sub(1)),
            false => first_line,
        };
        self.position = if is_block { ParserState::InBadBlock } else { ParserState::InBadLine };
        Ok(self.take(length, Some(fault)))
    }

    fn line_length(&mut self) -> Result<Result<usize, Defect>> {
        let length = self.find(0, line_end)?;
        // Without a line ending, a message that is cut off after its key would pass for a tombstone.
        let lacks_value = self.has_keys && matches!(self.unread().last(), Some(b'\t' | b':' | b'|'));
        Ok(match length {
            _ if length > MAX_LINE_BYTES => Err(Defect::TooLong),
            _ if lacks_value && length == self.unread().len() => Err(Defect::CutOff),
            _ => Ok(length),
        })
    }

    fn is_key(&mut self, length: usize) -> Result<bool> {
        if !self.has_keys || line_end(&self.unread()[..length]).is_some() {
            return Ok(false);
        }
        let next = self.find(length, |bytes| bytes.iter().position(|byte| *byte != b' '))?;
        Ok(self.unread().get(next).is_some_and(|byte| b"\t:|-,;=nN".contains(byte)))
    }

    /// Checks the text after a value, since a stray brace ends a record early. It never waits for more input.
    fn check_what_follows(&self, length: usize) -> Result<usize, Defect> {
        let after = &self.unread()[length..];
        match after.iter().position(|byte| !matches!(byte, b' ' | b'\t')) {
            Some(gap) if matches!(after[gap], b',' | b'}' | b']' | b'"' | b':') => {
                Err(Defect::Unexpected(length + gap))
            }
            _ => Ok(length),
        }
    }

    /// Finds the length of the next value. It knows enough grammar to notice a record that begins inside a cut-off one.
    fn value_length(&mut self) -> Result<Result<usize, Defect>> {
        if !matches!(self.byte(0)?, Some(b'{' | b'[' | b'"')) {
            let length = self.find(0, |bytes| bytes.iter().position(|byte| b",]{[\" \t\r\n".contains(byte)))?;
            return Ok(match length {
                0 => Err(Defect::Unexpected(0)),
                _ if length > MAX_LINE_BYTES => Err(Defect::TooLong),
                _ if length == self.unread().len() => Err(Defect::CutOff),
                _ => Ok(length),
            });
        }
        let (mut closers, mut depth) = ([0; MAX_DEPTH], 0);
        let (mut offset, mut in_string, mut value_may_start) = (0, false, true);
        loop {
            if in_string {
                offset = self.find(offset, |bytes| memchr::memchr3(b'"', b'\\', b'\n', bytes))?;
            }
            if offset >= MAX_LINE_BYTES {
                return Ok(Err(Defect::TooLong));
            }
            let Some(byte) = self.byte(offset)? else { return Ok(Err(Defect::CutOff)) };
            match byte {
                b'\n' if in_string => return Ok(Err(Defect::OpenString(offset))),
                b'\\' if in_string => offset += usize::from(self.byte(offset + 1)?.is_some_and(|next| next != b'\n')),
                b'"' => (in_string, value_may_start) = (!in_string, false),
                b'{' | b'[' if !value_may_start => return Ok(Err(Defect::Unexpected(offset))),
                b'{' | b'[' if depth == MAX_DEPTH => return Ok(Err(Defect::TooDeep)),
                b'{' | b'[' => {
                    closers[depth] = if byte == b'{' { b'}' } else { b']' };
                    (depth, value_may_start) = (depth + 1, byte == b'[');
                }
                b'}' | b']' if closers[depth - 1] != byte => return Ok(Err(Defect::Unexpected(offset))),
                b'}' | b']' => (depth, value_may_start) = (depth - 1, false),
                b':' => value_may_start = true,
                b',' => value_may_start = closers[depth - 1] == b']',
                b' ' | b'\t' | b'\r' | b'\n' => {}
                _ => value_may_start = false,
            }
            offset += 1;
            if depth == 0 && !in_string {
                return Ok(Ok(offset));
            }
        }
    }

    fn explain(&self, defect: Defect) -> Error {
        let line_of = |offset: usize| self.line + newlines(&self.unread()[..offset]);
        let malformed = |problem: String| {
            Error::new(ErrorKind::Input, format!("not valid JSON: {problem}"))
                .advise("The record is malformed or cut off. Mend it at its source.")
        };
        match defect {
            Defect::CutOff => cut_off("this JSON value"),
            Defect::TooLong => {
                Error::new(ErrorKind::Input, format!("the JSON value is longer than {MAX_LINE_MIB} MiB"))
                    .advise("Send one record a line or an array of records, and drop very large fields.")
            }
            Defect::TooDeep => too_deep(),
            Defect::OpenString(offset) => {
                malformed(format!("a string is still open at the end of line {}", line_of(offset)))
            }
            Defect::Unexpected(offset) => malformed(format!(
                "unexpected `{}` on line {}",
                escaped(&self.unread()[offset..=offset]),
                line_of(offset)
            )),
        }
    }

    fn fatal(&self, defect: Defect) -> Error {
        self.explain(defect).at(format_args!("line {}", self.line))
    }

    fn take(&mut self, length: usize, fault: Option<Error>) -> Line<'_> {
        let number = self.line;
        self.advance(length);
        let whole = kept_part(&self.buffer[self.start - length..self.start]);
        let bytes = whole.trim_ascii_end();
        // A tab after a key stands before an empty value.
        let bytes = &whole[..bytes.len() + usize::from(self.has_keys && whole.get(bytes.len()) == Some(&b'\t'))];
        let mut line = Line::new(number, bytes, fault);
        // Only text that is valid UTF-8 is borrowed.
        if let Cow::Borrowed(text) = line.text
            && ((number == 1 && text.contains('\0')) || decode::has_undecodable(text, self.encoding))
        {
            let problem = format!("the input is damaged, or is not {}", self.encoding.name());
            line.fault = Some(Error::new(ErrorKind::Input, problem).advise(NAME_ENCODING));
        }
        line
    }

    fn leave_bad_value(&mut self) -> Result<()> {
        while matches!(self.position, ParserState::InBadLine | ParserState::InBadBlock) && self.byte(0)?.is_some() {
            let end = line_end(self.unread());
            self.advance(end.map_or(self.unread().len(), |end| end + 1));
            if end.is_some() && (self.position == ParserState::InBadLine || self.byte(0)? == Some(b'{')) {
                self.position = ParserState::BetweenValues;
            }
        }
        Ok(())
    }

    /// Skips white space, and the marks that RFC 7464 and DOS leave between values.
    fn skip_space(&mut self) -> Result<()> {
        self.indent = 0;
        loop {
            match self.byte(0)? {
                Some(b' ' | b'\t') => self.indent += 1,
                Some(b'\r' | b'\n' | 0x1e | 0x1a) => self.indent = 0,
                _ => return Ok(()),
            }
            self.advance(1);
        }
    }

    fn unread(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    fn advance(&mut self, count: usize) {
        self.line += newlines(&self.unread()[..count]);
        self.start += count;
    }

    fn byte(&mut self, offset: usize) -> Result<Option<u8>> {
        while offset >= self.unread().len() && self.fill()? {}
        Ok(self.unread().get(offset).copied())
    }

    /// Returns where `search` first matches. Without a match, it returns the end of the input or an offset past the
    /// limit.
    fn find(&mut self, mut from: usize, search: impl Fn(&[u8]) -> Option<usize>) -> Result<usize> {
        loop {
            if let Some(found) = search(&self.unread()[from..]) {
                return Ok(from + found);
            }
            from = self.unread().len();
            if from > MAX_LINE_BYTES || !self.fill()? {
                return Ok(from);
            }
        }
    }

    /// Reads more input into the buffer. Returns false at the end of input.
    fn fill(&mut self) -> Result<bool> {
        if !self.ended {
            self.buffer.drain(..std::mem::take(&mut self.start));
            let bytes = match self.reader.fill_buf() {
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => return Ok(true),
                bytes => bytes.map_err(unreadable)?,
            };
            let count = bytes.len();
            self.buffer.extend(bytes);
            self.reader.consume(count);
            self.ended = count == 0;
        }
        Ok(!self.ended)
    }
}

fn line_end(bytes: &[u8]) -> Option<usize> {
    memchr::memchr(b'\n', bytes)
}

fn newlines(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}

fn cut_off(what: &str) -> Error {
    Error::new(ErrorKind::Input, format!("the input is cut off: it ends inside {what}"))
        .advise("Check that the export or the download finished.")
}

#[cfg(test)]
mod tests;
