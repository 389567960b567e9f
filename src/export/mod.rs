//! Reads a tab's records back, with people's cells. It only reads, and holds one page at a time.

mod changes;
mod csv;
mod date_formats;
mod departed;
mod ledger;
mod names;
mod page;
mod reader;

pub use self::changes::Changes;
pub use self::csv::CsvLines;
pub use self::page::Record;
pub use self::reader::Export;
