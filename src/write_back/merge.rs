//! One row's editable cells beside their baseline, and every change of their state. Nothing here does I/O.

use jiff::tz::TimeZone;

use crate::baseline::editable::{Editable, Kept, MAX_REASON_CHARACTERS, MAX_ROW_BYTES, Synced};
use crate::baseline::reads_alike;
use crate::model::cell::{CellKind, Value};
use crate::model::dates::{self, Moment};
use crate::model::decimal::number_cell;
use crate::model::edit::{Answer, EditTally, HELD, Order, PENDING, REJECTED};
use crate::model::spelling::{self, Spelt};
use crate::model::stream::Stream;
use crate::tab::metadata::{ColumnState, TabState};
use crate::text::{grouped, shortened};

/// Whose value a cell keeps when the source sends one for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Winner {
    Source,
    Edit,
    /// Both have changed. The source wins, and what was typed must be saved.
    Conflict,
}

/// The three-way merge of the baseline, the cell and the source's value.
fn merge(is_base: impl Fn(&Value) -> bool, cell: &Value, source: &Value, agree: bool) -> Winner {
    match (is_base(cell), is_base(source)) {
        _ if agree => Winner::Source,
        (true, _) => Winner::Source,
        (false, true) => Winner::Edit,
        (false, false) => Winner::Conflict,
    }
}

/// An editable cell as the tab has it.
pub struct EditableCell<'a> {
    pub synced: Synced,
    pub value: Value,
    pub field: &'a str,
    pub kind: Option<CellKind>,
    zone: &'a TimeZone,
}

impl EditableCell<'_> {
    /// Sheets keeps 15 digits of a number, and a checkbox cannot tell a blank from FALSE.
    fn is_same(&self, shown: &Value, written: &Value) -> bool {
        match (shown, written) {
            (Value::Number(a), Value::Number(b)) => {
                let rounded = |number: f64| format!("{number:.14e}").parse().unwrap_or(number);
                // Whole numbers that both have a sixteenth digit have not lost it.
                let has_lost_digits = |number: &f64| number.fract() != 0.0 || rounded(*number) == *number;
                a == b || (rounded(*a) == rounded(*b) && (has_lost_digits(a) || has_lost_digits(b)))
            }
            (Value::Blank, Value::Bool(false)) => true,
            (Value::Formula(_) | Value::Error(_), Value::Text(text)) => shown.canonical_text() == *text,
            _ => reads_alike(shown, written, self.kind, self.zone),
        }
    }

    fn equals(&self, value: &Value, kept: &Kept) -> bool {
        match kept.value() {
            Some(kept) => self.is_same(value, &kept),
            None => *kept == Kept::Long(self.synced.digest_of(value)),
        }
    }

    pub fn is_edited(&self) -> bool {
        !self.equals(&self.value, &self.synced.base)
    }

    /// Whether the cell has an edit that is neither on its way nor rejected.
    pub fn is_unsent(&self) -> bool {
        self.synced.sent.is_none() && self.synced.rejected.is_none() && self.is_edited()
    }

    pub fn spell(&self, kept: &Kept) -> Spelt {
        spelling::of_field(self.kind, &kept.value().unwrap_or_default(), self.zone)
    }

    /// Why the source cannot be sent this cell.
    fn fault(&self) -> Option<String> {
        let wanted = match (&self.value, self.kind) {
            (Value::Error(name), _) => return Some(format!("has the error {name}")),
            (value, _) if value.canonical_text().starts_with('=') => return Some("has a formula. Type a value".into()),
            _ if self.synced.base.value().is_none() => return Some("was too long to be edited here".into()),
            (Value::Blank, _) | (_, None | Some(CellKind::Text)) | (Value::Bool(_), Some(CellKind::Bool)) => {
                return None;
            }
            (Value::Number(_), Some(CellKind::Number | CellKind::Money)) => return None,
            (Value::Text(text), Some(CellKind::Number | CellKind::Money)) if number_cell(text).is_some() => {
                return None;
            }
            (Value::Number(serial), Some(CellKind::Time | CellKind::Date)) if dates::wall_clock(*serial).is_some() => {
                return None;
            }
            (Value::Text(text), Some(CellKind::Time | CellKind::Date)) if Moment::parse(text).is_some() => return None,
            (_, Some(CellKind::Bool)) => "TRUE or FALSE",
            (_, Some(CellKind::Number | CellKind::Money)) => "a number",
            (_, Some(CellKind::Time | CellKind::Date)) => "a date, such as 2026-03-14",
        };
        Some(format!("must be {wanted}"))
    }

    fn reject(&mut self, value: &Value) {
        self.synced.rejected = Some(self.synced.short_digest_of(value));
    }
}

