//! The planner's step for a tab with editable columns. It decides what their cells and `Sync status` hold after a plan,
//! and lays that over the changes. Nothing here does I/O.

use std::collections::BTreeMap;

use super::merge::{EditableCell, EditedRow};
use crate::baseline::editable::{EditableColumns, Kept};
use crate::baseline::{Baseline, TypedCells};
use crate::model::cell::{Cell, CellKind, Value};
use crate::model::change::{Change, Field, Op, Write};
use crate::model::edit::{CONFLICT, EditTally, HELD, Order, Orders, PENDING, REJECTED, STATUS};
use crate::model::grid::{Column, Position, Row};
use crate::model::key::Key;
use crate::model::spelling::{self, Spelt, Temporal};
use crate::model::stream::Stream;
use crate::plan::classify::RowClassifier;
use crate::plan::layout::Layout;
use crate::plan::resolve::RowChanges;
use crate::plan::{Difference, Edit, Plan};
use crate::tab::metadata::TabState;
use crate::text::shortened;

const STRANGE_KEY: &str = "this row's key was changed, or another row has it too";

#[derive(Default)]
pub struct Merged {
    /// Each row's changes, followed by one that sets the cells which must hold something else.
    changes: BTreeMap<Row, Vec<Change>>,
    /// Those cells again, by their position.
    kept: BTreeMap<Row, Vec<(Column, Value)>>,
    /// The cells whose typing goes to the `Removed` tab.
    typed: TypedCells,
    settled: EditTally,
    /// The edits in the rows that had an order, for a dry run.
    listed: Option<Vec<Difference>>,
}

struct Merger<'a> {
    stream: &'a Stream,
    state: &'a TabState,
    rows: &'a RowClassifier<'a>,
    status: Column,
    merged: Merged,
}

/// `state` is the tab's state with the columns that the plan adds.
pub fn merge_rows(
    stream: &Stream,
    state: &TabState,
    rows: &RowClassifier<'_>,
    changes: &RowChanges<'_>,
    baseline: &mut Baseline<'_>,
    orders: Option<&Orders>,
) -> Merged {
    let Some(&status) = state.ordinal(STATUS).and_then(|ordinal| rows.columns.by_ordinal.get(&ordinal)) else {
        return Merged::default();
    };
    let merged = Merged { listed: orders.map(|_| Vec::new()), ..Merged::default() };
    let mut merger = Merger { stream, state, rows, status, merged };
    for &row in &changes.deletes {
        let mut edited = merger.read(row, baseline);
        edited.revert(|_| true);
        merger.save_typing(row, &edited, true);
    }
    for (&row, &write) in &changes.updates {
        let order = write.key().and_then(|key| orders?.get(key));
        merger.update(row, write, order, baseline);
    }
    merger.merged
}

impl<'a> Merger<'a> {
    fn column(&self, ordinal: usize) -> Column {
        self.rows.columns.by_ordinal[&ordinal]
    }

