//! Decodes Kafka Connect's logical types into cells, and recognises the placeholder for a large (TOAST) value that an
//! update left alone. Only a schema or `types` makes a value a decimal or a time, never its look.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::civil;
use jiff::tz::Offset;
use num_bigint::{BigInt, Sign};
use serde::Deserialize;
use serde_json::Value as Json;
use serde_json::value::RawValue;

use crate::convert::{Fields, Input};
use crate::model::cell::Value;
use crate::model::dates::{Moment, clock_text};
use crate::model::decimal::number_cell;
use crate::model::stream::{FieldType, Stream};

const MICRO: i128 = 1_000;
const MILLI: i128 = 1_000_000;
const SECOND: i128 = 1_000_000_000;
const DAY: i128 = 86_400 * SECOND;
/// PostgreSQL's infinities as its driver spells them. In nanoseconds they lie further out.
const INFINITY: i64 = 9_223_372_036_825_200_000;
const MINUS_INFINITY: i64 = -9_223_372_036_832_400_000;
/// The number of days from 1970-01-01 to 9999-12-31. A larger number is some other way to write a date.
const LAST_DAY: u32 = 2_932_896;
/// More would not fit a cell.
const MAX_DIGITS: usize = 50_000;

#[derive(Default, Deserialize)]
pub struct Schema {
    name: Option<String>,
    field: Option<String>,
    parameters: Option<Json>,
    fields: Option<Vec<Schema>>,
    items: Option<Box<Schema>>,
}

enum Decoded {
    Unchanged,
    Number(String),
    Text(String),
    Time(Moment),
    Json(String),
}

impl Schema {
    pub fn member(&self, name: &str) -> Option<&Self> {
        self.fields.as_ref()?.iter().find(|member| member.field.as_deref() == Some(name))
    }

    /// Decodes a row of this schema in place. The error is the cause alone.
    pub fn decode_row(&self, row: &mut Fields<'_>, stream: &Stream) -> Result<(), String> {
        for (index, (name, input)) in row.0.iter_mut().enumerate() {
            let Some(json) = input.json() else { continue };
            // A row's fields are in its schema's order, which spares a wide one a search for each.
            let in_order = self.fields.as_ref().and_then(|members| members.get(index));
            let member = in_order.filter(|it| it.field.as_deref() == Some(&**name)).or_else(|| self.member(name));
            let decoded = match member.map_or(Ok(Decoded::Unchanged), |schema| schema.decode(json)) {
                Ok(Decoded::Unchanged) if stream.types.get(&**name) == Some(&FieldType::Date) => declared_date(json),
                decoded => decoded.map_err(|cause| format!("field {name:?}: {cause}"))?,
            };
            *input = match decoded {
                Decoded::Unchanged => continue,
                Decoded::Number(digits) => Input::Cell(number_cell(&digits).unwrap_or_else(|| Value::text(digits))),
                Decoded::Text(text) | Decoded::Json(text) => Input::Cell(Value::text(text)),
                Decoded::Time(moment) => Input::Time(moment),
            };
        }
        Ok(())
    }

    fn decode(&self, json: &str) -> Result<Decoded, String> {
        let name = self.name.as_deref().unwrap_or_default();
        let time = name.strip_prefix("io.debezium.time.").or(name.strip_prefix("org.apache.kafka.connect.data."));
        match (name, time) {
            _ if json == "null" => Ok(Decoded::Unchanged),
            ("org.apache.kafka.connect.data.Decimal", _) => match Input::Json(json).as_str() {
                Some(bytes) => decimal(&bytes, self.parameters.as_ref().map_or(&Json::Null, |found| &found["scale"])),
                // The converter's `decimal.format` can be NUMERIC.
                None => Ok(Decoded::Unchanged),
            },
            ("io.debezium.data.VariableScaleDecimal", _) => {
                let parts: Json = serde_json::from_str(json).unwrap_or_default();
                decimal(parts["value"].as_str().unwrap_or_default(), &parts["scale"])
            }
            (_, Some(kind)) => Ok(temporal(kind, json).unwrap_or(Decoded::Unchanged)),
            _ if self.has_named_parts() => self.decode_parts(json),
            _ => Ok(Decoded::Unchanged),
        }
    }

    fn has_named_parts(&self) -> bool {
        let mut parts = self.fields.iter().flatten().chain(self.items.as_deref());
        parts.any(|part| part.name.is_some() || part.has_named_parts())
    }

