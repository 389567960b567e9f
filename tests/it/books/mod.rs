//! Our own bookkeeping under strain, and tabs too large for one reply.
#![cfg(unix)]

mod commands;
mod schedules;
mod size;

use crate::support::{Finished, SPREADSHEET, Sandbox};
use serde_json::{Value as Json, json};

fn lines(records: impl IntoIterator<Item = Json>) -> String {
    records.into_iter().map(|record| format!("{record}\n")).collect()
}

/// Syncs JSON Lines into the stream `s`, by the key `id`.
fn sync(sandbox: &Sandbox, flags: &str, records: impl IntoIterator<Item = Json>) -> Finished {
    let args: Vec<_> = ["sync", "--stream", "s", "--key", "id"].into_iter().chain(flags.split(' ')).collect();
    sandbox.run(&args, lines(records))
}

/// The spreadsheet's own metadata entries.
fn metadata(sandbox: &Sandbox) -> Vec<Json> {
    let request = hyper::Request::get(format!("/v4/spreadsheets/{SPREADSHEET}?fields=developerMetadata"));
    let reply = sandbox.emulator.handle(request.header("authorization", "Bearer emulator").body("".into()).unwrap());
    let reply: Json = serde_json::from_slice(reply.body()).unwrap();
    reply["developerMetadata"].as_array().cloned().unwrap_or_default()
}

fn entry(sandbox: &Sandbox) -> Json {
    let entry = metadata(sandbox).into_iter().find(|entry| entry["metadataKey"] == "sheetsync.book").unwrap();
    serde_json::from_str(entry["metadataValue"].as_str().unwrap()).unwrap()
}

fn edit_entry(sandbox: &Sandbox, edit: impl FnOnce(&mut Json)) {
    let mut entry = entry(sandbox);
    edit(&mut entry);
    sandbox.edit(json!([{"updateDeveloperMetadata": {
        "dataFilters": [{"developerMetadataLookup": {"metadataKey": "sheetsync.book"}}],
        "developerMetadata": {"metadataValue": entry.to_string()},
        "fields": "metadataValue",
    }}]));
}

/// The Overview's streams, each with its rows and, after a `!`, whether it has an error.
fn overview(sandbox: &Sandbox) -> Vec<String> {
    let rows = sandbox.tab("Overview").rows;
    let line = |row: &Vec<sheetsync::emulator::Cell>| {
        Some(format!("{} {}{}", row.first()?.shown, row.get(1)?.shown, if row.len() > 3 { "!" } else { "" }))
    };
    rows.iter().skip(3).filter_map(line).collect()
}
