//! Opens CSV and TSV for [`table`] to read. The input is spooled so that it can be read again, to a temporary file past
//! a megabyte. Its encoding and its delimiter are settled from its content, and where two delimiters fit the user must
//! choose.

mod rows;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::io::{BufRead, Read, Seek, Write};

use encoding_rs::{Encoding, UTF_8};
use tempfile::SpooledTempFile;

use self::rows::CsvRows;
use super::decode::{self, MAX_UNPACKED_MIB, unspooled};
use super::lines::{MAX_LINE_BYTES, MAX_LINE_MIB};
use super::records::RecordSink;
pub use super::table::Options;
use super::table::{self, Quoting, Row, RowSource, excerpt, most_common, refusal};
use crate::error::{Result, Warnings};

pub fn read(input: impl Read, options: &Options, records: &mut RecordSink<'_>) -> Result<()> {
    table::read(CsvFile::open(input, options, records.warnings())?, options, records)
}

struct CsvFile {
    input: SpooledInput,
    delimiter: u8,
    quoting: Option<Quoting>,
    /// The table starts here, which is after any `sep=` line.
    first_line: u64,
}

impl CsvFile {
    fn open(input: impl Read, options: &Options, warnings: &Warnings) -> Result<Self> {
        let mut input = SpooledInput::new(input, options.encoding, warnings)?;
        let declared = declared_delimiter(&mut input)?;
        let first_line = options.header_row.unwrap_or(1 + u64::from(declared.is_some()));
        let delimiter = match options.delimiter.or(declared) {
            Some(delimiter) => delimiter,
            None => find_delimiter(&mut input, options.quoting, first_line)?,
        };
        Ok(Self { input, delimiter, quoting: options.quoting, first_line })
    }
}

impl RowSource for CsvFile {
    fn rows_from(&mut self, line: u64) -> Result<Box<dyn Iterator<Item = Result<Row>> + '_>> {
        Ok(Box::new(self.input.rows(self.delimiter, self.quoting)?.starting_at(line.max(self.first_line))?))
    }
}

const DELIMITERS: [u8; 4] = *b",;\t|";

/// A sample holds the first rows, as one delimiter splits them.
struct Sample {
    delimiter: u8,
    rows: Vec<Row>,
}

/// A fault ends a sample early, and shows again when the table is read.
fn find_delimiter(source: &mut SpooledInput, quoting: Option<Quoting>, first_line: u64) -> Result<u8> {
    let take = |&delimiter| {
        Ok(Sample { delimiter, rows: table::sample(source.rows(delimiter, quoting)?.starting_at(first_line)?).0 })
    };
    Ok(choose(DELIMITERS.iter().map(take).collect::<Result<_>>()?)?.delimiter)
}

/// Returns the delimiter that a first line such as Excel's `sep=;` declares.
fn declared_delimiter(source: &mut SpooledInput) -> Result<Option<u8>> {
    let first = source.rows(b'\n', Some(Quoting::Double))?.next().and_then(Result::ok).filter(|row| row.line == 1);
    Ok(first.and_then(|row| match row.raw.trim_matches('"').to_ascii_lowercase().as_bytes() {
        [b's', b'e', b'p', b'=', delimiter, rest @ ..] if rest.iter().all(|byte| byte == delimiter) => Some(*delimiter),
        _ => None,
    }))
}

impl Sample {
    /// Returns how many rows the delimiter splits, how many of those have the most common width, and that width.
    fn score(&self) -> (usize, usize, usize) {
        let widths: Vec<_> = self.rows.iter().map(|row| row.cells.len()).filter(|width| *width > 1).collect();
        let (agreeing, width) = most_common(&widths);
        // A rare `;` or `|` in a file of one column is part of a value.
        let is_rare = self.delimiter != b',' && widths.len() * 2 < self.rows.len();
        if is_rare && self.rows[0].cells.len() == 1 && widths.len() < 2 {
            (0, 0, 0)
        } else {
            (widths.len(), agreeing, width)
        }
    }
}

