//! Selects the fields that become columns: all of them, those that `columns` picks, or those of flattened objects.
//! What `exclude` names is then taken out.

use std::borrow::Cow;

use super::{Fields, Input, RecordConverter, rule};
use crate::model::cell::Value;
use crate::model::dialect::{Dialect, is_secret_field, remove_from};
use crate::model::stream::Stream;

/// An object is flattened only down to this depth, and only if it has at most `MAX_FIELDS` fields.
const MAX_LEVELS: usize = 3;
const MAX_FIELDS: usize = 50;
/// Past this many columns, an object that would add more stays JSON.
const MAX_COLUMNS: usize = 250;

impl RecordConverter {
    pub(super) fn selected<'a, 'b>(&self, fields: &'b Fields<'a>) -> Cow<'b, Fields<'a>> {
        let mut selected = self.picked(fields);
        let excluded = &self.stream.exclude;
        if !excluded.is_empty() {
            let fields = &mut selected.to_mut().0;
            fields.retain(|(name, _)| !excluded.covers(name));
            for (name, input) in fields {
                if let Some(shorter) = input.without(&excluded.inside(name)) {
                    *input = shorter;
                }
            }
        }
        selected
    }

    fn picked<'a, 'b>(&self, fields: &'b Fields<'a>) -> Cow<'b, Fields<'a>> {
        let mut selected = Fields::default();
        match &self.stream.columns {
            None if !self.stream.options.flatten => return Cow::Borrowed(fields),
            None => fields
                .0
                .iter()
                .for_each(|(name, input)| self.flatten(name.to_string(), input.clone(), MAX_LEVELS, &mut selected)),
            Some(columns) => {
                for path in columns.keys() {
                    // Under `absent: keep`, a parent that is there says that its missing children are gone.
                    let has_parent =
                        || path.split_once('.').and_then(|(parent, _)| fields.get(parent)).map(|_| Input::Json("null"));
                    selected
                        .0
                        .extend(fields.at_path(path).or_else(has_parent).map(|input| (path.clone().into(), input)));
                }
            }
        }
        Cow::Owned(selected)
    }

    fn flatten<'a>(&self, path: String, input: Input<'a>, levels: usize, out: &mut Fields<'a>) {
        let child = |name: &str| format!("{path}.{name}");
        let fits = |object: &Fields<'_>| {
            let is_known = || object.0.iter().all(|(name, _)| self.rules.contains_key(&child(name)));
            levels > 0 && object.0.len() <= MAX_FIELDS && (self.rules.len() + out.0.len() < MAX_COLUMNS || is_known())
        };
        match input.json().and_then(Fields::parse).filter(fits) {
            Some(object) => {
                object.0.into_iter().for_each(|(name, input)| self.flatten(child(&name), input, levels - 1, out))
            }
            // A null may stand for an object, so it gets no column of its own.
            None if input.json() == Some("null") => {}
            None => out.0.push((path.into(), input)),
        }
    }
}

/// Calls `convert` with the record, less the secrets that the stream's dialect knows it to have.
pub(super) fn without_secrets<T>(stream: &Stream, record: &Fields<'_>, convert: impl FnOnce(&Fields<'_>) -> T) -> T {
    let Some(dialect) = stream.dialect else { return convert(record) };
    let secret = dialect.secret_field();
    // A source may leave out the fields by which a record is recognised.
    let shows_secret = || record.get(secret).and_then(text).is_some_and(|text| dialect.is_secret(&text));
    if !rule::is_in_dialect(stream, record) && !shows_secret() {
        return convert(record);
    }
    let kept = || record.0.iter().filter(|(name, _)| !is_secret_field(dialect, name));
    let cleaned: Vec<_> = kept().map(|(_, input)| cleaned(dialect, input)).collect();
    let mut fields = Fields::default();
    for ((name, input), cleaned) in kept().zip(&cleaned) {
        let input = match cleaned {
            Some(json) if input.is_nested() => Input::Json(json),
            Some(json) => Input::Cell(Value::text(json)),
            None => input.clone(),
        };
        fields.0.push((Cow::Borrowed(name), input));
    }
    convert(&fields)
}

fn text<'a>(input: &'a Input<'_>) -> Option<Cow<'a, str>> {
    match input {
        Input::Cell(Value::Text(text)) => Some(Cow::Borrowed(text)),
        other => other.as_str(),
    }
}

/// A CSV file or a database may hold a nested object as text.
fn cleaned(dialect: &dyn Dialect, input: &Input<'_>) -> Option<String> {
    if input.is_nested() { remove_from(dialect, input.json()?) } else { remove_from(dialect, &text(input)?) }
}
