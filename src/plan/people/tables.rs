//! A Table takes in the new rows and columns, and its typed columns keep their own formats and rules.

use serde_json::{Value as Json, json};

use crate::error::{Error, ErrorKind, Result};
use crate::model::batch::Chain;
use crate::model::cell::Value;
use crate::model::grid::{Column, PlannedRow, Row, Span};
use crate::plan::classify::RowClassifier;
use crate::plan::edits::{Plan, TableResize};
use crate::plan::layout::Layout;
use crate::tab::snapshot::{Area, Table};

fn checkbox_columns(table: &Table) -> impl Iterator<Item = Column> {
    table.types.keys().copied().filter(|&column| table.is_checkbox_column(column))
}

/// Whether a checkbox column would turn the value into FALSE, and so lose it.
fn is_lost_in_checkbox(value: &Value) -> bool {
    matches!(value, Value::Text(_) | Value::Number(_) | Value::Error(_))
}

/// Refuses a value that its column's type would destroy.
pub fn check_values(rows: &RowClassifier<'_>, chains: &[Chain]) -> Result<()> {
    let has_our_checkboxes = |table: &&Table| checkbox_columns(table).any(|column| rows.columns.is_ours(column));
    let Some(table) = rows.table.filter(has_our_checkboxes) else { return Ok(()) };
    let fields = chains.iter().flat_map(Chain::changes).flat_map(|change| rows.columns.pair(&change.fields));
    let mut cells = fields.filter_map(|(field, column)| Some((field, column?.position)));
    match cells.find(|(field, column)| table.is_checkbox_column(*column) && is_lost_in_checkbox(&field.value)) {
        None => Ok(()),
        Some((field, column)) => Err(Error::new(
            ErrorKind::Sheet,
            format!(
                "column {} of the Table {:?} has the type Checkbox, which would turn a value of field {:?} into FALSE",
                column.letters(),
                table.name,
                field.name
            ),
        )
        .advise(
            "Give the column another type in the menu on its header, or send only true, false and null in that field.",
        )),
    }
}

pub fn fit(rows: &RowClassifier<'_>, layout: &Layout, plan: &mut Plan) {
    let Some(table) = rows.table else { return };
    if plan.tally.added > 0 || !plan.tags.is_empty() {
        grow(rows, table, layout.planned_end(), plan);
    }
    keep_number_formats(rows, table, plan);
    plan.rules.retain(|(column, ..)| !table.types.contains_key(column));
    untick_blanks(rows, table, plan);
}

/// The Table's range once the plan has inserted its rows, which it takes in only if they are strictly inside it.
pub fn as_it_is(table: &Table, plan: &Plan) -> TableResize {
    let rows = Span::new(plan.as_planned(table.area.rows.start), plan.as_planned(table.area.rows.end - 1) + 1);
    TableResize { id: table.id.clone(), area: Area { rows, columns: table.area.columns }, end_while_filling: None }
}

fn grow(rows: &RowClassifier<'_>, table: &Table, data_end: PlannedRow, plan: &mut Plan) {
    let mut resize = as_it_is(table, plan);
    let before = resize.area.clone();
    let Area { rows: span, columns } = &mut resize.area;
    let wider = Span::new(columns.end, plan.tags.iter().map(|&(_, column)| column + 1).fold(columns.end, Column::max));
    // A Table's header holds only text, so a formula there could be lost.
    match wider.iter().find(|&column| rows.cells_or_empty(rows.header).value(column).formula().is_some()) {
        None => columns.end = wider.end,
        Some(column) => plan.warnings.push(format!(
            "the Table {:?} cannot take in the new columns, since the formula in {} is in between. Move them into it, or sorting the Table will leave them behind",
            table.name,
            column.a1(rows.header)
        )),
    }
    // Records that were added below the Table earlier may have text under its checkboxes.
    let may_lose_text = |row: Row| {
        checkbox_columns(table)
            .any(|column| rows.cells(row).is_none_or(|cells| is_lost_in_checkbox(cells.value(column))))
    };
    let left_out = Span::new(table.area.rows.end, rows.end);
    if (table.has_footer && !left_out.is_empty()) || left_out.iter().any(may_lose_text) {
        plan.warnings.push(format!(
            "the Table {:?} ends above the last record, and cannot safely take in the rows below it. Adjust its range by hand",
            table.name
        ));
    } else if !table.has_footer {
        span.end = span.end.max(data_end);
    }
    plan.table = (resize.area != before).then_some(resize);
}

fn keep_number_formats(rows: &RowClassifier<'_>, table: &Table, plan: &mut Plan) {
    let inserted = plan.inserted;
    let keep = |format: &mut Option<Json>, row: PlannedRow, column: Column| {
        if !table.types.contains_key(&column) {
            return;
        }
        let model = inserted.as_read(row).unwrap_or_else(|| inserted.before - 1);
        let held = rows.cells_or_empty(model).cell(column).style().format.as_ref();
        match held.and_then(|held| held.get("numberFormat")) {
            Some(number_format) => format.get_or_insert_with(|| json!({}))["numberFormat"] = number_format.clone(),
            None => drop(format.as_mut().and_then(Json::as_object_mut).map(|parts| parts.remove("numberFormat"))),
        }
    };
    plan.formats.retain(|range| range.end.is_some() || !table.types.contains_key(&range.column));
    plan.formats.iter_mut().for_each(|range| keep(&mut range.format, range.top, range.column));
    for edit in &mut plan.edits {
        edit.styles.iter_mut().for_each(|(column, style)| keep(&mut style.format, edit.row, *column));
    }
}

/// Writes the FALSE that a checkbox column makes of a blank, so that the plan says what the tab will hold.
fn untick_blanks(rows: &RowClassifier<'_>, table: &Table, plan: &mut Plan) {
    let inserted = plan.inserted;
    for column in checkbox_columns(table) {
        for edit in plan.edits.iter_mut().filter(|edit| edit.row > inserted.as_planned(rows.header)) {
            let written = edit.values.iter().find(|cell| cell.0 == column).map(|(_, value)| value);
            let kept = inserted.as_read(edit.row).filter(|_| edit.replaces && edit.copy_from.is_none());
            if written.or(kept.map(|row| rows.cells_or_empty(row).value(column))).is_some_and(Value::is_blank) {
                edit.set(column, Value::Bool(false));
            }
        }
    }
}
