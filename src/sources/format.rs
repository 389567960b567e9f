//! The formats that `sync` reads, and the choice of a reader for each.

use std::borrow::Cow;
use std::io::BufRead;
use std::path::Path;

use clap::ValueEnum;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer};

use super::json::{self, Documents};
use super::records::RecordSink;
use super::table::Options;
use super::{archive, csv, debezium, decode, ducklake, parquet, stripe, workbook};
use crate::error::{Error, ErrorKind, Result};

/// An input format. clap's derive spells the names, for `--format` and for a config's `format` alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// JSON Lines, a JSON array, or JSON objects one after another
    #[value(alias = "json")]
    Jsonl,
    /// CSV or TSV with a header
    Csv,
    /// One sheet of a workbook: .xlsx, .xlsm, .xlsb, .xls or .ods
    #[value(aliases = ["xlsb", "xls", "ods"])]
    Xlsx,
    /// An Apache Parquet file
    Parquet,
    /// A zip archive of one file, whose name tells its format
    Zip,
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

/// The stream that a file is named for.
pub fn stream_name(path: &Path) -> Option<String> {
    Some(unpacked_name(path).file_stem()?.to_string_lossy().into_owned())
}

impl Format {
    pub fn of_file(path: &Path) -> Result<Self> {
        match unpacked_name(path).extension().map(|extension| extension.to_string_lossy().to_lowercase()).as_deref() {
            Some("jsonl" | "ndjson" | "json") => Ok(Self::Jsonl),
            Some("csv" | "tsv" | "tab") => Ok(Self::Csv),
            Some("xlsx" | "xlsm" | "xlsb" | "xls" | "ods") => Ok(Self::Xlsx),
            Some("parquet") => Ok(Self::Parquet),
            Some("zip") => Ok(Self::Zip),
            _ => Err(Error::new(ErrorKind::Config, format!("the name of {} does not tell its format", path.display()))
                .advise("Name it with `--format`: jsonl, csv, xlsx, parquet, debezium, ducklake or stripe.")),
        }
    }

    /// Whether the input is a series of changes, and so may lack records that still exist.
    pub fn is_feed(self) -> bool {
        matches!(self, Self::Stripe | Self::Debezium | Self::Ducklake)
    }

    /// Whether the input names its own streams.
    pub fn routes(self) -> bool {
        matches!(self, Self::Stripe | Self::Debezium)
    }
}

/// Sends all of the input's records. The caller then completes their streams, with [`RecordSink::complete`].
pub fn read(format: Format, input: impl BufRead, options: &Options, records: &mut RecordSink<'_>) -> Result<()> {
    let mut input = decode::unpack(input)?;
    // A workbook is an archive too, of its own parts.
    if format == Format::Zip || (format != Format::Xlsx && archive::is_zip(&mut input)?) {
        return archive::with_only_file(input, |name, file| {
            let format = if format == Format::Zip { Format::of_file(name)? } else { format };
            options.check(format)?;
            read_unpacked(format, file, options, records)
        });
    }
    read_unpacked(format, &mut input, options, records)
}

fn read_unpacked(
    format: Format,
    input: &mut dyn BufRead,
    options: &Options,
    records: &mut RecordSink<'_>,
) -> Result<()> {
    let read_json = match format {
        Format::Csv => return csv::read(input, options, records),
        Format::Xlsx => return workbook::read(input, options, records),
        Format::Parquet => return parquet::read(input, records),
        Format::Zip => return Err(archive::refusal("holds another archive")),
        Format::Jsonl => json::plain::read,
        Format::Debezium => debezium::read,
        Format::Ducklake => ducklake::read,
        Format::Stripe => stripe::objects::read,
    };
    let mut documents = Documents::new(input, options.encoding.unwrap_or(encoding_rs::UTF_8))?;
    if documents.is_at_end()? {
        records.refuse_empty_replace()?;
    }
    read_json(documents, records)
}
