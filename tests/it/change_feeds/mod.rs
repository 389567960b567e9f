//! Stripe, Debezium and DuckLake input, through `sheetsync sync`.

mod debezium;
mod ducklake;
mod stripe_events;

use std::collections::BTreeMap;
use std::path::PathBuf;

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};
use sheetsync::emulator::Value;

use crate::support::process::assert_mentions;
use crate::support::{Finished, Sandbox, lines, samples_folder};

fn sync_text(sandbox: &Sandbox, flags: &str, input: &str) -> Finished {
    sandbox.run_line(&format!("sync {flags}"), input)
}

fn sync(sandbox: &Sandbox, flags: &str, input: &[Json]) -> Finished {
    sync_text(sandbox, flags, &lines(input))
}

/// Each row's cells by their header. A missing tab has no rows.
fn records(sandbox: &Sandbox, title: &str) -> Vec<BTreeMap<String, sheetsync::emulator::Cell>> {
    let rows = sandbox.tabs().into_iter().find(|tab| tab.title == title).map(|tab| tab.rows).unwrap_or_default();
    let named = |row: &Vec<_>| rows[0].iter().map(|header| header.shown.clone()).zip(row.clone()).collect();
    rows.iter().skip(1).map(named).collect()
}

/// The named columns as people see them, as `a,1 b,2`, sorted.
fn shown(sandbox: &Sandbox, title: &str, columns: &str) -> String {
    let mut rows = Vec::new();
    for record in records(sandbox, title) {
        let cells = columns.split(',').map(|name| record.get(name).map_or("", |cell| &cell.shown));
        rows.push(cells.collect::<Vec<_>>().join(","));
    }
    rows.sort();
    rows.join(" ")
}

/// Runs each input in turn, and compares the columns `id` and `v`.
#[track_caller]
fn check(flags: &str, runs: &[&[Json]], title: &str, expected: &str) {
    let sandbox = Sandbox::default();
    runs.iter().for_each(|input| drop(sync(&sandbox, flags, input).exits(0)));
    assert_eq!(shown(&sandbox, title, "id,v"), expected, "{runs:?}");
}

#[track_caller]
fn refused(flags: &str, input: &[Json], words: &[&str]) {
    assert_mentions(&sync(&Sandbox::default(), flags, input).exits(1).stderr, words);
}

fn orders([a, b, c]: &[Json; 3]) -> [[Json; 3]; 6] {
    [[a, b, c], [a, c, b], [b, a, c], [b, c, a], [c, a, b], [c, b, a]].map(|order| order.map(Json::clone))
}

fn row(id: &str, v: impl Into<Json>) -> Json {
    json!({"id": id, "v": v.into()})
}

/// The name and text of each JSON file in a folder of public samples.
fn samples(folder: &str) -> Vec<(String, String)> {
    let folder = samples_folder().join(folder);
    let read = |path: PathBuf| {
        let name = path.file_name()?.to_str()?.strip_suffix(".json")?;
        Some((name.into(), std::fs::read_to_string(&path).unwrap()))
    };
    std::fs::read_dir(folder).unwrap().filter_map(|entry| read(entry.unwrap().path())).collect()
}

/// Asserts that the tab has exactly these records, in any order. `times` says which numbers are Unix seconds.
#[track_caller]
fn assert_holds(sandbox: &Sandbox, title: &str, expected: &[Json], times: &[&str]) {
    let found = records(sandbox, title);
    assert_eq!(found.len(), expected.len(), "rows of {title}");
    for record in expected {
        let id = record["id"].to_string();
        let cells = found.iter().find(|cells| cells["id"].shown == id.trim_matches('"')).expect(&id);
        assert!(cells.keys().all(|name| record.get(name).is_some()), "{id} has other columns");
        for (name, value) in record.as_object().unwrap() {
            let cell = cells.get(name).cloned().unwrap_or_default();
            match value {
                Json::Number(seconds) if times.contains(&&**name) => {
                    let time = jiff::Timestamp::from_second(seconds.as_i64().unwrap()).unwrap();
                    assert_eq!(cell.shown, time.strftime("%F %T").to_string(), "{id} {name}");
                }
                Json::Number(number) => assert_eq!(cell.value, Value::Number(number.as_f64().unwrap()), "{id} {name}"),
                Json::Bool(flag) => assert_eq!(cell.value, Value::Bool(*flag), "{id} {name}"),
                Json::Null => assert_eq!(cell.shown, "", "{id} {name}"),
                Json::String(text) => assert_eq!(&cell.shown, text, "{id} {name}"),
                nested => assert_eq!(&serde_json::from_str::<Json>(&cell.shown).unwrap(), nested, "{id} {name}"),
            }
        }
    }
}
