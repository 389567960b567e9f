//! Splits text into rows of fields, without padding or empty rows. `csv_core` accepts anything, so each field's quoting
//! is checked against its raw text: a stray quote must not swallow the rows after it.

use std::io::BufRead;

use compact_str::CompactString;
use csv_core::ReadFieldResult;
use encoding_rs::Encoding;

use super::line_endings;
use crate::error::Result;
use crate::sources::decode::{NAME_ENCODING, has_undecodable, unspooled};
use crate::sources::lines::{MAX_LINE_BYTES, MAX_LINE_MIB};
use crate::sources::table::{Form, Quoting, Row, excerpt, refusal};

/// A tab can have at most this many columns.
const MAX_COLUMNS: usize = 18_278;
const MEND_QUOTES: &str = "Put the field in quotes and double each quote inside it, or check `--delimiter`. If fields are never quoted, pass `--quoting none`.";

pub struct CsvRows<R> {
    input: R,
    /// The input was in this encoding before it became UTF-8.
    encoding: &'static Encoding,
    parser: csv_core::Reader,
    delimiter: u8,
    quoting: Option<Quoting>,
    line: u64,
    raw: Vec<u8>,
    field: Vec<u8>,
}

impl<R: BufRead> CsvRows<R> {
    pub fn new(input: R, encoding: &'static Encoding, delimiter: u8, quoting: Option<Quoting>) -> Self {
        let parser =
            csv_core::ReaderBuilder::new().delimiter(delimiter).quoting(quoting != Some(Quoting::None)).build();
        Self { input, encoding, parser, delimiter, quoting, line: 1, raw: Vec::new(), field: vec![0; 256] }
    }

    /// Passes over the lines before `line`, whatever their quotes.
    pub fn starting_at(mut self, line: u64) -> Result<Self> {
        while self.line < line && self.peek()?.is_some() {
            if !self.skip_ending()? {
                self.input.consume(1);
            }
        }
        Ok(self)
    }

    fn peek(&mut self) -> Result<Option<u8>> {
        Ok(self.input.fill_buf().map_err(unspooled)?.first().copied())
    }

    fn skip(&mut self, byte: u8) -> Result<bool> {
        let found = self.peek()? == Some(byte);
        self.input.consume(found.into());
        Ok(found)
    }

    fn skip_ending(&mut self) -> Result<bool> {
        let found = self.skip(b'\r')? | self.skip(b'\n')?;
        self.line += u64::from(found);
        Ok(found)
    }

    fn read(&mut self) -> Result<Option<Row>> {
        let mut after_gap = false;
        loop {
            self.raw.clear();
            self.skip_padding()?;
            if self.peek()?.is_none() {
                return Ok(None);
            }
            if !self.skip_ending()? {
                let row = self.row()?;
                if row.filled_width() > 0 {
                    return Ok(Some(Row { after_gap, ..row }));
                }
            }
            after_gap = true;
        }
    }

    /// Without this, a quote after a space would not open a field.
    fn skip_padding(&mut self) -> Result<()> {
        while let Some(byte @ (b' ' | b'\t')) = self.peek()?
            && byte != self.delimiter
            && self.raw.len() <= MAX_LINE_BYTES
        {
            self.raw.push(byte);
            self.input.consume(1);
        }
        Ok(())
    }

    fn row(&mut self) -> Result<Row> {
        let mut row = Row { line: self.line, ..Row::default() };
        loop {
            self.skip_padding()?;
            let start = self.raw.len();
            let (length, ends_row, ends_input) = self.parse_field()?;
            let raw = &self.raw[start..self.raw.len() - usize::from(!ends_input)];
            row.cells.push(self.cell(raw, &self.field[..length], ends_input)?);
            let is_quoted = raw.starts_with(b"\"");
            row.forms.push(Form::Field { delimiter: self.delimiter, is_quoted });
            self.line += if is_quoted { line_endings(raw) } else { 0 };
            if row.cells.len() > MAX_COLUMNS {
                return Err(refusal(
                    row.line,
                    "the row has more fields than a tab has columns",
                    "Check `--delimiter`.",
                ));
            }
            if ends_row {
                row.has_ending = !ends_input;
                break;
            }
        }
        if row.has_ending && self.raw.pop() == Some(b'\r') {
            self.skip(b'\n')?;
        }
        self.line += 1;
        row.raw = String::from_utf8_lossy(&self.raw).into_owned();
        Ok(row)
    }

