//! Turns a record's fields into a [`Change`], by its stream's options. Every adapter ends here.

mod field_checks;
mod fields;
mod rule;
mod shaping;
#[cfg(test)]
mod tests;
mod typing;

use std::fmt::Display;
use std::sync::Arc;

use hashbrown::DefaultHashBuilder;
use indexmap::IndexMap;

use self::field_checks::{UnknownPaths, Width};
pub use self::fields::{Fields, Input, compact, replace_lone_surrogates};
use self::rule::Rule;
use crate::error::{Error, ErrorKind, Result, Warnings};
use crate::model::cell::{CellKind, Value};
use crate::model::change::{Change, Field, Op};
use crate::model::dates::Moment;
use crate::model::event::{BadRecord, Event, Identity};
use crate::model::key::Version;
use crate::model::paths;
use crate::model::stream::{Absent, REFRESHED_AT, Stream};
use crate::selection;

/// What a source says has happened to a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Upsert,
    /// Fields that the record lacks keep their cells.
    Patch,
    Delete,
    /// A delete that may be half of an update, so it waits a flush interval for its create.
    Retract,
    /// The source no longer selects the record. Unlike a deleted one it can come back, even at the same version.
    LeaveOut,
}

/// One record as a source has read it.
pub struct Incoming<'a> {
    /// Where the record is in the input, such as `line 7`.
    pub place: &'a dyn Display,
    /// The record's own text goes to the rejects file if it is skipped.
    pub raw: &'a str,
    pub action: Action,
    pub fields: &'a Fields<'a>,
    /// The record gives way to an earlier one with the same version.
    pub loses_ties: bool,
}

pub struct RecordConverter {
    stream: Arc<Stream>,
    /// The records are the tab's whole data and land at once, so none of them is a partial update.
    pub is_atomic: bool,
    warnings: Warnings,
    rules: IndexMap<String, Rule, DefaultHashBuilder>,
    width: Width,
    unknown_paths: UnknownPaths,
}

impl RecordConverter {
    pub fn new(stream: Arc<Stream>, warnings: &Warnings) -> Self {
        Self {
            is_atomic: stream.is_atomic(),
            warnings: warnings.clone(),
            unknown_paths: UnknownPaths::new(&stream, warnings),
            stream,
            rules: IndexMap::default(),
            width: Width::default(),
        }
    }

    /// Starts afresh with a new description of the stream.
    pub fn restart(&mut self, stream: Stream) {
        *self = Self::new(Arc::new(stream), &self.warnings);
    }

    pub fn stream(&self) -> &Arc<Stream> {
        &self.stream
    }

    /// Converts a record into the event that stores it or, if it is bad, into the one that rejects it.
    pub fn event<'a>(&'a mut self, record: Incoming<'a>) -> Event<'a> {
        let Incoming { place, raw, action, fields, loses_ties } = record;
        let converted = match action {
            Action::Upsert => self.upsert(fields),
            Action::Patch => self.change(Op::Patch, fields),
            Action::Delete | Action::Retract => self.change(Op::Delete, fields),
            Action::LeaveOut => self.change(Op::Delete, fields).map(|change| Change { op: Op::LeaveOut, ..change }),
        };
        match converted {
            Ok(change) if action == Action::Retract => Event::Retract { stream: &self.stream, change },
            Ok(change) => Event::Change { stream: &self.stream, change: Change { loses_ties, ..change } },
            Err(error) => self.reject(place, raw, fields, error),
        }
    }

