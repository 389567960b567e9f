//! Reads a table as people save it, from a CSV file or a worksheet. All of it is analyzed before its first row is sent,
//! so a table that is cut off or can be read in two ways changes nothing.
//!
//! [`header`], [`totals`] and [`footer`] find the records, [`column`] learns what each column holds, and [`reading`] makes the cells.

mod candidates;
mod column;
mod footer;
mod header;
mod numbers;
mod passes;
mod reading;
mod totals;

use std::sync::Arc;

use clap::{Args, FromArgMatches, ValueEnum};
use compact_str::CompactString;
use encoding_rs::Encoding;

pub use self::header::{most_common, sample};
pub use self::passes::{AnalyzedTable, TargetTab};
use super::format::Format;
use super::records::RecordSink;
use crate::error::{Error, ErrorKind, Result};
use crate::model::notation::{DateOrder, DecimalMark, Unit};

/// The flags for CSV files and workbooks, which `sync` takes and a scheduled source lists in the config.
#[derive(Args, Clone, Debug, Default, PartialEq)]
#[command(next_help_heading = "CSV and workbooks (each is worked out from the input if it is left out)")]
pub struct Options {
    /// What separates fields: one character, or `tab`
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    pub delimiter: Option<u8>,
    /// Whether fields are quoted
    #[arg(long, value_name = "STYLE")]
    pub quoting: Option<Quoting>,
    /// Such as utf-8, windows-1250 or shift_jis, for JSON too; a byte-order mark wins over it
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    pub encoding: Option<&'static Encoding>,
    /// The sheet of a workbook to read
    #[arg(long, value_name = "NAME")]
    pub sheet: Option<String>,
    /// The decimal mark
    #[arg(long, value_name = "MARK")]
    pub decimal: Option<DecimalMark>,
    /// How to read a date such as 01/02/2024
    #[arg(long, value_name = "ORDER")]
    pub date_order: Option<DateOrder>,
    /// The line that has the column names, counted from 1
    #[arg(long, value_name = "LINE", value_parser = clap::value_parser!(u64).range(1..))]
    pub header_row: Option<u64>,
    /// The columns' names, for input that has no header
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub names: Vec<String>,
    /// The first of the hundred years that two digits stand for, such as 1930
    #[arg(long, value_name = "YEAR", value_parser = clap::value_parser!(i16).range(1800..=2100))]
    pub years_from: Option<i16>,
    /// What to do with rows that may be totals
    #[arg(long, value_name = "ACTION")]
    pub totals: Option<Totals>,
    /// How many rows at the end, not counting empty ones, are not records
    #[arg(long, value_name = "N")]
    pub footer_rows: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Quoting {
    /// A field may be in double quotes
    Double,
    /// A quote is a character like any other
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Totals {
    /// Leave them out
    Drop,
    /// Store them, and every other total, as records
    Keep,
}

/// [`Options`], with the words that they were typed as, so that a config can be given the same.
pub struct Flags {
    pub options: Options,
    pub words: Vec<String>,
}

impl FromArgMatches for Flags {
    fn from_arg_matches(matches: &clap::ArgMatches) -> Result<Self, clap::Error> {
        let command = Options::augment_args(clap::Command::new("csv"));
        let as_words = |flag: &clap::Arg| {
            let values: Vec<_> = matches.get_raw(flag.get_id().as_str())?.map(|it| it.to_string_lossy()).collect();
            Some([format!("--{}", flag.get_long()?), values.join(",")])
        };
        let words = command.get_arguments().filter_map(as_words).flatten().collect();
        Ok(Self { options: Options::from_arg_matches(matches)?, words })
    }

    fn update_from_arg_matches(&mut self, matches: &clap::ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

impl Args for Flags {
    fn augment_args(command: clap::Command) -> clap::Command {
        Options::augment_args(command)
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Options::augment_args_for_update(command)
    }
}

impl Options {
    /// Parses the flags that a config gives a scheduled source. An error is the first line of clap's message.
    pub fn from_flags(words: Vec<String>) -> Result<Self, String> {
        let command = Self::augment_args(clap::Command::new("csv").no_binary_name(true).disable_help_flag(true));
        let options = command.try_get_matches_from(words).and_then(|matches| Self::from_arg_matches(&matches));
        options.map_err(|cause| cause.to_string().lines().next().unwrap_or("").trim_start_matches("error: ").to_owned())
    }

    /// Refuses flags that would have no effect.
    pub fn check(&self, format: Format) -> Result<()> {
        let is_in_vain = match format {
            Format::Zip => false,
            Format::Csv => self.sheet.is_some(),
            Format::Xlsx => self.delimiter.is_some() || self.quoting.is_some() || self.encoding.is_some(),
            Format::Parquet => *self != Self::default(),
            _ => *self != Self { encoding: self.encoding, ..Self::default() },
        };
        let meant = if self.sheet.is_some() && format != Format::Xlsx { "xlsx" } else { "csv" };
        let error =
            Error::new(ErrorKind::Config, format!("a flag for {meant} is given, but the input has another format"));
        if is_in_vain { Err(error.advise(format!("Add `--format {meant}`, or drop the flag."))) } else { Ok(()) }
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

pub fn read(source: impl RowSource, options: &Options, records: &mut RecordSink<'_>) -> Result<()> {
    let target =
        TargetTab { stream: records.stream(None)?, held: records.held_kinds()?, notations: records.notations()? };
    let Some(mut table) = AnalyzedTable::analyze(source, options, &target, records.warnings())? else {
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

/// A table is read more than once, so its rows can start again at any line.
pub trait RowSource {
    /// Empty rows are left out.
    fn rows_from(&mut self, line: u64) -> Result<Box<dyn Iterator<Item = Result<Row>> + '_>>;

    fn is_hidden(&self, _column: usize) -> bool {
        false
    }
}

/// What the file says of a cell, beside its text.
#[derive(Clone, Debug, PartialEq)]
pub enum Form {
    Untyped,
    /// It is a field of a CSV file.
    Field {
        delimiter: u8,
        is_quoted: bool,
    },
    /// A workbook holds it as text.
    Text,
    /// A workbook holds it as a number, and shows it with this unit. The cell's text is its literal.
    Number(Option<Arc<Unit>>),
    /// A workbook holds it as a date. The cell's text is ISO 8601.
    Date,
}

#[derive(Clone, Debug, Default)]
pub struct Row {
    /// The row starts on this line, counted from 1.
    pub line: u64,
    pub raw: String,
    pub cells: Vec<CompactString>,
    /// There is one for each cell.
    pub forms: Vec<Form>,
    /// An empty row comes before this one.
    pub after_gap: bool,
    pub has_ending: bool,
    /// A workbook computes one of its cells from the cells above it, as with `=SUM(C2:C9)`.
    pub has_total_formula: bool,
}

impl Row {
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", |cell| cell)
    }

    pub fn form(&self, column: usize) -> &Form {
        self.forms.get(column).unwrap_or(&Form::Untyped)
    }

    /// Returns the cells that are not empty, with their columns.
    pub fn filled(&self) -> impl Iterator<Item = (usize, &str)> {
        self.cells.iter().map(CompactString::as_str).enumerate().filter(|(_, cell)| !cell.is_empty())
    }

    pub fn first(&self) -> (usize, &str) {
        self.filled().next().unwrap_or_default()
    }

    /// Counts the columns up to the last filled one.
    pub fn filled_width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }
}
