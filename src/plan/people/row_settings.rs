//! What a row has besides its cells' values and looks: validation rules, and being hidden by hand. Both follow the
//! record, and never pass to another.

use std::collections::{BTreeMap, BTreeSet};

use super::defaults::is_same_rule;
use crate::model::cell::{RowCells, Value};
use crate::model::grid::{PlannedRow, Row};
use crate::plan::classify::RowClassifier;
use crate::plan::edits::Plan;
use crate::plan::layout::{Layout, Occupant};

/// The row whose settings a planned row starts with. An inserted one inherits those of the row above.
fn model_of(layout: &Layout, row: PlannedRow) -> Row {
    layout.inserted.as_read(row).unwrap_or_else(|| layout.inserted.before - 1)
}

/// A rule that the whole column shares is the same in both rows, and so is never written.
pub fn move_validation(rows: &RowClassifier<'_>, layout: &Layout, plan: &mut Plan) {
    let cells = rows.tab.snapshot.rows.values().flat_map(RowCells::cells);
    let columns: BTreeSet<_> =
        cells.filter(|(_, cell)| cell.style().validation.is_some()).map(|(column, _)| column).collect();
    for &column in columns.difference(&rows.spills) {
        let style_in = |row: Row| rows.cells_or_empty(row).cell(column).style();
        for (row, occupant) in layout.occupants() {
            let Ok(index) = plan.edits.binary_search_by_key(&row, |edit| edit.row) else { continue };
            let edit = &mut plan.edits[index];
            let held = style_in(model_of(layout, row));
            let is_reset =
                layout.inserted.as_read(row).is_none_or(|row| held.validation.is_some() && rows.is_record(row));
            let wanted = match occupant {
                Occupant::Moved(_) if edit.copy_from.is_some() && !plan.locked.contains(&column) => continue,
                Occupant::Moved(source) => style_in(source).validation.as_ref(),
                Occupant::New(_) | Occupant::Vacant if is_reset => rows.defaults.rule(column),
                Occupant::New(_) | Occupant::Vacant => continue,
            };
            let is_there = match (held.validation.as_ref(), wanted) {
                (Some(held), Some(wanted)) => is_same_rule(held, wanted),
                (held, wanted) => held == wanted,
            };
            if is_there {
                continue;
            }
            plan.rules.push((column, row, wanted.cloned()));
            // Without its checkbox, the cell would show FALSE.
            if held.is_checkbox() && !rows.columns.is_ours(column) && !matches!(occupant, Occupant::Moved(_)) {
                edit.set(column, Value::Blank);
            }
        }
    }
    plan.rules.sort_by_key(|&(column, row, _)| (column, row));
}

/// A row that changes hands is hidden afterwards only if it gets a record that was hidden.
pub fn move_hiding(rows: &RowClassifier<'_>, layout: &Layout, plan: &mut Plan) {
    let hidden = &rows.tab.snapshot.hidden_by_user;
    if hidden.is_empty() {
        return;
    }
    let sources: BTreeMap<_, _> = layout.moves().collect();
    for row in plan.edits.iter().filter(|edit| edit.replaces).map(|edit| edit.row) {
        let wanted = sources.get(&row).is_some_and(|source| hidden.contains(source));
        if wanted != hidden.contains(&model_of(layout, row)) {
            plan.hidden.push((row, wanted));
        }
    }
}
