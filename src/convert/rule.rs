//! What a stream's options say of one field, worked out when the field is first seen.

use std::sync::Arc;

use super::typing::{self, MAX_UNITS, Typing};
use super::{Fields, Input, RecordConverter};
use crate::error::{Error, ErrorKind, Result, Warnings};
use crate::model::cell::{CellKind, Value};
use crate::model::change::{Field, Op};
use crate::model::decimal::number_cell;
use crate::model::key::Key;
use crate::model::stream::{FieldType, Money, Oversize, POSITION_FIELDS, Stream};
use crate::text::{grouped, list_truncated};

const MAX_NAME_LEN: usize = 1000;

/// Whether the stream's dialect knows this record, so that its field names tell which numbers are times.
pub fn is_in_dialect(stream: &Stream, fields: &Fields<'_>) -> bool {
    let Some(dialect) = stream.dialect else { return false };
    let object = fields.get("object").and_then(Input::as_str);
    object.is_some_and(|object| dialect.recognizes(&object, &|name| fields.get(name).is_some()))
}

pub struct Rule {
    name: Arc<str>,
    declared: Option<FieldType>,
    is_binding: bool,
    is_dialect_time: bool,
    is_dialect_day: bool,
    /// The field is part of the key, or is the version.
    identifies: bool,
    warnings: Warnings,
    warned_of_length: bool,
    warned_of_date: bool,
    /// Whether the field is stored among the values. Row positions are not, and key fields are converted earlier.
    pub is_stored: bool,
    pub is_version: bool,
    pub is_amount: bool,
}

impl Rule {
    pub fn new(stream: &Stream, name: &str, warnings: &Warnings) -> Result<Self> {
        if name.len() > MAX_NAME_LEN || name.starts_with('\0') {
            let start: String = name.chars().take(40).collect();
            let problem = format!("the name of field {start:?}… is over {MAX_NAME_LEN} bytes long, or starts with NUL");
            return Err(Error::new(ErrorKind::Record, problem).advise("Rename it at its source."));
        }
        let declared = stream.types.get(name).copied();
        let is_key = stream.key.iter().any(|path| path == name);
        let is_version = stream.version_field() == Some(name);
        let identifies = is_key || is_version;
        Ok(Self {
            name: name.into(),
            declared,
            is_binding: declared.is_some() && !stream.schema_typed.contains(name),
            is_dialect_time: stream.dialect.is_some_and(|dialect| dialect.is_time(name)),
            is_dialect_day: stream.dialect.is_some_and(|dialect| dialect.is_day(name)) && !identifies,
            identifies,
            warnings: warnings.clone(),
            warned_of_length: false,
            warned_of_date: false,
            is_stored: !is_key && !POSITION_FIELDS.contains(&name),
            is_version,
            is_amount: stream.options.money == Money::Major
                && stream.dialect.is_some_and(|dialect| dialect.is_amount(name))
                && declared.is_none()
                && !identifies,
        })
    }

    /// Adds what [`Self::field`] gives. The commonest inputs go straight into place.
    #[inline(always)]
    pub fn push(
        &mut self,
        stream: &Stream,
        input: &Input<'_>,
        in_dialect: bool,
        fields: &mut Vec<Field>,
    ) -> Result<()> {
        let is_untyped = self.declared(in_dialect).is_none();
        if is_untyped && let Some(text) = input.plain_text() {
            fields.push(Field { name: self.name.clone(), kind: CellKind::Text, value: Value::Text(text.into()) });
        } else if is_untyped && let Some(value) = input.plain_scalar() {
            fields.push(Field { name: self.name.clone(), kind: value.kind(), value });
        } else {
            fields.push(self.field(stream, input, in_dialect)?);
        }
        Ok(())
    }

    fn declared(&self, in_dialect: bool) -> Option<FieldType> {
        self.declared.or((in_dialect && self.is_dialect_time).then_some(FieldType::Time))
    }

