//! The stream `s` as the sync engine sends it, with the key `id` and the version `v`.

use std::fs;
use std::ops::Range;

use serde_json::{Value as Json, json};

use super::{Finished, Sandbox, table};

pub const WRITE: [&str; 3] =
    ["write", "--catalog", r#"{"streams":[{"stream":{"name":"s","primary_key":[["id"]],"newer_than_field":"v"}}]}"#];

pub const CHECKPOINT: &str = "{\"type\":\"source_state\",\"source_state\":{\"data\":1}}\n";

pub fn message(data: Json) -> String {
    format!("{}\n", json!({"type": "record", "record": {"stream": "s", "data": data}}))
}

pub fn puts(ids: Range<u32>, version: u32) -> String {
    ids.map(|id| message(json!({"id": id, "v": version}))).collect()
}

pub fn deletes(ids: Range<u32>, version: u32) -> String {
    ids.map(|id| message(json!({"id": id, "v": version, "deleted": true}))).collect()
}

#[track_caller]
pub fn write(sandbox: &Sandbox, input: impl AsRef<[u8]>) -> Finished {
    sandbox.run(&WRITE, input).exits(0)
}

/// The tab has the sheet id 1, and each record is in the row whose index is its id.
pub fn seeded(settings: Json, records: u32) -> Sandbox {
    let sandbox = Sandbox::default().with(settings);
    sandbox.edit(table::typing("[s]\n  | A | B | C\n1 | \"id\" | \"v\" | \"Owner\""));
    write(&sandbox, puts(1..records + 1, 1));
    sandbox
}

pub fn ids(sandbox: &Sandbox) -> Vec<u32> {
    sandbox.tab("s").rows[1..].iter().map(|row| row[0].shown.parse().unwrap()).collect()
}

pub fn set(sandbox: &Sandbox, rows: Range<u32>, columns: Range<u32>, cell: Json, fields: &str) {
    let range = json!({"sheetId": 1, "startRowIndex": rows.start, "endRowIndex": rows.end,
        "startColumnIndex": columns.start, "endColumnIndex": columns.end});
    sandbox.edit(json!([{"repeatCell": {"range": range, "cell": cell, "fields": fields}}]));
}

pub fn filter_out(sandbox: &Sandbox, id: u32) {
    let specs = json!([{"columnIndex": 0, "filterCriteria": {"hiddenValues": [id.to_string()]}}]);
    sandbox.edit(json!([{"setBasicFilter": {"filter": {"range": {"sheetId": 1}, "filterSpecs": specs}}}]));
}

pub fn cache_file(sandbox: &Sandbox) -> std::path::PathBuf {
    let mut files = fs::read_dir(sandbox.folder().join("cache")).unwrap().map(|entry| entry.unwrap().path());
    files.find(|path| path.extension().is_some_and(|extension| extension == "rows")).unwrap()
}
