//! The flags for CSV files and workbooks, which `sync` takes and a scheduled source lists in the config.

use clap::{Args, FromArgMatches};
use encoding_rs::Encoding;

use crate::model::notation::{DateOrder, DecimalMark};
use crate::sources::table::{Options, Quoting};

#[derive(Args, Clone)]
#[command(next_help_heading = "CSV and workbooks (each is worked out from the input if it is left out)")]
pub struct CsvFlags {
    /// What separates fields: one character, or `tab`
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    delimiter: Option<u8>,
    /// Whether fields are quoted
    #[arg(long, value_name = "STYLE")]
    quoting: Option<Quoting>,
    /// Such as utf-8, windows-1250 or shift_jis; a byte-order mark wins over it
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    encoding: Option<&'static Encoding>,
    /// The sheet of a workbook to read
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    /// The decimal mark
    #[arg(long, value_name = "MARK")]
    decimal: Option<DecimalMark>,
    /// How to read a date such as 01/02/2024
    #[arg(long, value_name = "ORDER")]
    date_order: Option<DateOrder>,
    /// The line that has the column names, counted from 1
    #[arg(long, value_name = "LINE", value_parser = clap::value_parser!(u64).range(1..))]
    header_row: Option<u64>,
    /// How many rows at the end, not counting empty ones, are not records
    #[arg(long, value_name = "N")]
    footer_rows: Option<u8>,
}

impl CsvFlags {
    pub fn to_options(&self) -> Options {
        let Self { delimiter, quoting, encoding, sheet, decimal, date_order, header_row, footer_rows } = self.clone();
        Options { delimiter, quoting, encoding, sheet, decimal, date_order, header_row, footer_rows }
    }
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => Err("give one ASCII character other than a quote, or `tab`"),
    }
}

fn encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("give a name such as utf-8, utf-16le, windows-1252, macintosh or shift_jis")
}

/// Parses the CSV flags that a config gives a scheduled source. An error is the first line of clap's message.
pub fn parse_csv_flags(words: Vec<String>) -> Result<Options, String> {
    let command = CsvFlags::augment_args(clap::Command::new("csv").no_binary_name(true).disable_help_flag(true));
    let options = command.try_get_matches_from(words).and_then(|matches| CsvFlags::from_arg_matches(&matches));
    options
        .map(|flags| flags.to_options())
        .map_err(|cause| cause.to_string().lines().next().unwrap_or("").trim_start_matches("error: ").to_owned())
}
