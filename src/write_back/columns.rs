//! The planner's step that notes in a tab's state which columns are editable, and styles them once. It does no I/O.

use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use crate::baseline::editable::{EditableColumn, EditableColumns, InputStyle};
use crate::model::cell::CellKind;
use crate::model::edit::EditTally;
use crate::model::grid::Column;
use crate::model::stream::{FieldType, Stream, Style};
use crate::plan::Plan;
use crate::plan::columns::Columns;
use crate::plan::edits::Restyle;
use crate::selection::hidden::Hidden;

/// Any command adds the stream's editable columns. Only one that `writes_back` takes the others away, so that a `sync`
/// with another config cannot overwrite an edit.
pub fn track(stream: &Stream, columns: &Columns, writes_back: bool, plan: &mut Plan) {
    let mut editable = EditableColumns::of(&plan.state);
    if editable.columns.is_empty() && stream.editable_fields().is_empty() {
        return;
    }
    let (state, hidden) = (&plan.state, Hidden::new(stream, &plan.state));
    let position = |field: &str| {
        let ordinal = state.ordinal(field).filter(|&ordinal| ordinal >= state.key.len() && !state.key.is_empty())?;
        columns.by_ordinal.get(&ordinal).copied()
    };
    let mut restyled = Vec::new();

    let has_ended = |EditableColumn { field, .. }: &mut EditableColumn| {
        let is_new = |column| plan.tags.iter().any(|tag| tag.1 == column);
        position(field).is_none_or(is_new) || hidden.covers(field) || (writes_back && !stream.editable.contains(field))
    };
    for ended in editable.columns.extract_if(.., has_ended) {
        editable.has_leftovers = true;
        let styled =
            position(&ended.field).filter(|column| ended.style.is_some() && !plan.new_columns.contains(*column));
        restyled.extend(styled.map(|column| (column, Restyle::ReadOnly)));
        let had_rule = ended.choices.is_some() || ended.style == Some(InputStyle::Checkbox);
        restyled.extend(styled.filter(|_| had_rule).map(|column| (column, Restyle::Rule(None))));
    }
    for field in stream.editable_fields().iter().filter(|field| position(field).is_some()) {
        if editable.columns.iter().all(|column| column.field != *field) {
            editable.last_mark += 1;
            editable.columns.push(EditableColumn {
                field: field.clone(),
                mark: editable.last_mark,
                began_blank: plan.tags.iter().any(|tag| Some(tag.1) == position(field)),
                ..Default::default()
            });
        }
    }
    for column in editable.columns.iter_mut().filter(|_| stream.options.style == Style::Rich) {
        let kind = state.ordinal(&column.field).and_then(|ordinal| state.columns[ordinal].1);
        let position: Option<Column> = position(&column.field);
        restyled.extend(position.into_iter().cycle().zip(style(stream, kind, column)));
    }

    if editable.columns.is_empty() {
        editable.edits = editable.edits.with_standing(EditTally::default());
    }
    plan.guarded = editable.columns.iter().filter_map(|column| position(&column.field)).collect();
    plan.restyled = restyled;
    plan.state.sections.set(Some(editable));
}

/// The styling that the column does not have yet. It is noted as done.
fn style(stream: &Stream, kind: Option<CellKind>, column: &mut EditableColumn) -> Vec<Restyle> {
    let mut steps = Vec::new();
    let wanted = match (kind, stream.types.get(&column.field)) {
        (Some(CellKind::Bool), _) | (None, Some(FieldType::Boolean)) => InputStyle::Checkbox,
        (Some(CellKind::Text), _) | (None, Some(FieldType::Text)) => InputStyle::Text,
        _ => column.style.unwrap_or(InputStyle::Any),
    };
    let old = column.style.replace(wanted);
    steps.extend(old.is_none().then_some(Restyle::Editable));
    if old != Some(wanted) {
        steps.extend((old == Some(InputStyle::Checkbox)).then_some(Restyle::Rule(None)));
        steps.extend(match wanted {
            InputStyle::Checkbox => Some(Restyle::Rule(Some(json!({"condition": {"type": "BOOLEAN"}})))),
            InputStyle::Text => Some(Restyle::Text),
            InputStyle::Any => None,
        });
    }
    if let Some(choices) = stream.choices.get(&column.field) {
        let digest = xxh3_64(json!(choices).to_string().as_bytes()) as u32;
        // A choice is read as if it were typed, so an apostrophe keeps it from being a formula.
        let as_text =
            |choice: &String| if choice.starts_with(['=', '+', '\'']) { format!("'{choice}") } else { choice.clone() };
        let values: Vec<_> = choices.iter().map(|choice| json!({"userEnteredValue": as_text(choice)})).collect();
        let rule = json!({"condition": {"type": "ONE_OF_LIST", "values": values}, "showCustomUi": true});
        steps.extend((column.choices.replace(digest) != Some(digest)).then_some(Restyle::Rule(Some(rule))));
    }
    steps
}
