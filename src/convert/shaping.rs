//! Selects the fields that become columns: all of them, those that `columns` picks, or those of flattened objects.
//! What `exclude` names is then taken out.

use std::borrow::Cow;

use hashbrown::HashSet;

use super::{Fields, Input, RecordConverter, rule};
use crate::error::{Error, ErrorKind, Result};
use crate::model::cell::Value;
use crate::model::dialect::OBJECT;
use crate::model::redaction::Redactor;
use crate::model::stream::Stream;

/// An object is flattened only down to this depth, and only if it has at most `MAX_FIELDS` fields.
const MAX_LEVELS: usize = 3;
const MAX_FIELDS: usize = 50;
/// Past this many columns, an object that would add more stays JSON.
const MAX_COLUMNS: usize = 250;

impl RecordConverter {
    pub(super) fn selected<'a, 'b>(&self, fields: &'b Fields<'a>) -> Result<Cow<'b, Fields<'a>>> {
        let mut selected = self.picked(fields);
        for path in self.stream.editable_fields() {
            if selected.get(path).is_none() {
                selected.to_mut().0.extend(at_path(fields, path));
            }
        }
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
        if self.stream.options.flatten {
            refuse_clash(&selected)?;
        }
        Ok(selected)
    }

    fn picked<'a, 'b>(&self, fields: &'b Fields<'a>) -> Cow<'b, Fields<'a>> {
        let mut selected = Fields::default();
        match &self.stream.columns {
            None if !self.stream.options.flatten => return Cow::Borrowed(fields),
            None => fields
                .0
                .iter()
                .for_each(|(name, input)| self.flatten(name.to_string(), input.clone(), MAX_LEVELS, &mut selected)),
            Some(columns) => selected.0.extend(columns.keys().filter_map(|path| at_path(fields, path))),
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

/// The field for a column of its own. Under `absent: keep`, a parent that is there says that its missing children are gone.
fn at_path<'a>(fields: &Fields<'a>, path: &str) -> Option<(Cow<'a, str>, Input<'a>)> {
    let has_parent = || path.split_once('.').and_then(|(parent, _)| fields.get(parent)).map(|_| Input::Json("null"));
    fields.at_path(path).or_else(has_parent).map(|input| (path.to_owned().into(), input))
}

/// Refuses a record in which a name with a dot meets a flattened one, since they would share a cell.
fn refuse_clash(flattened: &Fields<'_>) -> Result<()> {
    let mut seen = HashSet::new();
    let mut dotted = flattened.0.iter().map(|(name, _)| name).filter(|name| name.contains('.'));
    let Some(name) = dotted.find(|name| !seen.insert(*name)) else { return Ok(()) };
    Err(Error::new(ErrorKind::Record, format!("two fields flatten to the name {name:?}"))
        .advise("Rename one of them at the source, or turn `flatten` off."))
}

/// Calls `convert` with the record, less the secrets and the private links that the stream's dialect knows.
pub(super) fn without_secrets<T>(stream: &Stream, record: &Fields<'_>, convert: impl FnOnce(&Fields<'_>) -> T) -> T {
    let Some(redactor) = Redactor::of(stream) else { return convert(record) };
    // A source may leave out the fields by which a record is recognised.
    let gives_itself_away = |(name, input): &(Cow<'_, str>, Input<'_>)| {
        (name == "secret" || redactor.drops(name, None)) && text(input).is_some_and(|text| redactor.finds_in(&text))
    };
    if !rule::is_in_dialect(stream, record) && !record.0.iter().any(gives_itself_away) {
        return convert(record);
    }
    let secret = record.get(OBJECT).and_then(text).and_then(|object| redactor.secret_of(&object));
    let is_suspect = |(name, input): &(Cow<'_, str>, Input<'_>)| match input.json() {
        Some(json) => redactor.may_touch(name, json),
        None => redactor.may_touch(name, &text(input).unwrap_or_default()),
    };
    if secret.is_none() && !record.0.iter().any(is_suspect) {
        return convert(record);
    }
    let kept = record.0.iter().filter(|(name, _)| secret != Some(name));
    let kept: Vec<_> = kept.filter(|(name, input)| !redactor.drops(name, text(input).as_deref())).collect();
    let cleaned: Vec<_> = kept.iter().map(|(name, input)| cleaned(redactor, name, input)).collect();
    let mut fields = Fields::default();
    for ((name, input), cleaned) in kept.into_iter().zip(&cleaned) {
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
fn cleaned(redactor: Redactor<'_>, name: &str, input: &Input<'_>) -> Option<String> {
    if input.is_nested() { redactor.clean(name, input.json()?) } else { redactor.clean(name, &text(input)?) }
}
