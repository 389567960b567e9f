//! Reads and edits what sheetsync records of a spreadsheet: its metadata and its Overview.

use serde_json::{Value as Json, json};

use super::Sandbox;

/// The spreadsheet's own metadata entries.
pub fn metadata(sandbox: &Sandbox) -> Vec<Json> {
    sandbox.read("?fields=developerMetadata")["developerMetadata"].as_array().cloned().unwrap_or_default()
}

pub fn entry(sandbox: &Sandbox) -> Json {
    let entry = metadata(sandbox).into_iter().find(|entry| entry["metadataKey"] == "sheetsync.book").unwrap();
    serde_json::from_str(entry["metadataValue"].as_str().unwrap()).unwrap()
}

pub fn edit_entry(sandbox: &Sandbox, edit: impl FnOnce(&mut Json)) {
    let mut entry = entry(sandbox);
    edit(&mut entry);
    sandbox.edit(json!([{"updateDeveloperMetadata": {
        "dataFilters": [{"developerMetadataLookup": {"metadataKey": "sheetsync.book"}}],
        "developerMetadata": {"metadataValue": entry.to_string()},
        "fields": "metadataValue",
    }}]));
}

/// The Overview's streams, each with its rows and, after a `!`, whether it has an error.
pub fn overview(sandbox: &Sandbox) -> Vec<String> {
    let rows = sandbox.tab("Overview").rows;
    let line = |row: &Vec<sheetsync::emulator::Cell>| {
        Some(format!("{} {}{}", row.first()?.shown, row.get(1)?.shown, if row.len() > 3 { "!" } else { "" }))
    };
    rows.iter().skip(3).filter_map(line).collect()
}
