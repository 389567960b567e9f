//! The formats that `sync` reads, and the choice of a reader for each. Plain JSON, where each object is a whole row, is
//! read here.

use std::borrow::Cow;
use std::io::{self, BufRead, Read};
use std::path::Path;

use clap::ValueEnum;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer};

use super::json::Documents;
use super::lines::Line;
use super::records::RecordSink;
use super::{csv, debezium, decode, ducklake, stripe, xlsx};
use crate::convert::Fields;
use crate::error::{Error, ErrorKind, Result};

/// An input format. clap's derive spells the names, for `--format` and for a config's `format` alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// JSON Lines, a JSON array, or JSON objects one after another
    #[value(alias = "json")]
    Jsonl,
    /// CSV or TSV with a header
    Csv,
    /// One sheet of an Excel workbook
    Xlsx,
    /// Debezium change events
    Debezium,
    /// A DuckLake change feed
    Ducklake,
    /// Stripe events, event lists and object lists
    Stripe,
}

impl<'de> Deserialize<'de> for Format {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_str(&String::deserialize(deserializer)?, false).map_err(serde::de::Error::custom)
    }
}

impl JsonSchema for Format {
    fn schema_name() -> Cow<'static, str> {
        "Format".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let values: Vec<_> = Self::value_variants().iter().filter_map(Self::to_possible_value).collect();
        let spellings: Vec<_> = values.iter().flat_map(|value| value.get_name_and_aliases()).collect();
        json_schema!({"type": "string", "enum": spellings})
    }
}

/// Returns the name that a file has once it is unpacked, which is its own unless it ends in `.gz`.
pub fn unpacked_name(path: &Path) -> &Path {
    let is_packed = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"));
    path.file_stem().filter(|_| is_packed).map_or(path, Path::new)
}

impl Format {
    pub fn of_file(path: &Path) -> Result<Self> {
        match unpacked_name(path).extension().map(|extension| extension.to_string_lossy().to_lowercase()).as_deref() {
            Some("jsonl" | "ndjson" | "json") => Ok(Self::Jsonl),
            Some("csv" | "tsv" | "tab") => Ok(Self::Csv),
            Some("xlsx" | "xlsm") => Ok(Self::Xlsx),
            _ => Err(Error::new(ErrorKind::Config, format!("the name of {} does not tell its format", path.display()))
                .advise(
                    "Name it with `--format`: jsonl, csv, xlsx, debezium, ducklake or stripe. Save another kind of workbook as .xlsx first.",
                )),
        }
    }

    /// Whether the input names its own streams.
    pub fn routes(self) -> bool {
        matches!(self, Self::Stripe | Self::Debezium)
    }
}

/// Sends all of the input's records. The caller then completes their streams, with [`RecordSink::complete`].
pub fn read(format: Format, input: impl BufRead, csv: &csv::Options, records: &mut RecordSink<'_>) -> Result<()> {
    let mut watched = Watched { input: decode::unpack(input)?, has_content: false };
    match format {
        Format::Jsonl => read_plain(&mut watched, records),
        Format::Csv => csv::read(&mut watched, csv, records),
        Format::Xlsx => xlsx::read(&mut watched, csv, records),
        Format::Debezium => debezium::read(&mut watched, records),
        Format::Ducklake => ducklake::read(&mut watched, records),
        Format::Stripe => stripe::objects::read(&mut watched, records),
    }?;
    if watched.has_content { Ok(()) } else { records.refuse_empty_replace() }
}

/// Notes whether the input has anything but white space and byte-order marks.
struct Watched<R> {
    input: R,
    has_content: bool,
}

impl<R: BufRead> Read for Watched<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}

impl<R: BufRead> BufRead for Watched<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        let bytes = self.input.fill_buf()?;
        self.has_content =
            self.has_content || bytes.iter().any(|byte| !b" \t\r\n\0\xef\xbb\xbf\xfe\xff".contains(byte));
        Ok(bytes)
    }

    fn consume(&mut self, count: usize) {
        self.input.consume(count);
    }
}

fn read_plain(input: impl BufRead, records: &mut RecordSink<'_>) -> Result<()> {
    let mut documents = Documents::new(input)?;
    while let Some(Line { number: line, text, fault }) = documents.next()? {
        match fault.map_or_else(|| Fields::from_json(&text).map_err(|cause| malformed(&cause)), Err) {
            Ok(fields) => records.send_row(line, &text, &fields)?,
            Err(error) => records.reject(None, line, &text, error)?,
        }
    }
    records.declare(None, Vec::new())
}

fn malformed(cause: &serde_json::Error) -> Error {
    let text = cause.to_string();
    let problem = text.rsplit_once(" at line ").map_or(&*text, |(problem, _)| problem);
    Error::new(ErrorKind::Input, format!("not a JSON record: {problem}"))
        .advise("Each record must be a JSON object. For other input, name its `--format`.")
}
