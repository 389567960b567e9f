//! What a tab's cells may not hold: the paths of `exclude`, the fields that `columns` leaves out, and a dialect's
//! secrets and private links. Nothing here does I/O.

use serde::{Deserialize, Serialize};

use super::filter::digest;
use crate::error::{Error, ErrorKind, Result};
use crate::load::generation;
use crate::model::cell::{CellKind, Value};
use crate::model::dialect::OBJECT;
use crate::model::edit::STATUS;
use crate::model::paths;
use crate::model::redaction::Redactor;
use crate::model::stream::{REFRESHED_AT, Stream};
use crate::tab::metadata::{ColumnState, Section, TabState};

/// A tab's rows came from elsewhere, and have not been cleared of their dialect's secrets and private links.
#[derive(Serialize, Deserialize)]
pub struct Unscrubbed(pub bool);

impl Section for Unscrubbed {
    const NAME: &str = "unscrubbed";
}

#[derive(Clone, Copy)]
pub struct Hidden<'a> {
    stream: &'a Stream,
    state: &'a TabState,
}

impl<'a> Hidden<'a> {
    pub fn new(stream: &'a Stream, state: &'a TabState) -> Self {
        Self { stream, state }
    }

    /// The digest changes when rows may hold something that has become hidden. It is `None` if nothing is.
    pub fn digest(self) -> Option<String> {
        let is_sensitive = |field| Redactor::of(self.stream).is_some_and(|redactor| redactor.drops(field, None));
        let listed = || self.stream.exclude.0.iter().map(String::as_str);
        let unlisted = self.fields().filter(|field| listed().all(|path| paths::under(field, path).is_none()));
        digest(listed().chain(unlisted.filter(|&field| self.covers(field) || is_sensitive(field))))
    }

    /// Whether the stream stores nothing in this field's column.
    pub fn covers(self, field: &str) -> bool {
        let stream = self.stream;
        let is_needed = stream.key.iter().any(|part| part == field)
            || stream.version_field() == Some(field)
            || stream.editable.iter().any(|editable| editable == field)
            || [REFRESHED_AT, generation::COLUMN, STATUS].contains(&field);
        !is_needed
            && (stream.exclude.covers(field) || stream.columns.as_ref().is_some_and(|it| !it.contains_key(field)))
    }

    /// Fails if `columns` seems to misspell one of the tab's fields, whose column would be cleared for it.
    pub fn check_spelling(self) -> Result<()> {
        let listed = self.stream.columns.iter().flat_map(|columns| columns.keys());
        for path in listed.filter(|path| self.state.ordinal(path).is_none()) {
            let is_dropped = |field: &&str| self.covers(field) && !self.stream.exclude.covers(field);
            if let Some(field) = self.fields().filter(is_dropped).find(|field| paths::is_near(path, field)) {
                let problem = format!("`columns` names {path:?}, but the tab has {field:?}, which would be cleared");
                return Err(Error::new(ErrorKind::Config, problem)
                    .advise("Mend the spelling. If they are two fields, name the old one in `exclude`."));
            }
        }
        Ok(())
    }

    /// Whether the tab's rows may be a dialect's records.
    pub fn may_hold_secrets(self) -> bool {
        let Some(redactor) = Redactor::of(self.stream) else { return false };
        self.fields().any(|field| [OBJECT, "_updated_at", "secret"].contains(&field) || redactor.drops(field, None))
    }

    pub fn is_unscrubbed(self) -> bool {
        self.state.sections.get::<Unscrubbed>().is_some() && self.may_hold_secrets()
    }

    /// The fields whose cells a review must look at.
    pub fn suspects(self) -> impl Iterator<Item = &'a str> {
        let (redactor, is_unscrubbed) = (Redactor::of(self.stream), self.is_unscrubbed());
        let is_suspect = move |ColumnState(field, kind): &&ColumnState| {
            self.covers(field)
                || !self.stream.exclude.inside(field).is_empty()
                || redactor.is_some_and(|redactor| redactor.drops(field, None))
                || (is_unscrubbed && matches!(kind, None | Some(CellKind::Text)))
        };
        self.state.columns[self.state.key.len()..].iter().filter(is_suspect).map(|column| column.0.as_str())
    }

    /// What is left of a cell without its hidden parts. `object` is the row's cell of [`OBJECT`].
    pub fn rest_of(self, field: &str, value: &Value, object: &Value) -> Value {
        if self.covers(field) {
            return Value::Blank;
        }
        let Value::Text(text) = value else { return value.clone() };
        let kept = self.stream.exclude.inside(field).remove_from(text).unwrap_or_else(|| text.to_string());
        let has_field = |name: &str| self.state.ordinal(name).is_some();
        let is_in_dialect = !object.is_blank()
            && self.stream.dialect.is_some_and(|dialect| dialect.recognizes(&object.canonical_text(), &has_field));
        let applies = |redactor: &Redactor<'_>| is_in_dialect || (redactor.finds_in(&kept) && self.may_hold_secrets());
        match Redactor::of(self.stream).filter(applies) {
            Some(redactor) if redactor.secret_of(&object.canonical_text()) == Some(field) => Value::Blank,
            Some(redactor) if redactor.drops(field, Some(&kept)) => Value::Blank,
            Some(redactor) => Value::text(redactor.clean(field, &kept).unwrap_or(kept)),
            None => Value::text(kept),
        }
    }

    /// What of a cell may be copied to another tab, where its row can no longer show what it is.
    pub fn copy_of(self, field: &str, value: &Value) -> Value {
        let is_sensitive = Redactor::of(self.stream).is_some_and(|redactor| redactor.drops(field, None));
        if is_sensitive && self.state.ordinal(OBJECT).is_some() {
            Value::Blank
        } else {
            self.rest_of(field, value, &Value::Blank)
        }
    }

    fn fields(self) -> impl Iterator<Item = &'a str> {
        self.state.columns.iter().map(|column| column.0.as_str())
    }
}