    /// Returns the event that rejects a record. The event has the record's key, if that can be read.
    pub fn reject<'a>(
        &'a mut self,
        place: &'a dyn Display,
        raw: &'a str,
        fields: &Fields<'_>,
        error: Error,
    ) -> Event<'a> {
        let identity = self.key(fields).map_or(Identity::NoKey, Identity::Key);
        Event::Reject(BadRecord { stream: Some(&self.stream), place, raw, error, identity })
    }

    pub fn upsert(&mut self, fields: &Fields<'_>) -> Result<Change> {
        self.change(
            if self.stream.options.absent == Absent::Keep && !self.is_atomic { Op::Patch } else { Op::Put },
            fields,
        )
    }

    /// Converts one record. An error names the stream and, if it could be read, the key.
    pub fn change(&mut self, op: Op, fields: &Fields<'_>) -> Result<Change> {
        let mut change = Change::bare(op, None);
        let known = self.rules.len();
        let filled = shaping::without_secrets(&self.stream.clone(), fields, |fields| self.fill(&mut change, fields));
        // A refused record's fields are forgotten, so that they count as new in the next.
        match filled.and_then(|()| self.check_width(&change, known)).inspect_err(|_| self.rules.truncate(known)) {
            Ok(()) => Ok(change),
            Err(error) => Err(error.at_record(&self.stream.name, change.key.as_ref())),
        }
    }

    /// Only a record with a field beyond the `known` ones can need another column.
    fn check_width(&mut self, change: &Change, known: usize) -> Result<()> {
        if self.rules.len() > known { self.width.admit(&self.stream, &change.fields) } else { Ok(()) }
    }

    fn fill(&mut self, change: &mut Change, fields: &Fields<'_>) -> Result<()> {
        let (stream, in_dialect) = (self.stream.clone(), rule::is_in_dialect(&self.stream, fields));
        if let Err(error) = self.fill_key(change, &stream, fields, in_dialect) {
            // A line that `where` leaves out needs no key.
            if change.op == Op::Delete || self.select(change.op, &stream, fields, in_dialect)? != Op::LeaveOut {
                return Err(error);
            }
            (change.op, change.fields) = (Op::LeaveOut, Vec::new());
            return Ok(());
        }
        check_account(&stream, fields)?;
        let version = self.version_field(change.op, &stream, fields, in_dialect)?;
        change.version =
            version.as_ref().and_then(|field| Version::from_cell(&field.value, Some(field.kind), &stream.zone));
        if stream.allows_blank_version && stream.version_field().is_some() {
            change.version.get_or_insert(Version::Blank);
        }
        if change.op != Op::Delete {
            change.op = self.select(change.op, &stream, fields, in_dialect)?;
        }
        if matches!(change.op, Op::Delete | Op::LeaveOut) {
            change.fields = Vec::new();
            return Ok(());
        }
        self.fill_values(change, &stream, fields, in_dialect, version)
    }

    /// Returns what `where` makes of a record that was sent as `op`.
    fn select(&mut self, op: Op, stream: &Stream, fields: &Fields<'_>, in_dialect: bool) -> Result<Op> {
        self.unknown_paths.observe(stream, fields)?;
        if stream.filter.is_empty() {
            return Ok(op);
        }
        let is_partial = op == Op::Patch && !stream.key.is_empty() && !self.is_atomic;
        let lacks = |path: &str| is_partial && fields.0.iter().all(|(name, _)| paths::under(path, name).is_none());
        let warnings = self.warnings.clone();
        selection::select(stream, op, &warnings, lacks, |path| self.cell_at(stream, op, fields, path, in_dialect))
    }

    /// Sets the key, and puts its parts first among the fields.
    fn fill_key(&mut self, change: &mut Change, stream: &Stream, fields: &Fields<'_>, in_dialect: bool) -> Result<()> {
        if change.op == Op::Delete && stream.key.is_empty() {
            return Err(Error::new(
                ErrorKind::Record,
                "a delete cannot be applied in append_only mode, which has no key",
            )
            .advise("Give the stream a key and the mode full_cdc."));
        }
        change.fields.reserve(if change.op == Op::Delete { 0 } else { fields.0.len() });
        change.key = self.push_key(stream, fields, in_dialect, &mut change.fields)?;
        Ok(())
    }

    /// Returns the field that holds the record's version, if the stream has one. Only a delete may lack it.
    fn version_field(
        &mut self,
        op: Op,
        stream: &Stream,
        fields: &Fields<'_>,
        in_dialect: bool,
    ) -> Result<Option<Field>> {
        let Some(path) = stream.version_field() else { return Ok(None) };
        match self.field_at(stream, fields, path, in_dialect)? {
            Some(Field { value: Value::Text(text), .. })
                if text.starts_with(['{', '[']) && fields.at_path(path).is_some_and(|input| input.is_nested()) =>
            {
                let problem = format!("the version field {path:?} is an object or a list, which has no order");
                Err(Error::new(ErrorKind::Record, problem).advise("Point `newer_than` at a number, a time or a text."))
            }
            None if op != Op::Delete && !stream.allows_blank_version => {
                Err(rule::missing("version", path, "newer_than", fields))
            }
            version => Ok(version),
        }
    }

    /// Adds the fields that follow the key. The version keeps its place among them, or else comes last.
    fn fill_values(
        &mut self,
        change: &mut Change,
        stream: &Stream,
        fields: &Fields<'_>,
        in_dialect: bool,
        mut version: Option<Field>,
    ) -> Result<()> {
        if stream.options.flatten && stream.columns.is_none() && change.op != Op::Put {
            // A patch that names an object replaces all of it, so the columns made from the old one are cleared.
            let replaced = fields.0.iter().filter(|(_, input)| input.is_nested() || input.json() == Some("null"));
            change.fields.extend(replaced.map(|(name, _)| Field::clearing(name)));
        }
        let selected = self.selected(fields)?;
        field_checks::check_count(selected.0.len())?;
        for (name, input) in &selected.0 {
            let rule = self.rule(name)?;
            if rule.is_version && version.is_some() {
                change.fields.extend(version.take().filter(|_| rule.is_stored));
            } else if !rule.is_stored {
                continue;
            } else if rule.is_amount && (in_dialect || fields.get("currency").is_some()) {
                let amount = rule.field(stream, input, in_dialect)?;
                change.fields.push(rule::in_major_units(stream, amount, fields, change.op)?);
            } else {
                rule.push(stream, input, in_dialect, &mut change.fields)?;
            }
        }
        if let Some(time) = stream.refreshed_at {
            let time = Input::Time(Moment::Instant(time));
            change.fields.push(self.rule(REFRESHED_AT)?.field(stream, &time, false)?);
        }
        change.fields.extend(version);
        Ok(())
    }

    /// The cell that the field at `path` would get in a column of its own.
    fn cell_at(
        &mut self,
        stream: &Stream,
        op: Op,
        fields: &Fields<'_>,
        path: &str,
        in_dialect: bool,
    ) -> Result<(CellKind, Value)> {
        let Some(mut field) = self.field_at(stream, fields, path, in_dialect)? else {
            return Ok((CellKind::Text, Value::Blank));
        };
        if self.rule(path)?.is_amount && (in_dialect || fields.get("currency").is_some()) {
            field = rule::in_major_units(stream, field, fields, op)?;
        }
        Ok((field.kind, field.value))
    }

    /// Returns the field at `path`, unless it is absent, null or empty.
    fn field_at(
        &mut self,
        stream: &Stream,
        fields: &Fields<'_>,
        path: &str,
        in_dialect: bool,
    ) -> Result<Option<Field>> {
        let field = fields.at_path(path).map(|input| self.rule(path)?.field(stream, &input, in_dialect)).transpose()?;
        Ok(field.filter(|field| !field.value.is_blank()))
    }

    #[inline(always)]
    fn rule(&mut self, name: &str) -> Result<&mut Rule> {
        let index = match self.rules.get_index_of(name) {
            Some(index) => index,
            None => self.rules.insert_full(name.into(), Rule::new(&self.stream, name, &self.warnings)?).0,
        };
        Ok(&mut self.rules[index])
    }
}

/// Refuses a record from another account. Unlike a bad record, it is never skipped: the whole source is wrong.
fn check_account(stream: &Stream, fields: &Fields<'_>) -> Result<()> {
    let account =
        Some(fields).filter(|_| !stream.accounts.is_empty()).and_then(|fields| fields.get("_account_id")?.as_str());
    let Some(account) = account.filter(|account| !stream.accounts.iter().any(|allowed| allowed == account)) else {
        return Ok(());
    };
    Err(Error::new(
        ErrorKind::Sheet,
        format!("`_account_id` is {account:?}, but the schema allows only {}", stream.accounts.join(", ")),
    )
    .advise("Two accounts must not mix. Check the source's API key, or use another spreadsheet."))
}