fn choose(mut samples: Vec<Sample>) -> Result<Sample> {
    samples.sort_by_cached_key(|sample| Reverse(sample.score()));
    if let [best, rival, ..] = &samples[..]
        && best.score() == rival.score()
        && let Some(row) = best.rows.iter().find(|row| row.cells.len() > 1)
    {
        let [one, other] = [best, rival].map(|sample| char::from(sample.delimiter));
        let problem = format!("{} splits as well at {one:?} as at {other:?}", excerpt(&row.raw));
        return Err(refusal(row.line, problem, format!("Say which, as in `--delimiter {other:?}`.")));
    }
    Ok(samples.swap_remove(0))
}

const MAX_IN_MEMORY: usize = 1 << 20;
const OTHER_FORMATS: [(&[u8], &str); 4] =
    [(b"\xd0\xcf\x11\xe0", "a workbook"), (b"{\"", "JSON"), (b"<!doctype", "a web page"), (b"<html", "a web page")];

struct SpooledInput {
    spool: SpooledTempFile,
    encoding: &'static Encoding,
}

impl SpooledInput {
    pub fn new(mut input: impl Read, named: Option<&'static Encoding>, warnings: &Warnings) -> Result<Self> {
        let (mut spool, mut start) = (SpooledTempFile::new(MAX_IN_MEMORY), Vec::new());
        input.by_ref().take(16).read_to_end(&mut start).map_err(unspooled)?;
        let lower = start.trim_ascii_start().to_ascii_lowercase();
        if let Some((_, what)) = OTHER_FORMATS.iter().find(|(sign, _)| lower.starts_with(sign)) {
            return Err(refusal(1, format!("the input is {what}, not CSV"), "Save it as CSV, or name its `--format`."));
        }
        copy_lines(start.chain(input), &mut spool)?;
        spool.rewind().map_err(unspooled)?;
        let given = Encoding::for_bom(&start).map(|(marked, _)| marked).or(named);
        let encoding = given.map_or_else(|| decode::guess_encoding(&mut spool), Ok).map_err(unspooled)?;
        if given.is_none() && encoding != UTF_8 {
            let name = encoding.name();
            warnings.warn(format!("the input is not UTF-8, and is read as {name}; if that is wrong, use `--encoding`"));
        }
        Ok(Self { spool, encoding })
    }

    /// Reads the rows again from the start.
    pub fn rows(&mut self, delimiter: u8, quoting: Option<Quoting>) -> Result<CsvRows<impl BufRead>> {
        self.spool.rewind().map_err(unspooled)?;
        let (text, encoding) = decode::to_utf8(&mut self.spool, self.encoding).map_err(unspooled)?;
        Ok(CsvRows::new(text, encoding, delimiter, quoting))
    }
}

/// Copies the input, and refuses a line that is too long as soon as it is, so that an endless one cannot fill the disk.
fn copy_lines(input: impl Read, spool: &mut impl Write) -> Result<()> {
    let mut input = decode::limited(input, MAX_UNPACKED_MIB);
    let (mut line, mut length, mut ends_in_cr) = (1, 0, false);
    loop {
        let bytes = input.fill_buf().map_err(unspooled)?;
        let count = bytes.len();
        if count == 0 {
            return Ok(());
        }
        line += line_endings(bytes) - u64::from(ends_in_cr && bytes[0] == b'\n');
        ends_in_cr = bytes.ends_with(b"\r");
        length = memchr::memrchr2(b'\r', b'\n', bytes).map_or(length + count, |ending| count - ending - 1);
        if length > MAX_LINE_BYTES {
            let problem = format!("the row is longer than {MAX_LINE_MIB} MiB");
            return Err(refusal(line, problem, "Check that the input is CSV, and drop very large fields."));
        }
        spool.write_all(bytes).map_err(unspooled)?;
        input.consume(count);
    }
}

/// Counts line endings. CR, LF and CRLF each count once.
pub fn line_endings(bytes: &[u8]) -> u64 {
    memchr::memchr2_iter(b'\r', b'\n', bytes).filter(|at| !bytes[*at..].starts_with(b"\r\n")).count() as u64
}
