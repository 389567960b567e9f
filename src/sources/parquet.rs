//! Reads a Parquet file, whose schema gives every value its type. Nothing is inferred.

use std::fmt::Display;
use std::io::Read;

use base64::Engine;
use jiff::Timestamp;
use jiff::tz::Offset;
use num_bigint::BigInt;
use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::file::metadata::ParquetMetaData;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::{Field, Row};
use parquet::schema::types::Type;
use serde_json::Value as Json;

use super::decode::{self, MAX_UNPACKED_MIB};
use super::records::RecordSink;
use crate::convert::{Fields, Input};
use crate::error::{Error, ErrorKind, Result};
use crate::model::cell::CellKind;
use crate::model::dates::{Moment, clock_text};

const NANOS_A_DAY: i128 = 86_400_000_000_000;
/// A value counts as at least this many bytes, since a column that repeats itself packs to almost nothing.
const MIN_VALUE_BYTES: i64 = 8;

pub fn read(input: impl Read, records: &mut RecordSink<'_>) -> Result<()> {
    let file = SerializedFileReader::new(decode::spool(input, MAX_UNPACKED_MIB)?).map_err(damaged)?;
    check(file.metadata())?;
    let schema = file.metadata().file_metadata().schema();
    let held = records.held_kinds()?;
    records.declare(None, schema.get_fields().iter().map(|column| column.name().to_owned()).collect())?;
    for (line, row) in (1..).zip(file.get_row_iter(None).map_err(damaged)?) {
        let row = row.map_err(damaged)?;
        let columns = || row.get_column_iter().zip(schema.get_fields());
        let values: Vec<_> = columns().map(|((_, field), column)| json(field, column)).collect();
        let fields = columns().zip(&values).map(|(((name, field), column), json)| {
            // A column that the tab has as text stays text, so that a key of dates still finds its row.
            let moment = moment(field, column).filter(|_| held.get(name) != Some(&CellKind::Text));
            (name.into(), moment.map_or(Input::Json(json), Input::Time))
        });
        let raw = object(columns().map(|((name, _), _)| name).zip(&values));
        records.send_row(line, &raw, &Fields(fields.collect()))?;
    }
    Ok(())
}

/// Refuses, before any row is read, a file that is too large or that has a type which the `parquet` crate cannot read.
fn check(metadata: &ParquetMetaData) -> Result<()> {
    let chunks = metadata.row_groups().iter().flat_map(|group| group.columns());
    let sizes = chunks.map(|chunk| chunk.uncompressed_size().max(chunk.num_values().saturating_mul(MIN_VALUE_BYTES)));
    if sizes.fold(0, i64::saturating_add).unsigned_abs() > MAX_UNPACKED_MIB << 20 {
        let problem = format!("the Parquet file unpacks to over {MAX_UNPACKED_MIB} MiB");
        return Err(Error::new(ErrorKind::Input, problem).advise("Export fewer rows or columns."));
    }
    let columns = metadata.file_metadata().schema_descr().columns();
    match columns.iter().find(|column| column.converted_type() == ConvertedType::INTERVAL) {
        Some(column) => Err(Error::new(ErrorKind::Input, format!("column {} holds intervals", column.path()))
            .advise("Export them as text, or as a number of seconds.")),
        None => Ok(()),
    }
}

fn damaged(cause: impl Display) -> Error {
    Error::new(ErrorKind::Input, format!("the input cannot be read as Parquet: {cause}"))
        .advise("Check that the export finished, and that it is compressed with snappy, zstd, gzip or not at all.")
}

fn logical(column: &Type) -> Option<&LogicalType> {
    column.get_basic_info().logical_type_ref()
}

/// The crate gives a count of nanoseconds as a plain integer, so the column's own type says what the integer counts.
fn nanos(count: i64, unit: &TimeUnit) -> i128 {
    i128::from(count)
        * match unit {
            TimeUnit::MILLIS => 1_000_000,
            TimeUnit::MICROS => 1_000,
            TimeUnit::NANOS => 1,
        }
}

fn moment(field: &Field, column: &Type) -> Option<Moment> {
    let instant = |nanos| Timestamp::from_nanosecond(nanos).ok();
    let since_epoch = match (field, logical(column)) {
        (Field::Date(days), _) => {
            return Some(Moment::Day(Offset::UTC.to_datetime(instant(i128::from(*days) * NANOS_A_DAY)?).date()));
        }
        (Field::TimestampMillis(count), _) => nanos(*count, &TimeUnit::MILLIS),
        (Field::TimestampMicros(count), _) => nanos(*count, &TimeUnit::MICROS),
        (Field::Long(count), Some(LogicalType::Timestamp(time))) => nanos(*count, &time.unit),
        _ => return None,
    };
    let is_local = matches!(logical(column), Some(LogicalType::Timestamp(time)) if !time.is_adjusted_to_u_t_c);
    let instant = instant(since_epoch)?;
    Some(if is_local { Moment::Wall(Offset::UTC.to_datetime(instant)) } else { Moment::Instant(instant) })
}

