//! Saves what people entered in the cells that a plan deletes or overwrites, as new entries of the `Removed` tab.
//!
//! An entry's column label stands for one column for good, by a tag. So a cell finds its way back after people have
//! renamed or moved its column.

use std::collections::BTreeSet;

use jiff::tz::TimeZone;

use super::Archived;
use super::format::{self, RemovedTab};
use crate::baseline::TypedCells;
use crate::commit::{Draft, TabCommit};
use crate::google::requests::{Place, cell_data};
use crate::google::state::SpreadsheetState;
use crate::model::cell::{CellKind, RowCells, Value};
use crate::model::dates::Moment;
use crate::model::grid::{Column, Position, Row};
use crate::plan::classify::RowClassifier;
use crate::plan::edits::{Plan, Tab};
use crate::tab::metadata;

/// The names and titles are kept in the tab's metadata. Past these bounds, a column is found by its header alone.
const MAX_LABELS: usize = 50;
const MAX_LABEL_BYTES: usize = 100;
const MAX_TITLES: usize = 10;
/// No name is kept in a tab whose own columns leave fewer characters than this.
const MIN_ROOM: usize = 1000;

/// A person's cell from the row of a deleted record, on its way to the `Removed` tab.
#[derive(Clone, Debug, PartialEq)]
pub struct ArchivedCell {
    /// The key's cells, as a person would search for them.
    pub record: String,
    pub column: String,
    pub value: Value,
    pub format: Option<serde_json::Value>,
    /// The links and formats of parts of the text.
    pub runs: Option<serde_json::Value>,
    pub note: Option<String>,
}

/// What one tab's plan adds to the `Removed` tab.
#[derive(Default)]
pub struct Archive {
    pub cells: Vec<ArchivedCell>,
    /// The columns that have no tag for their label yet, each with that label's index.
    new_tags: Vec<(usize, Column)>,
}

/// Returns what of a field's value may be copied, which is neither a secret nor an excluded part.
type Copyable<'a> = &'a dyn Fn(&str, Value) -> Value;

/// Collects people's cells from the `deleted` rows, and the `typed` ones. `free_cells` is how many cells the spreadsheet can still take.
pub fn plan_archive(
    rows: &RowClassifier<'_>,
    deleted: &BTreeSet<Row>,
    typed: TypedCells,
    copyable: Copyable<'_>,
    free_cells: Option<u64>,
    plan: &mut Plan,
) -> Archive {
    let has_room = plan.state.characters() + MIN_ROOM <= metadata::TAB_CHARACTERS;
    let room = if has_room { metadata::TAB_CHARACTERS - plan.state.characters() - MIN_ROOM } else { 0 };
    let mut archiver = Archiver { rows, copyable, state: Archived::of(&plan.state), room, archive: Archive::default() };
    deleted.iter().for_each(|&row| archiver.add_row(row));
    let cells = typed.into_iter().flat_map(|(row, columns)| columns.into_iter().map(move |column| (row, column)));
    let typed: Vec<_> = cells.filter_map(|(row, column)| Some((row, column, archiver.copy_of(row, column)?))).collect();
    if !typed.is_empty() {
        plan.warnings.push(format!(
            "cells that people had typed in sheetsync's columns were overwritten or deleted. Their values are in the tab `{}`",
            format::TITLE
        ));
    }
    for (row, column, value) in typed {
        archiver.add_typed(row, column, value, deleted.contains(&row));
    }
    let Archiver { mut state, archive, .. } = archiver;
    if archive.cells.is_empty() {
        return archive;
    }

    let title = &rows.tab.snapshot.title;
    if has_room && !state.titles.contains(title) {
        state.titles.push(title.clone());
        state.titles.drain(..state.titles.len().saturating_sub(MAX_TITLES));
    }
    plan.state.feature_tags += state.labels.len() - Archived::of(&plan.state).labels.len();
    state.cells += archive.cells.len() as u64;
    plan.state.sections.set(Some(state));
    // The `Removed` tab may be new, with a header and a blank row.
    let needed = ((archive.cells.len() + 2) * format::HEADER.len()) as u64;
    if free_cells.is_none_or(|free| needed > free) {
        remove_blank_rows(rows.tab, plan);
    }
    archive
}