pub struct EditedRow<'a> {
    pub cells: Vec<EditableCell<'a>>,
    pub id: Option<u64>,
    pub is_held: bool,
    reason: String,
    stream: &'a Stream,
    /// The edits that have been taken out of their cells, each with the index of its cell.
    pub lost: Vec<(usize, Value)>,
    /// What has been settled since the row was read. Each count is 0 or 1.
    pub settled: EditTally,
}

impl<'a> EditedRow<'a> {
    /// `value` gives the row's cell by its ordinal.
    pub fn new(stream: &'a Stream, state: &'a TabState, stored: Editable, value: impl Fn(usize) -> Value) -> Self {
        let Editable { cells, id, is_held, reason } = stored;
        let cell = |synced: Synced| {
            let ColumnState(field, kind) = &state.columns[synced.column.ordinal];
            EditableCell { value: value(synced.column.ordinal), synced, field, kind: *kind, zone: &stream.zone }
        };
        let cells = cells.into_iter().map(cell).collect();
        let mut row =
            Self { cells, id, is_held, reason: reason.into(), stream, lost: Vec::new(), settled: EditTally::default() };
        row.tidy();
        row
    }

    pub fn stored(&self) -> Editable {
        let cells = self.cells.iter().map(|cell| cell.synced.clone()).collect();
        Editable { cells, id: self.id, is_held: self.is_held, reason: self.reason.as_str().into() }
    }

