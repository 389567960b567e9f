//! Runs the binary on what earlier builds stored. fixtures/released/README.md describes each state.

mod commit_0ef2bac;
mod commit_106101a;

use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::support::Sandbox;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/released");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Spreadsheet {
    tabs: Vec<StoredTab>,
    /// Each entry is an id, a key, a location and a value.
    metadata: Vec<(i32, String, Json, String)>,
    #[serde(default)]
    requests: Vec<Json>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredTab {
    properties: Json,
    rows: Vec<Vec<Json>>,
}

fn fixture(name: &str) -> PathBuf {
    Path::new(FIXTURES).join(name)
}

fn cell_data(value: &Json) -> Json {
    let kind = match value {
        Json::Null => return json!({}),
        Json::Bool(_) => "boolValue",
        Json::Number(_) => "numberValue",
        _ => "stringValue",
    };
    json!({"userEnteredValue": {kind: value}})
}

/// Makes a sandbox whose spreadsheet is the one in a fixture.
fn load(yaml: &str) -> Sandbox {
    let stored: Spreadsheet = serde_saphyr::from_str(yaml).unwrap();
    let mut requests = Vec::new();
    for StoredTab { properties, rows } in stored.tabs {
        let row_data = |row: &Vec<Json>| json!({"values": row.iter().map(cell_data).collect::<Json>()});
        let rows: Json = rows.iter().map(row_data).collect();
        let start = json!({"sheetId": properties["sheetId"]});
        requests.push(json!({"addSheet": {"properties": properties}}));
        requests.push(json!({"updateCells": {"start": start, "rows": rows, "fields": "userEnteredValue"}}));
    }
    for (id, key, location, value) in stored.metadata {
        let entry = json!({
            "metadataId": id, "metadataKey": key, "metadataValue": value, "location": location, "visibility": "DOCUMENT",
        });
        requests.push(json!({"createDeveloperMetadata": {"developerMetadata": entry}}));
    }
    requests.extend(stored.requests);
    let sandbox = Sandbox::default();
    sandbox.edit(requests.into());
    sandbox
}

fn put_row_map(sandbox: &Sandbox, name: &str, file: &[u8]) {
    fs::create_dir(sandbox.folder().join("cache")).unwrap();
    sandbox.file(&format!("cache/{name}"), file);
}

/// A row map is trusted for an hour, so this gives the file the present time and the checksum to match.
fn scanned_just_now(mut file: Vec<u8>) -> Vec<u8> {
    let (field, now) = (b"\"scanned_at\":", jiff::Timestamp::now().as_second().to_string());
    let time = memchr::memmem::find(&file, field).unwrap() + field.len();
    file[time..time + now.len()].copy_from_slice(now.as_bytes());
    let body = b"sheetsync row map 1\n".len()..file.len() - size_of::<u64>();
    let checksum = xxhash_rust::xxh3::xxh3_64(&file[body.clone()]);
    file[body.end..].copy_from_slice(&checksum.to_le_bytes());
    file
}
