//! Reads a table as people save it, from a CSV file or a worksheet. All of it is analyzed before its first row is sent,
//! so a table that is cut off or can be read in two ways changes nothing.
//!
//! [`header`] and [`footer`] find the records, [`column`] learns what each column holds, and [`reading`] makes the cells.

mod candidates;
mod column;
mod footer;
mod header;
mod numbers;
mod passes;
mod reading;
mod row;

use encoding_rs::Encoding;

pub use self::candidates::ValueFormat;
pub use self::header::{most_common, sample};
pub use self::passes::{Table, Target};
pub use self::row::{Form, Row, RowSource};
use super::format::Format;
use super::records::RecordSink;
use crate::error::{Error, ErrorKind, Result};
use crate::model::notation::{DateOrder, DecimalMark};

/// What the user says of a CSV file or a workbook. Whatever is `None` is worked out from the input.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    pub delimiter: Option<u8>,
    pub quoting: Option<Quoting>,
    pub encoding: Option<&'static Encoding>,
    pub sheet: Option<String>,
    pub decimal: Option<DecimalMark>,
    pub date_order: Option<DateOrder>,
    /// The line with the column names is counted from 1.
    pub header_row: Option<u64>,
    pub footer_rows: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quoting {
    /// A field may be in double quotes, and then may hold delimiters and line breaks.
    Double,
    /// A quote is a character like any other.
    None,
}

impl Options {
    /// Refuses flags that would have no effect.
    pub fn check(&self, format: Format) -> Result<()> {
        if self.sheet.is_some() && format != Format::Xlsx {
            return Err(Error::new(ErrorKind::Config, "`--sheet` is given, but the input is not read as a workbook")
                .advise("Add `--format xlsx`, or drop the flag. `--stream` names the tab to write."));
        }
        let is_about_text = self.delimiter.is_some() || self.quoting.is_some() || self.encoding.is_some();
        if format == Format::Csv || (format == Format::Xlsx && !is_about_text) || *self == Self::default() {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Config, "a CSV flag is given, but the input is not read as CSV")
            .advise("Add `--format csv`, or drop the flag."))
    }
}

pub fn read(source: impl RowSource, options: &Options, records: &mut RecordSink<'_>) -> Result<()> {
    let target = Target { stream: records.stream(None)?, held: records.held_kinds()?, notations: records.notations()? };
    let Some(mut table) = Table::analyze(source, options, &target)? else {
        return records.refuse_empty_replace();
    };
    records.declare_columns(table.names(), table.notations())?;
    table.for_each(|row, fields| match fields {
        Ok(fields) => records.send_row(row.line, &row.raw, &fields),
        Err(error) => records.reject(None, row.line, &row.raw, error),
    })
}

pub fn refusal(line: u64, problem: impl Into<String>, advice: impl Into<String>) -> Error {
    Error::new(ErrorKind::Input, problem).advise(advice).at(format_args!("line {line}"))
}

/// Quotes the start of a value or a line, for a message.
pub fn excerpt(text: &str) -> String {
    let end = text.floor_char_boundary(60);
    format!("{:?}{}", &text[..end], if end < text.len() { "…" } else { "" })
}