/// Spells a value as JSON, in which a number keeps every digit.
fn json(field: &Field, column: &Type) -> String {
    if let Some(moment) = moment(field, column) {
        return quoted(match moment {
            Moment::Day(day) => day.to_string(),
            Moment::Wall(wall) => wall.to_string(),
            Moment::Instant(instant) => instant.to_string(),
        });
    }
    match (field, logical(column)) {
        (Field::Str(text), _) => quoted(text.as_str()),
        (Field::Float(number), _) => float(number),
        (Field::Float16(number), _) => float(number),
        (Field::Double(number), _) => float(number),
        (Field::Decimal(number), _) => decimal(&BigInt::from_signed_bytes_be(number.data()), number.scale()),
        (Field::TimeMillis(count), _) => quoted(clock_text(nanos((*count).into(), &TimeUnit::MILLIS))),
        (Field::TimeMicros(count), _) => quoted(clock_text(nanos(*count, &TimeUnit::MICROS))),
        (Field::Long(count), Some(LogicalType::Time(time))) => quoted(clock_text(nanos(*count, &time.unit))),
        // No cell holds a date past the year 9999, such as DuckDB's `infinity`.
        (Field::Date(days), _) => quoted(format!("{days} days from 1970")),
        (Field::TimestampMillis(count), _) => quoted(format!("{count} ms from 1970")),
        (Field::TimestampMicros(count), _) => quoted(format!("{count} µs from 1970")),
        (Field::Bytes(bytes), Some(LogicalType::Uuid)) => quoted(uuid(bytes.data())),
        (Field::Bytes(bytes), _) => quoted(base64::prelude::BASE64_STANDARD.encode(bytes.data())),
        (Field::Group(row), _) => group(row, column),
        (Field::ListInternal(list), _) => {
            let elements: Vec<_> = list.elements().iter().map(|it| json(it, member(column, 0))).collect();
            format!("[{}]", elements.join(","))
        }
        (Field::MapInternal(map), _) => object(map.entries().iter().map(|(key, value)| {
            let key = json(key, member(column, 0));
            (serde_json::from_str(&key).unwrap_or(key), json(value, member(column, 1)))
        })),
        (null_boolean_or_integer, _) => null_boolean_or_integer.to_string(),
    }
}

fn group(row: &Row, column: &Type) -> String {
    let types = children(column).chain(std::iter::repeat(column));
    object(row.get_column_iter().zip(types).map(|((name, field), column)| (name, json(field, column))))
}

fn children(column: &Type) -> impl Iterator<Item = &Type> {
    column.is_group().then(|| column.get_fields()).into_iter().flatten().map(|child| &**child)
}

/// Returns the type of a list's elements, or of a map's keys or values. They lie inside one repeated group.
fn member(column: &Type, index: usize) -> &Type {
    let repeated = children(column).next().unwrap_or(column);
    children(repeated).nth(index).unwrap_or(repeated)
}

fn object(members: impl Iterator<Item = (impl AsRef<str>, impl Display)>) -> String {
    let members: Vec<_> = members.map(|(name, json)| format!("{}:{json}", quoted(name.as_ref()))).collect();
    format!("{{{}}}", members.join(","))
}

fn quoted(text: impl Into<Json>) -> String {
    text.into().to_string()
}

/// A data frame has NaN for a missing number. The shortest spelling keeps a 32-bit `0.1` from gaining digits.
fn float(number: &impl std::fmt::Debug) -> String {
    match format!("{number:?}") {
        literal if literal == "NaN" => "null".into(),
        literal if literal.ends_with("inf") => quoted(literal),
        literal => literal,
    }
}

fn decimal(unscaled: &BigInt, scale: i32) -> String {
    let scale = scale.unsigned_abs() as usize;
    let digits = format!("{:0>width$}", unscaled.magnitude().to_string(), width = scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    let sign = if *unscaled < BigInt::ZERO { "-" } else { "" };
    format!("{sign}{whole}{}{fraction}", if scale == 0 { "" } else { "." })
}

fn uuid(bytes: &[u8]) -> String {
    let dash = |at| if matches!(at, 4 | 6 | 8 | 10) { "-" } else { "" };
    bytes.iter().enumerate().map(|(at, byte)| format!("{}{byte:02x}", dash(at))).collect()
}