    pub fn unsent(&self) -> impl Iterator<Item = &EditableCell<'a>> {
        self.cells.iter().filter(|cell| cell.is_unsent())
    }

    /// Whether a cell has changed again since its edit was recorded as being sent.
    pub fn is_superseded(&self) -> bool {
        self.cells.iter().any(|cell| cell.synced.sent.as_ref().is_some_and(|sent| !cell.equals(&cell.value, sent)))
    }

    /// What the column `Sync status` must say, unless no edit stands in the row.
    pub fn status(&self) -> Option<String> {
        if self.id.is_some() {
            Some(format!("{PENDING}: the source has not answered yet"))
        } else if self.is_held {
            Some(format!("{HELD}: this may be an accident, so whoever runs the sync must confirm it"))
        } else {
            (!self.reason.is_empty()).then(|| format!("{REJECTED}: {}", self.reason))
        }
    }

    /// Merges what the source has sent, which `source` gives by ordinal.
    pub fn receive<'v>(&mut self, source: impl Fn(usize) -> Option<&'v Value>) {
        for (index, cell) in self.cells.iter_mut().enumerate() {
            let Some(source) = source(cell.synced.column.ordinal) else { continue };
            // The edit has arrived, though its answer has not.
            if let Some(sent) = cell.synced.sent.clone().filter(|sent| cell.equals(source, sent)) {
                (cell.synced.base, cell.synced.sent, self.settled.applied) = (sent, None, 1);
            }
            let is_base = |value: &Value| cell.equals(value, &cell.synced.base);
            let winner = merge(is_base, &cell.value, source, cell.is_same(&cell.value, source));
            if winner == Winner::Edit {
                continue;
            }
            let sent = cell.synced.sent.clone().filter(|_| is_base(source));
            (cell.synced.base, cell.synced.sent) = (Kept::new(source), sent);
            let typed = std::mem::replace(&mut cell.value, source.clone());
            if winner == Winner::Conflict {
                self.lost.push((index, typed));
                self.settled.conflicts = 1;
            }
        }
        self.tidy();
    }

    pub fn obey(&mut self, order: &Order) {
        match order {
            Order::Check => {}
            Order::Hold => {
                self.withdraw();
                self.is_held = self.id.is_none();
            }
            Order::Send { id, seen, .. } => {
                self.withdraw();
                let is_as_seen = self.cells.len() == seen.len()
                    && self.cells.iter().zip(seen).all(|(cell, seen)| cell.is_same(&cell.value, seen));
                if is_as_seen && self.id.is_none() {
                    let unsent = self.cells.iter_mut().filter(|cell| cell.is_unsent());
                    unsent.for_each(|cell| cell.synced.sent = Some(Kept::new(&cell.value)));
                    (self.id, self.is_held) = (Some(*id), false);
                }
            }
            Order::Discard => {
                self.cells.iter_mut().for_each(|cell| cell.synced.sent = None);
                self.revert(|_| true);
                self.settled.discarded = u64::from(!self.lost.is_empty());
            }
            Order::Settle { id, answer } if self.id == Some(*id) => self.settle(answer),
            Order::Settle { .. } => {}
        }
        self.tidy();
    }

    /// Gives up an edit that a later one has superseded.
    pub fn withdraw(&mut self) {
        if self.is_superseded() {
            self.cells.iter_mut().for_each(|cell| cell.synced.sent = None);
            self.tidy();
        }
    }

    /// Puts the baseline's value back in the edited cells that `is_chosen` accepts.
    pub fn revert(&mut self, is_chosen: impl Fn(&EditableCell<'_>) -> bool) {
        for (index, cell) in self.cells.iter_mut().enumerate().filter(|(_, cell)| cell.is_edited() && is_chosen(cell)) {
            // A value that was too long to keep returns when the source next sends it.
            let base = cell.synced.base.value().unwrap_or_default();
            cell.synced.base = Kept::new(&base);
            self.lost.push((index, std::mem::replace(&mut cell.value, base)));
        }
    }

    fn settle(&mut self, answer: &Answer) {
        match answer {
            Answer::Applied | Answer::Adjusted => self.settled.applied = 1,
            Answer::Rejected(reason) => {
                self.give_reason(if reason.is_empty() { "the source gave no reason" } else { reason })
            }
            Answer::Conflict => {
                self.revert(|cell| cell.synced.sent.as_ref().is_some_and(|sent| cell.equals(&cell.value, sent)));
                self.settled.conflicts = 1;
            }
        }
        for cell in &mut self.cells {
            match (cell.synced.sent.take(), answer) {
                (Some(sent), Answer::Applied | Answer::Adjusted) => cell.synced.base = sent,
                // The record has changed, so the source may take what it refused before.
                (None, Answer::Applied | Answer::Adjusted) => cell.synced.rejected = None,
                (Some(sent), Answer::Rejected(_)) if cell.equals(&cell.value, &sent) => {
                    cell.reject(&cell.value.clone())
                }
                (Some(sent), Answer::Rejected(_)) => cell.reject(&sent.value().unwrap_or_default()),
                _ => {}
            }
        }
    }

    fn give_reason(&mut self, reason: &str) {
        self.reason = shortened(reason, MAX_REASON_CHARACTERS);
    }

    /// Ends the states that no longer hold, and rejects the cells that cannot be sent.
    fn tidy(&mut self) {
        // The source judged the rejected cells together, so a change to one of them gives them all another try.
        let has_changed = |cell: &EditableCell<'_>| {
            cell.synced
                .rejected
                .is_some_and(|digest| digest != cell.synced.short_digest_of(&cell.value) || !cell.is_edited())
        };
        if self.cells.iter().any(has_changed) {
            self.cells.iter_mut().for_each(|cell| cell.synced.rejected = None);
        }
        let (mut bytes, mut reason) = (0, None);
        for cell in self.cells.iter_mut().filter(|cell| cell.is_unsent()) {
            let size = cell.value.canonical_text().len();
            let too_long = || format!("is too long: a row's edits may have {} bytes", grouped(MAX_ROW_BYTES as u64));
            match cell.fault().or_else(|| (bytes + size > MAX_ROW_BYTES).then(too_long)) {
                Some(fault) => {
                    cell.reject(&cell.value.clone());
                    reason = Some(format!("{} {fault}", self.stream.label(cell.field)));
                }
                None => bytes += size,
            }
        }
        reason.iter().for_each(|reason| self.give_reason(reason));
        if self.cells.iter().all(|cell| cell.synced.rejected.is_none()) {
            self.reason.clear();
        }
        self.id = self.id.filter(|_| self.cells.iter().any(|cell| cell.synced.sent.is_some()));
        self.is_held &= self.cells.iter().any(EditableCell::is_unsent);
    }
}

#[cfg(test)]
mod tests {
    use pretty_assertions::assert_eq;

    use super::*;

    #[test]
    fn an_edit_stays_unless_the_source_has_changed_its_field() {
        for (cell, source, expected) in [
            ("base", "base", Winner::Source),
            ("base", "theirs", Winner::Source),
            ("mine", "base", Winner::Edit),
            ("mine", "mine", Winner::Source),
            ("mine", "theirs", Winner::Conflict),
            ("", "base", Winner::Edit),
        ] {
            let is_base = |value: &Value| *value == Value::text("base");
            assert_eq!(
                merge(is_base, &Value::text(cell), &Value::text(source), cell == source),
                expected,
                "{cell} {source}"
            );
        }
    }
}