    fn decode_parts(&self, json: &str) -> Result<Decoded, String> {
        if let (Some(schema), Ok(items)) = (&self.items, serde_json::from_str::<Vec<&RawValue>>(json)) {
            let items = items.iter().map(|item| schema.as_json(item.get())).collect::<Result<Vec<_>, _>>()?;
            return Ok(Decoded::Json(format!("[{}]", items.join(","))));
        }
        let Some(members) = Fields::parse(json) else { return Ok(Decoded::Unchanged) };
        let plain = Self::default();
        let members = members.0.iter().map(|(name, value)| {
            let value = self.member(name).unwrap_or(&plain).as_json(value.json().unwrap_or("null"))?;
            Ok(format!("{}:{value}", Json::from(&**name)))
        });
        Ok(Decoded::Json(format!("{{{}}}", members.collect::<Result<Vec<_>, String>>()?.join(","))))
    }

    fn as_json(&self, json: &str) -> Result<String, String> {
        Ok(match self.decode(json)? {
            Decoded::Unchanged => crate::convert::compact(json),
            Decoded::Number(json) | Decoded::Json(json) => json,
            Decoded::Text(text) => Json::from(text).to_string(),
            Decoded::Time(Moment::Instant(instant)) => format!("\"{instant}\""),
            Decoded::Time(Moment::Wall(wall)) => format!("\"{wall}\""),
            Decoded::Time(Moment::Day(day)) => format!("\"{day}\""),
        })
    }
}

/// Without its schema, a date is a bare count of days. Zero is left alone, since it also stands in for no date.
fn declared_date(json: &str) -> Decoded {
    let is_day = |days: &i32| (1..=LAST_DAY).contains(&days.unsigned_abs()) || [i32::MIN, i32::MAX].contains(days);
    json.parse().ok().filter(is_day).map_or(Decoded::Unchanged, |days| since_epoch(days.into(), DAY, "days"))
}

/// `base64` holds the unscaled integer, big-endian and in two's complement.
fn decimal(base64: &str, scale: &Json) -> Result<Decoded, String> {
    let scale = scale.as_i64().or_else(|| scale.as_str()?.parse().ok()).ok_or("the decimal has no scale")?;
    let places = scale.unsigned_abs().try_into().unwrap_or(usize::MAX);
    if places > MAX_DIGITS || base64.len() > MAX_DIGITS {
        return Err("the decimal has more digits than a cell holds".into());
    }
    let bytes = STANDARD.decode(base64).ok().filter(|bytes| !bytes.is_empty()).ok_or("the decimal is not base64")?;
    let unscaled = BigInt::from_signed_bytes_be(&bytes);
    let sign = if unscaled.sign() == Sign::Minus { "-" } else { "" };
    let digits = unscaled.magnitude().to_string();
    Ok(Decoded::Number(match scale {
        1.. => {
            let padded = format!("{digits:0>width$}", width = places + 1);
            let (whole, fraction) = padded.split_at(padded.len() - places);
            format!("{sign}{whole}.{fraction}")
        }
        _ if digits == "0" => digits,
        _ => format!("{sign}{digits}{}", "0".repeat(places)),
    }))
}

/// `None` leaves the value as it came.
fn temporal(kind: &str, json: &str) -> Option<Decoded> {
    let count = json.parse::<i64>().ok();
    let text = Input::Json(json).as_str();
    match kind {
        "Date" => Some(since_epoch(count?, DAY, "days")),
        "Timestamp" => Some(since_epoch(count?, MILLI, "ms")),
        "MicroTimestamp" => Some(since_epoch(count?, MICRO, "µs")),
        "NanoTimestamp" => Some(since_epoch(count?, 1, "ns")),
        "Time" => Some(clock(i128::from(count?) * MILLI)),
        "MicroTime" => Some(clock(i128::from(count?) * MICRO)),
        // A duration can be sent as a double.
        "MicroDuration" => Some(clock(i128::from(count.or_else(|| Some(json.parse::<f64>().ok()? as i64))?) * MICRO)),
        "NanoTime" | "NanoDuration" => Some(clock(count?.into())),
        "ZonedTimestamp" => Moment::parse(&text?).map(Decoded::Time),
        // Values of these types end in `Z` though the column has no zone.
        "IsoDate" | "IsoTimestamp" => Moment::parse(text?.trim_end_matches('Z')).map(Decoded::Time),
        "IsoTime" => Some(Decoded::Text(text?.trim_end_matches('Z').into())),
        _ => structured(kind.strip_prefix("Structured")?, &serde_json::from_str(json).ok()?),
    }
}

