//! The edits that people make to a tab.

use serde_json::{Value as Json, json};

use super::Sandbox;

pub fn text(text: &str) -> Json {
    json!({"userEnteredValue": {(if text.starts_with('=') { "formulaValue" } else { "stringValue" }): text}})
}

/// Types a cell as a person, and adds its column if it is just past the grid. Text that starts with `=` is a formula.
pub fn enter(sandbox: &Sandbox, title: &str, row: usize, column: usize, value: Json) {
    let entered = match &value {
        Json::Null => json!({}),
        Json::String(text) if text.starts_with('=') => json!({"userEnteredValue": {"formulaValue": text}}),
        Json::String(text) => json!({"userEnteredValue": {"stringValue": text}}),
        Json::Number(number) => json!({"userEnteredValue": {"numberValue": number}}),
        Json::Bool(flag) => json!({"userEnteredValue": {"boolValue": flag}}),
        _ => value.clone(),
    };
    let fields = entered.as_object().unwrap().keys().cloned().reduce(|all, field| format!("{all},{field}"));
    let tab = sandbox.tab(title);
    for (dimension, index, count) in [("COLUMNS", column, tab.column_count), ("ROWS", row, tab.row_count)] {
        if index >= count {
            let length = index + 1 - count;
            sandbox.edit(json!([{"appendDimension": {"sheetId": tab.id, "dimension": dimension, "length": length}}]));
        }
    }
    let start = json!({"sheetId": tab.id, "rowIndex": row, "columnIndex": column});
    let fields = fields.unwrap_or("userEnteredValue".into());
    sandbox.edit(json!([{"updateCells": {"start": start, "rows": [{"values": [entered]}], "fields": fields}}]));
}

pub fn sort(sandbox: &Sandbox, title: &str, column: usize, order: &str) -> Json {
    let range = json!({"sheetId": sandbox.tab(title).id, "startRowIndex": 1});
    json!([{"sortRange": {"range": range, "sortSpecs": [{"dimensionIndex": column, "sortOrder": order}]}}])
}

pub fn move_column(sandbox: &Sandbox, title: &str, from: usize, to: usize) -> Json {
    let source =
        json!({"sheetId": sandbox.tab(title).id, "dimension": "COLUMNS", "startIndex": from, "endIndex": from + 1});
    json!([{"moveDimension": {"source": source, "destinationIndex": to}}])
}

pub fn rename(sandbox: &Sandbox, from: &str, to: &str) {
    let properties = json!({"sheetId": sandbox.tab(from).id, "title": to});
    sandbox.edit(json!([{"updateSheetProperties": {"properties": properties, "fields": "title"}}]));
}