    fn cell(&self, row: Row, column: Column) -> &'a Cell {
        self.rows.cells_or_empty(row).cell(column)
    }

    fn read(&self, row: Row, baseline: &Baseline<'_>) -> EditedRow<'a> {
        // A smart chip counts as the address that it stands for.
        let value = |ordinal| match self.cell(row, self.column(ordinal)) {
            cell if cell.style().chips.is_empty() => cell.value.clone(),
            cell => cell.plain_value(),
        };
        EditedRow::new(self.stream, self.state, baseline.editable(row), value)
    }

    fn update(&mut self, row: Row, write: Write<'_>, order: Option<&Order>, baseline: &mut Baseline<'_>) {
        let sent = self.rows.columns.values(self.stream, write);
        let source = |column: Column| sent.iter().find(|cell| cell.0 == column).map(|cell| &cell.1);
        let mut edited = self.read(row, baseline);
        // The cells of such a row may be another record's, and so must never be sent as this one's.
        let is_strange = edited.cells.iter().any(EditableCell::is_edited) && self.has_strange_key(row, baseline);
        let status = match order {
            Some(order) if is_strange && *order != Order::Discard => {
                baseline.set_editable(row, None);
                Some(format!("{REJECTED}: {STRANGE_KEY}"))
            }
            _ => {
                if is_strange {
                    edited.obey(&Order::Discard);
                }
                match order {
                    Some(Order::Send { lookalike: Some(other), .. }) if baseline.may_be(row, *other) => {
                        edited.obey(&Order::Hold)
                    }
                    Some(order) => self.obey(row, &mut edited, order),
                    None => edited.receive(|ordinal| source(self.column(ordinal))),
                }
                baseline.set_editable(row, Some(edited.stored()));
                self.conflict(&edited).or_else(|| edited.status())
            }
        };
        if order.is_some() {
            self.list(row, &edited, status.as_deref());
        }

        // A conflict's status stays until the row's next edit, and so does whatever a person has typed there.
        let old = &self.cell(row, self.status).value;
        let stays = status.is_none() && ![PENDING, HELD, REJECTED].iter().any(|word| starts_with(old, word));
        self.save_typing(row, &edited, !stays);
        let status = if stays { old.clone() } else { Value::text(status.unwrap_or_default()) };
        let cells = edited.cells.iter().map(|cell| {
            let column = self.column(cell.synced.column.ordinal);
            let old = self.cell(row, column);
            // An unticked box is how a checkbox shows a blank.
            let is_unticked = cell.value.is_blank() && old.value == Value::Bool(false) && old.style().is_checkbox();
            (cell.field, cell.kind, column, if is_unticked { old.value.clone() } else { cell.value.clone() })
        });
        let differing = cells
            .chain([(STATUS, None, self.status, status)])
            .filter(|(.., column, value)| source(*column).unwrap_or(&self.cell(row, *column).value) != value);
        let (fields, kept): (Vec<_>, Vec<_>) = differing
            .map(|(name, kind, column, value)| {
                (
                    Field { name: name.into(), kind: kind.unwrap_or(CellKind::Text), value: value.clone() },
                    (column, value),
                )
            })
            .unzip();
        self.merged.settled += edited.settled;
        if !fields.is_empty() {
            let last = Change { fields, ..Change::bare(Op::Patch, write.key().cloned()) };
            self.merged.changes.insert(row, write.changes.iter().cloned().chain([last]).collect());
            self.merged.kept.insert(row, kept);
        }
    }

    fn has_strange_key(&self, row: Row, baseline: &Baseline<'_>) -> bool {
        let map = self.rows.tab.map;
        let is_repeated = map.key(row).is_some_and(|key| map.rows_of(&key.owned()).nth(1).is_some());
        is_repeated || self.rows.tab.state.stop.is_some() || baseline.is_another_records(row)
    }

    fn obey(&self, row: Row, edited: &mut EditedRow<'_>, order: &Order) {
        let Order::Send { id, seen, .. } = order else { return edited.obey(order) };
        // The scan reads plain values, which show neither a chip's address nor that a number is a date.
        let mut seen = seen.clone();
        for (cell, seen) in edited.cells.iter_mut().zip(&mut seen).filter(|(cell, _)| cell.is_unsent()) {
            let shown = self.cell(row, self.column(cell.synced.column.ordinal));
            if let Some(date) = self.typed_date(cell.kind, shown).filter(|_| shown.value == *seen) {
                cell.value = date;
            } else if shown.style().chips.is_empty() {
                continue;
            }
            *seen = cell.value.clone();
        }
        edited.obey(&Order::Send { id: *id, seen, lookalike: None });
    }

    /// Sheets turns a date that is typed among text into a number, which would mean nothing to the source.
    fn typed_date(&self, kind: Option<CellKind>, cell: &Cell) -> Option<Value> {
        let format = cell.style().format.as_ref().filter(|_| matches!(kind, None | Some(CellKind::Text)))?;
        let temporal = match format["numberFormat"]["type"].as_str()? {
            "DATE" => Temporal::Date,
            "DATE_TIME" => Temporal::DateTime,
            "TIME" => Temporal::TimeOfDay,
            _ => return None,
        };
        let Spelt::Text(date) = spelling::of_cell(&cell.value, Some(temporal), &self.stream.zone) else { return None };
        Some(Value::text(date))
    }

    fn conflict(&self, edited: &EditedRow<'_>) -> Option<String> {
        let typed = edited.lost.iter().map(|(index, value)| {
            let cell = &edited.cells[*index];
            format!("{} = {}", self.stream.label(cell.field), shortened(&cell.spell(&Kept::new(value)).json(), 100))
        });
        let typed = typed.collect::<Vec<_>>().join(", ");
        (edited.settled.conflicts > 0 && !typed.is_empty())
            .then(|| format!("{CONFLICT}: the source changed this too, so {typed} went to the tab Removed"))
    }

    fn save_typing(&mut self, row: Row, edited: &EditedRow<'_>, loses_status: bool) {
        let status = &self.cell(row, self.status).value;
        let is_ours =
            status.is_blank() || [PENDING, HELD, REJECTED, CONFLICT].iter().any(|word| starts_with(status, word));
        let lost = edited.lost.iter().map(|(index, _)| self.column(edited.cells[*index].synced.column.ordinal));
        let typed: Vec<_> = lost.chain((loses_status && !is_ours).then_some(self.status)).collect();
        self.merged.typed.extend((!typed.is_empty()).then_some((row, typed)));
    }

    fn list(&mut self, row: Row, edited: &EditedRow<'_>, status: Option<&str>) {
        let lost = edited.lost.iter().map(|(index, value)| (&edited.cells[*index], value));
        let standing = edited.cells.iter().filter(|cell| cell.is_edited()).map(|cell| (cell, &cell.value));
        let spell = |(cell, value): (&EditableCell<'_>, &Value)| {
            let field = || cell.field.to_owned();
            ((field(), cell.spell(&cell.synced.base)), (field(), cell.spell(&Kept::new(value))))
        };
        let (before, after): (indexmap::IndexMap<_, _>, _) = standing.chain(lost).map(spell).unzip();
        let fate = match status {
            _ if before.is_empty() => return,
            _ if edited.settled.discarded > 0 => "to be discarded",
            Some(status) if !status.starts_with(PENDING) => status,
            _ => "to be sent",
        };
        self.merged.listed.get_or_insert_default().push(Difference {
            row_number: row.number(),
            key: self.rows.tab.map.key(row).map(Key::owned),
            before: Some(before),
            after: Some(after),
            edit: Some(fate.into()),
        });
    }
}