struct Archiver<'a> {
    rows: &'a RowClassifier<'a>,
    copyable: Copyable<'a>,
    state: Archived,
    /// How many characters of the tab's metadata new labels may take.
    room: usize,
    archive: Archive,
}

impl Archiver<'_> {
    fn add_row(&mut self, row: Row) {
        let rows = self.rows;
        for (column, cell) in
            rows.cells_or_empty(row).cells().filter(|(column, cell)| rows.is_user_entered(row, *column, cell))
        {
            let label = self.label_for(column);
            self.archive.cells.push(ArchivedCell {
                record: self.record_name(row),
                column: if cell.value.formula().is_some() { format::formula_label(&label, row) } else { label },
                value: cell.value.formula().map_or_else(|| cell.plain_value(), Value::text),
                format: cell.style().format.clone(),
                // A chip's address takes more room than its `@`, so the runs would no longer fit the text.
                runs: cell.style().runs.clone().filter(|_| !cell.is_copy_only()),
                note: cell.note().map(str::to_owned),
            });
        }
    }

    fn add_typed(&mut self, row: Row, column: Column, value: Value, is_deleted: bool) {
        let cell = self.rows.cells_or_empty(row).cell(column);
        // A deleted row's formulas, and its cells with notes, have their entries already.
        if is_deleted && self.rows.is_user_entered(row, column, cell) {
            return;
        }
        let label = format::label(self.rows.cells_or_empty(self.rows.header), column);
        self.archive.cells.push(ArchivedCell {
            record: self.record_name(row),
            column: label + if is_deleted { format::DELETED } else { format::OVERWRITTEN },
            value: value.formula().map(Value::text).unwrap_or(value),
            format: cell.style().format.clone(),
            runs: None,
            note: None,
        });
    }

    /// What may be copied of a cell in one of our columns, unless that is nothing.
    fn copy_of(&self, row: Row, column: Column) -> Option<Value> {
        let (field, _) = self.rows.columns.all().find(|(_, ours)| ours.position == column)?;
        Some((self.copyable)(field, self.rows.cells_or_empty(row).cell(column).plain_value()))
            .filter(|value| !value.is_blank())
    }

    /// Without a key, a row is named by its first cell that is filled and may be copied.
    fn record_name(&self, row: Row) -> String {
        let (columns, cells) = (self.rows.columns, self.rows.cells_or_empty(row));
        if self.rows.tab.map.key(row).is_some() && !self.rows.tab.state.key.is_empty() {
            return format::record_name(columns.keys.iter().map(|&key| cells.value(key)));
        }
        format::record_name(columns.positions.iter().find_map(|&ours| self.copy_of(row, ours)).iter())
    }

    /// Returns the column's header, with a number after it if that has named another column that is still there.
    fn label_for(&mut self, column: Column) -> String {
        let Tab { state, snapshot, .. } = self.rows.tab;
        let header = format::label(self.rows.cells_or_empty(self.rows.header), column);
        let mut label = header.clone();
        for number in 2.. {
            let index = self.state.labels.iter().position(|known| *known == label);
            let tagged = |index| snapshot.feature_tags.get(&format::label_tag(state.sheet, index)).copied();
            let planned = |index| self.archive.new_tags.iter().find(|tag| tag.0 == index).map(|tag| tag.1);
            match index.and_then(|index| tagged(index).or_else(|| planned(index))) {
                Some(tagged) if tagged == column => break,
                Some(_) => label = format!("{header} ({number})"),
                None => {
                    let index = index.or_else(|| self.add_label(&label));
                    self.archive.new_tags.extend(index.map(|index| (index, column)));
                    break;
                }
            }
        }
        label
    }

    fn add_label(&mut self, label: &str) -> Option<usize> {
        let index = self.state.labels.len();
        let characters =
            metadata::encode(&label).len() + metadata::COLUMN.len() + format::label_tag(i32::MAX, index).len();
        self.room =
            self.room.checked_sub(characters).filter(|_| index < MAX_LABELS && label.len() <= MAX_LABEL_BYTES)?;
        self.state.labels.push(label.to_owned());
        Some(index)
    }
}