fn since_epoch(count: i64, unit: i128, unit_name: &str) -> Decoded {
    let (least, most) = if unit == DAY { (i32::MIN.into(), i32::MAX.into()) } else { (MINUS_INFINITY, INFINITY) };
    if count <= least || count >= most {
        return Decoded::Text(if count < 0 { "-infinity" } else { "infinity" }.into());
    }
    let nanos = i128::from(count) * unit;
    // Not through `Timestamp`, which ends before 9999-12-31, the usual stand-in for "never".
    let wall = i64::try_from(nanos / SECOND).ok().and_then(|seconds| {
        let elapsed = jiff::SignedDuration::new(seconds, (nanos % SECOND) as i32);
        civil::datetime(1970, 1, 1, 0, 0, 0, 0).checked_add(elapsed).ok()
    });
    match wall {
        Some(wall) if unit == DAY => Decoded::Time(Moment::Day(wall.date())),
        Some(wall) => Decoded::Time(Moment::Wall(wall)),
        None => Decoded::Text(format!("{count} {unit_name} from 1970-01-01")),
    }
}

/// Writes a time as text, since MySQL's times can be negative or longer than a day.
fn clock(nanos: i128) -> Decoded {
    Decoded::Text(clock_text(nanos))
}

fn structured(name: &str, parts: &Json) -> Option<Decoded> {
    match parts["specialValue"].as_str() {
        Some("POSITIVE_INFINITY") => return Some(Decoded::Text("infinity".into())),
        Some("NEGATIVE_INFINITY") => return Some(Decoded::Text("-infinity".into())),
        Some(special) => return Some(Decoded::Text(special.into())),
        None => {}
    }
    let small = |name: &str| i8::try_from(parts[name].as_i64()?).ok();
    // Earlier releases give the fraction in `nanos`, and later ones in `picoseconds`.
    let nanos = parts["nanos"].as_i64().unwrap_or(parts["picoseconds"].as_i64().unwrap_or_default() / 1000);
    let date = || civil::Date::new(parts["year"].as_i64()?.try_into().ok()?, small("month")?, small("day")?).ok();
    let time = || civil::Time::new(small("hour")?, small("minute")?, small("second")?, nanos.try_into().ok()?).ok();
    let offset = || Offset::from_seconds(parts["offsetSeconds"].as_i64()?.try_into().ok()?).ok();
    // PostgreSQL's day ends at 24:00:00.
    let time_of_day = || {
        let seconds =
            ["hour", "minute", "second"].iter().try_fold(0, |sum, part| Some(sum * 60 + i128::from(small(part)?)))?;
        Some(clock_text(seconds * SECOND + i128::from(nanos)))
    };
    // A name can go on, as in `TimestampPrecision6SourceColumn_created`.
    Some(match name.split("SourceColumn").next()?.split("Precision").next()? {
        "Date" => Decoded::Time(Moment::Day(date()?)),
        "Time" => Decoded::Text(time_of_day()?),
        "ZonedTime" => Decoded::Text(format!("{}{}", time_of_day()?, offset()?)),
        "Timestamp" => Decoded::Time(Moment::Wall(date()?.to_datetime(time()?))),
        "ZonedTimestamp" => Decoded::Time(Moment::Instant(offset()?.to_timestamp(date()?.to_datetime(time()?)).ok()?)),
        _ => return None,
    })
}

const TEXT: &str = "__debezium_unavailable_value";
const BASE64: &str = "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==";
const HEX: &str = "5f5f646562657a69756d5f756e617661696c61626c655f76616c7565";
/// The name-based UUID of the text.
const UUID: &str = "b68a35a7-17ad-35b3-af2a-ae46edb4545a";
/// No form is longer, even pretty-printed.
const MAX_LEN: usize = 2000;

pub fn is_toast_placeholder(input: &Input<'_>) -> bool {
    let Some(json) = input.json().filter(|json| (TEXT.len()..MAX_LEN).contains(&json.len())) else { return false };
    let is_hstore = |json: &str| {
        serde_json::from_str::<std::collections::BTreeMap<&str, &str>>(json)
            .is_ok_and(|pairs| pairs.into_iter().eq([(TEXT, TEXT)]))
    };
    match input.as_str() {
        Some(text) => [TEXT, BASE64, HEX].contains(&&*text) || (text.starts_with('{') && is_hstore(&text)),
        None if json.starts_with('[') => {
            serde_json::from_str::<[&str; 1]>(json).is_ok_and(|[item]| [TEXT, BASE64, HEX, UUID].contains(&item))
                || serde_json::from_str::<Vec<u8>>(json).is_ok_and(|bytes| bytes == TEXT.as_bytes())
        }
        None => is_hstore(json),
    }
}
