//! Splits CSV and TSV into rows, for [`table`] to read.

mod delimiter;
mod rows;
mod source;
#[cfg(test)]
mod tests;

use std::io::Read;

use self::source::SpooledInput;
use super::records::RecordSink;
pub use super::table::Options;
use super::table::{self, Quoting, Row, RowSource};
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
        let declared = delimiter::declared_delimiter(&mut input)?;
        let first_line = options.header_row.unwrap_or(1 + u64::from(declared.is_some()));
        let delimiter = match options.delimiter.or(declared) {
            Some(delimiter) => delimiter,
            None => delimiter::find_delimiter(&mut input, options.quoting, first_line)?,
        };
        Ok(Self { input, delimiter, quoting: options.quoting, first_line })
    }
}

impl RowSource for CsvFile {
    fn rows_from(&mut self, line: u64) -> Result<Box<dyn Iterator<Item = Result<Row>> + '_>> {
        Ok(Box::new(self.input.rows(self.delimiter, self.quoting)?.starting_at(line.max(self.first_line))?))
    }
}