/// Frees cells in a full spreadsheet: the rows that the plan would blank are removed, with the empty ones after them.
fn remove_blank_rows(tab: Tab<'_>, plan: &mut Plan) {
    let is_empty = |cells: &RowCells| cells.0.iter().all(|cell| cell.value.is_blank() && cell.note().is_none());
    let vacated = plan.keys.iter().filter(|(_, key)| key.is_none()).map(|(row, _)| *row);
    let empty = tab.snapshot.rows.range(tab.map.keys_end()..).filter(|(_, cells)| is_empty(cells));
    let unused = empty.map(|(&row, _)| plan.as_planned(row)).filter(|&row| plan.edit(row).is_none());
    let last_spared = plan.header.first_data_row().index().max(tab.snapshot.frozen_rows);
    let blank = vacated.chain(unused).filter(|row| row.index() > last_spared);
    let mut removed: Vec<_> = blank.chain(plan.deleted_rows.iter().copied()).collect();
    removed.sort_unstable();
    plan.edits.retain(|edit| removed.binary_search(&edit.row).is_err());
    plan.deleted_rows = removed;
}

impl Archive {
    /// Whether a rival may have made the `Removed` tab since the tabs were listed.
    pub fn needs_tab_list(&self, spreadsheet: &SpreadsheetState) -> bool {
        let is_unknown = format::sheet_id(spreadsheet).is_some_and(|id| spreadsheet.sheet(id).is_none());
        !self.cells.is_empty() && is_unknown && spreadsheet.listed_at.is_none()
    }

    /// Adds the entries to a commit that has carried out `part`. The `Removed` tab is made when it is first needed.
    pub fn write(&self, draft: &mut Draft<'_>, part: &TabCommit<'_>) {
        if self.cells.is_empty() {
            return;
        }
        let sheet = part.plan.state.sheet;
        for &(index, column) in &self.new_tags {
            let (id, place) =
                (draft.spreadsheet.metadata.new_tag_id(), Place::Column(sheet, part.plan.column_as_planned(column)));
            draft.requests.create_metadata(id, metadata::COLUMN, format::label_tag(sheet, index), place);
        }

        let known = format::sheet_id(&draft.spreadsheet).filter(|&id| draft.spreadsheet.sheet(id).is_some());
        let id = known.unwrap_or_else(|| draft.add_tab(format::TITLE, &[format::HEADER.map(Value::text).to_vec()], 1));
        draft.spreadsheet.metadata.sections.set(Some(RemovedTab(id)));
        // People may have deleted columns, and `appendCells` adds none.
        if let Some(removed) = draft.spreadsheet.sheet_mut(id) {
            let missing = (format::HEADER.len() as u32).saturating_sub(removed.width);
            if missing > 0 {
                draft.requests.append_columns(id, missing);
            }
            (removed.height, removed.width) = (removed.height + self.cells.len() as u32, removed.width + missing);
        }

        let when = cell_data(
            &Value::Number(Moment::Instant(draft.context.now).serial(&TimeZone::UTC)),
            CellKind::Time.format(),
        );
        let entry = |cell: &ArchivedCell| {
            let text = |text: &str| cell_data(&Value::text(text), None);
            let mut value = cell_data(&cell.value, cell.format.clone());
            if let Some(runs) = &cell.runs {
                value["textFormatRuns"] = runs.clone();
            }
            let note = text(cell.note.as_deref().unwrap_or(""));
            vec![when.clone(), text(&part.tab.snapshot.title), text(&cell.record), text(&cell.column), value, note]
        };
        draft.requests.append_cells(
            id,
            self.cells.iter().map(entry).collect(),
            "userEnteredValue,userEnteredFormat,textFormatRuns",
        );
    }
}