    pub fn field(&mut self, stream: &Stream, input: &Input<'_>, in_dialect: bool) -> Result<Field> {
        let name = &*self.name;
        let declared = self.declared(in_dialect);
        // On the stream's clock, a day that is given as midnight in UTC could show as the evening before.
        let is_midnight = || input.json().and_then(|json| json.parse::<i64>().ok()).is_some_and(|it| it % 86_400 == 0);
        let utc = jiff::tz::TimeZone::UTC;
        let zone = if in_dialect && self.is_dialect_day && is_midnight() { &utc } else { &stream.zone };
        let typing =
            Typing { declared, is_binding: self.is_binding, zone, exact: self.identifies, warnings: &self.warnings };
        let (kind, mut value) = typing.cell(input).map_err(|cause| {
            Error::new(ErrorKind::Record, format!("field {name:?}: {cause}")).advise("Mend the value at its source.")
        })?;
        if let (Some(FieldType::Time | FieldType::Date), Value::Text(text), false) = (declared, &value, self.identifies)
            && !std::mem::replace(&mut self.warned_of_date, true)
        {
            let start = &text[..text.floor_char_boundary(60)];
            self.warnings.warn(format!(
                "stream {:?}: {start:?} in field {name:?} is no date, so such values are written as text",
                stream.name
            ));
        }
        if let Value::Text(text) = &value
            && let Some(shorter) = typing::cut(text)
        {
            let problem =
                format!("field {name:?} is longer than the {} characters of a cell", grouped(MAX_UNITS as u64));
            if self.identifies {
                return Err(Error::new(ErrorKind::Record, problem)
                    .advise("A key or a version is never cut. Choose a shorter one."));
            }
            if stream.options.oversize == Oversize::Fail {
                return Err(Error::new(ErrorKind::Record, problem).advise("Shorten it, or set `oversize: truncate`."));
            }
            if !std::mem::replace(&mut self.warned_of_length, true) {
                self.warnings.warn(format!("stream {:?}: {problem}, so such values are truncated", stream.name));
            }
            value = Value::text(shorter);
        }
        Ok(Field { name: self.name.clone(), kind, value })
    }
}

impl RecordConverter {
    pub fn key(&mut self, fields: &Fields<'_>) -> Option<Key> {
        let (stream, mut parts) = (self.stream.clone(), Vec::new());
        self.push_key(&stream, fields, is_in_dialect(&stream, fields), &mut parts).ok()?
    }

    /// Puts the key's cells in `parts`, which starts empty. Returns `None` if the stream has no key.
    pub(super) fn push_key(
        &mut self,
        stream: &Stream,
        fields: &Fields<'_>,
        in_dialect: bool,
        parts: &mut Vec<Field>,
    ) -> Result<Option<Key>> {
        for path in &stream.key {
            let input = fields.at_path(path).ok_or_else(|| missing("key", path, "key", fields))?;
            parts.push(self.rule(path)?.field(stream, &input, in_dialect)?);
        }
        match (Key::from_parts(parts.iter().map(|part| &part.value)), stream.key.first()) {
            (None, Some(path)) => Err(missing("key", path, "key", fields)),
            (key, _) => Ok(key),
        }
    }
}

/// Says that a record has no value at `path`, which the stream's `option` names.
pub fn missing(role: &str, path: &str, option: &str, fields: &Fields<'_>) -> Error {
    let names = fields.0.iter().map(|(name, _)| format!("{:?}", &name[..name.floor_char_boundary(60)]));
    let found = match fields.at_path(path) {
        Some(_) => String::new(),
        None if fields.0.is_empty() => "the record has no fields".into(),
        None => format!("the record has the fields {}", list_truncated(names)),
    };
    Error::new(ErrorKind::Record, format!("the {role} field {path:?} is missing, null or empty"))
        .shareable()
        .quoting(&found)
        .advise(format!("Mend the record at its source, or check the stream's `{option}`."))
}

/// Converts an amount by the currency that the stream's dialect finds for it in the record.
pub fn in_major_units(stream: &Stream, field: Field, record: &Fields<'_>, op: Op) -> Result<Field> {
    let Some(dialect) = stream.dialect else { return Ok(field) };
    let text_at = |path: &str| match record.at_path(path)? {
        Input::Cell(value) => Some(value.canonical_text().to_string()).filter(|text| !text.is_empty()),
        other => other.as_str().map(Into::into),
    };
    let currency = dialect.currency(&field.name, &text_at);
    if op != Op::Put && currency.is_none() && record.get("currency").is_none() && !field.value.is_blank() {
        return Err(Error::new(
            ErrorKind::Record,
            format!("a partial update has the amount {:?} but no `currency`", field.name),
        )
        .advise("`money: major` needs the currency in every record that has an amount."));
    }
    let literal = move_point(&field.value.canonical_text(), dialect.decimals(&currency.unwrap_or_default()));
    Ok(match literal.and_then(|literal| number_cell(&literal)) {
        Some(value) => Field { kind: CellKind::Money, value, ..field },
        None => field,
    })
}

/// Returns the literal with its point moved left by `decimals` places, or `None` if it is not a plain number.
fn move_point(literal: &str, decimals: usize) -> Option<String> {
    let (sign, unsigned) = literal.strip_prefix('-').map_or(("", literal), |rest| ("-", rest));
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    if whole.is_empty() || !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let padded = format!("{whole:0>width$}", width = decimals + 1);
    let (units, cents) = padded.split_at(padded.len() - decimals);
    Some(format!("{sign}{units}.{cents}{fraction}").trim_end_matches('.').into())
}
