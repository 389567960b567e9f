//! The stream `s`: its settings, its records, and the edits that people make to its tab.

use serde_json::{Value as Json, json};

use super::{Finished, Sandbox};

/// A sandbox whose stream `s` has these settings.
pub fn with_stream(settings: Json) -> Sandbox {
    Sandbox::default().with(json!({"streams": {"s": settings}}))
}

pub fn configure(sandbox: &mut Sandbox, settings: Json) {
    sandbox.config["streams"] = json!({"s": settings});
}

pub fn lines(records: impl IntoIterator<Item = Json>) -> String {
    records.into_iter().map(|record| format!("{record}\n")).collect()
}

pub fn list(records: Json) -> Vec<Json> {
    serde_json::from_value(records).unwrap()
}

/// Runs `sync` on a list of records. Every mode but `append_only` has the key `id`.
#[track_caller]
pub fn sync(sandbox: &Sandbox, mode: &str, records: Json) -> Finished {
    let key: &[_] = if mode == "append_only" { &[] } else { &["--key", "id"] };
    sandbox.run(&[&["sync", "--stream", "s", "--mode", mode], key].concat(), lines(list(records))).exits(0)
}

/// Sends records as the sync engine does, with the version `v`.
#[track_caller]
pub fn write(sandbox: &Sandbox, records: Json) -> Finished {
    let catalog = r#"{"streams":[{"stream":{"name":"s","primary_key":[["id"]],"newer_than_field":"v"}}]}"#;
    let message = |data| json!({"type": "record", "record": {"stream": "s", "data": data}});
    sandbox.run(&["write", "--catalog", catalog], lines(list(records).into_iter().map(message))).exits(0)
}

/// One record for each letter.
pub fn records(keys: &str) -> Json {
    keys.chars().map(|key| json!({"id": key, "name": key.to_ascii_uppercase()})).collect()
}

/// The first column of the tab `s`, in order.
pub fn ids(sandbox: &Sandbox) -> String {
    sandbox.tab("s").rows[1..].iter().map(|row| row[0].shown.as_str()).collect()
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

/// The tab `s` has `id`, `name`, and a person's `Notes` beside each record.
pub fn annotated(keys: &str) -> Sandbox {
    let sandbox = Sandbox::default();
    sync(&sandbox, "mirror", records(keys));
    enter(&sandbox, "s", 0, 2, json!("Notes"));
    keys.chars().zip(1..).for_each(|(key, row)| enter(&sandbox, "s", row, 2, json!(format!("about {key}"))));
    sandbox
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

/// The reads and the writes since this was last asked.
pub fn calls(sandbox: &Sandbox) -> (usize, usize) {
    let (writes, reads): (Vec<_>, Vec<_>) = sandbox.emulator.take_calls().into_iter().partition(|call| call.is_write);
    (reads.len(), writes.len())
}

/// Syncs JSON Lines into the stream `s`, by the key `id`.
pub fn sync_by_id(sandbox: &Sandbox, flags: &str, records: impl IntoIterator<Item = Json>) -> Finished {
    let args: Vec<_> = ["sync", "--stream", "s", "--key", "id"].into_iter().chain(flags.split(' ')).collect();
    sandbox.run(&args, lines(records))
}

pub fn rich() -> Sandbox {
    Sandbox::default().with(json!({"style": "rich"}))
}