fn starts_with(status: &Value, word: &str) -> bool {
    status.canonical_text().strip_prefix(word).is_some_and(|rest| rest.starts_with(':'))
}

impl Merged {
    pub fn lay_over<'a>(&'a self, mut changes: RowChanges<'a>) -> RowChanges<'a> {
        for (row, merged) in &self.changes {
            changes.updates.entry(*row).and_modify(|write| write.changes = merged);
        }
        changes
    }

    pub fn add_typed(&self, typed: &mut TypedCells) {
        for (&row, columns) in &self.typed {
            let all = typed.entry(row).or_default();
            all.extend(columns);
            all.sort_unstable();
            all.dedup();
        }
    }

    /// Adds the counts to a plan that is otherwise complete, and the cells that its stage must not keep.
    pub fn record(&self, layout: &Layout, describes: bool, plan: &mut Plan) {
        let moved: BTreeMap<_, _> =
            layout.moves().filter(|_| !self.kept.is_empty()).map(|(to, from)| (from, to)).collect();
        for (row, values) in &self.kept {
            let mut edit = Edit { row: moved.get(row).copied().unwrap_or(plan.as_planned(*row)), ..Edit::default() };
            values.iter().for_each(|(column, value)| edit.set(*column, value.clone()));
            plan.over_stage.push(edit);
        }
        plan.over_stage.sort_unstable_by_key(|edit| edit.row);
        if let Some(listed) = self.listed.clone().filter(|_| describes) {
            plan.differences = listed;
        }
        plan.tally.edits = self.settled;
        if !self.settled.is_zero() {
            let mut columns = EditableColumns::of(&plan.state);
            columns.edits += self.settled;
            plan.state.sections.set(Some(columns));
        }
    }
}