    /// Parses one field into `self.field`. Returns its length, whether it ends the row, and whether it ends the input.
    fn parse_field(&mut self) -> Result<(usize, bool, bool)> {
        let mut length = 0;
        loop {
            let bytes = self.input.fill_buf().map_err(unspooled)?;
            let (result, read, written) = self.parser.read_field(bytes, &mut self.field[length..]);
            let ends_input = bytes.is_empty();
            self.raw.extend(&bytes[..read]);
            self.input.consume(read);
            length += written;
            if self.raw.len() > MAX_LINE_BYTES {
                let problem = format!("the row is longer than {MAX_LINE_MIB} MiB, or a quote is never closed");
                return Err(refusal(self.line, problem, MEND_QUOTES));
            }
            match result {
                ReadFieldResult::InputEmpty => {}
                ReadFieldResult::OutputFull => self.field.resize(self.field.len() * 2, 0),
                ReadFieldResult::Field { record_end } => return Ok((length, record_end, ends_input)),
                ReadFieldResult::End => return Ok((length, true, true)),
            }
        }
    }

    fn cell(&self, raw: &[u8], parsed: &[u8], ends_input: bool) -> Result<CompactString> {
        let text =
            str::from_utf8(raw).ok().filter(|text| !text.contains('\0') && !has_undecodable(text, self.encoding));
        let (Some(raw), Ok(parsed)) = (text, str::from_utf8(parsed)) else {
            let (shown, encoding) = (excerpt(&String::from_utf8_lossy(raw)), self.encoding.name());
            let problem = format!("{shown} is damaged, or in another encoding than {encoding}");
            return Err(refusal(self.line, problem, NAME_ENCODING));
        };
        let bare = raw.trim_matches(|letter: char| letter.is_whitespace() || matches!(letter, '\u{feff}' | '\u{1a}'));
        if !raw.starts_with('"') || self.quoting == Some(Quoting::None) {
            return Ok(strip_excel_guard(bare).into());
        }
        let quotes = |text: &str| text.matches('"').count();
        if bare.ends_with('"') && quotes(bare) == 2 + 2 * quotes(parsed) {
            self.refuse_stray_quotes(bare)?;
            let text = parsed.strip_suffix(&raw[bare.len()..]).unwrap_or(parsed);
            return Ok(if text.trim().is_empty() { "" } else { strip_excel_guard(text) }.into());
        }
        if ends_input && quotes(bare) % 2 == 1 {
            let problem = format!("the input is cut off, or the quote that opens {} is never closed", excerpt(bare));
            return Err(refusal(self.line, problem, format!("Check that the export finished. {MEND_QUOTES}")));
        }
        // A program that never quotes can write a field such as `"Big" Joe`.
        if !bare.ends_with('"') && !bare.contains([self.delimiter.into(), '\r', '\n']) {
            return Ok(bare.into());
        }
        Err(refusal(self.line, format!("the quotes in {} do not pair up", excerpt(bare)), MEND_QUOTES))
    }

    /// Many programs write tabs or pipes and never quote. There, two stray quotes would make one field of several rows.
    fn refuse_stray_quotes(&self, field: &str) -> Result<()> {
        let spans_rows = field.contains(char::from(self.delimiter)) && field.contains(['\r', '\n']);
        if !spans_rows || !b"\t|".contains(&self.delimiter) || self.quoting.is_some() {
            return Ok(());
        }
        let problem = format!("{} could be one quoted field, or several rows with stray quotes", excerpt(field));
        Err(refusal(self.line, problem, "Say which with `--quoting double` or `--quoting none`."))
    }
}

/// Exports write `="007"` to stop Excel from dropping the zeros.
fn strip_excel_guard(text: &str) -> &str {
    text.strip_prefix("=\"")
        .and_then(|rest| rest.strip_suffix('"'))
        .filter(|inner| !inner.contains('"'))
        .unwrap_or(text)
}

impl<R: BufRead> Iterator for CsvRows<R> {
    type Item = Result<Row>;

    fn next(&mut self) -> Option<Result<Row>> {
        self.read().transpose()
    }
}
