//! Runs each folder of fixtures/ through `sheetsync write`. fixtures/README.md describes a case.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use pretty_assertions::StrComparison;
use serde::Deserialize;
use serde_json::{Map, Value as Json, json};
use sheetsync::emulator::{Calls, Cell, Effect, Fault, Value};

use crate::support::{Sandbox, check_each_folder, requests, table};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    about: String,
    #[serde(default)]
    config: Map<String, Json>,
    catalog: Option<Json>,
    #[serde(default)]
    skip_setup: bool,
    /// The flags of a `sync` command, which then reads the input in place of `write`.
    sync: Option<String>,
    edits: Option<Json>,
    racing_edits: Option<Json>,
}

/// The tabs that a case is about. The time of a removal is the only cell that depends on the clock.
fn tables(sandbox: &Sandbox) -> String {
    let mut tabs = sandbox.tabs().split_off(1);
    for row in tabs.iter_mut().filter(|tab| tab.title == "Removed").flat_map(|tab| &mut tab.rows) {
        row[0].shown = "now".into();
    }
    tabs.iter().map(table::show).collect::<Vec<_>>().join("\n")
}

fn is_empty(row: &[Cell]) -> bool {
    row.iter().all(|cell| matches!(cell.value, Value::Blank | Value::Formula(_)))
}

/// From the header to the last record, no row is empty and no key comes twice.
fn broken_invariants(sandbox: &Sandbox, catalog: &Json) -> Vec<String> {
    let mut broken = Vec::new();
    for stream in catalog["streams"].as_array().unwrap().iter().map(|entry| &entry["stream"]) {
        let tab = sandbox.tab(stream["name"].as_str().unwrap());
        let paths: Option<Vec<Vec<String>>> = serde_json::from_value(stream["primary_key"].clone()).unwrap();
        let column = |path: &Vec<String>| {
            let found = tab.rows[0].iter().position(|cell| cell.shown.eq_ignore_ascii_case(&path.join(".")));
            found.expect("the header has the key")
        };
        let (columns, mut keys): (Vec<_>, _) = (paths.iter().flatten().map(column).collect(), HashSet::new());
        for (row, number) in tab.rows.iter().zip(1..).skip(1) {
            let key: Vec<_> = columns.iter().map(|&at| row.get(at).map_or("", |cell| &cell.shown)).collect();
            let is_keyless = key.iter().all(|part| part.is_empty());
            // A line that a person typed has no key, and is no gap.
            if is_empty(row) && !tab.rows[number..].iter().all(|row| is_empty(row)) {
                broken.push(format!("row {number} of {} is a gap", tab.title));
            } else if !is_keyless && !keys.insert(key.clone()) {
                broken.push(format!("row {number} of {} repeats the key {key:?}", tab.title));
            }
        }
    }
    broken
}

/// What is wrong with one case.
fn check(folder: &Path) -> Vec<String> {
    let read = |name: &str| fs::read_to_string(folder.join(name)).ok();
    let case: Case = serde_saphyr::from_str(&read("case.yaml").unwrap()).unwrap();
    let default_catalog = fs::read_to_string(Path::new(FIXTURES).join("catalog.json")).unwrap();
    let catalog = case.catalog.unwrap_or_else(|| serde_json::from_str(&default_catalog).unwrap());
    let sandbox = Sandbox::default().with(json!(case.config));
    let run = |verb: &str, input: &str| sandbox.run(&[verb, "--catalog", &catalog.to_string()], input).exits(0);

    if let Some(seed) = read("seed.jsonl") {
        run("write", &seed);
    } else if let Some(tables) = read("before.txt") {
        sandbox.edit(table::typing(&tables));
        if !case.skip_setup {
            run("setup", "");
        }
    }
    let before = tables(&sandbox);
    case.edits.into_iter().for_each(|edits| sandbox.edit(edits));
    if let Some(edits) = case.racing_edits {
        sandbox.emulator.inject(Fault { on: Calls::Write, skip: 0, effect: Effect::EditFirst(edits) });
    }
    sandbox.emulator.take_calls();
    let input = read("input.jsonl").unwrap();
    let stderr = match &case.sync {
        Some(flags) => sandbox.run_line(&format!("sync {flags}"), input).exits(0).stderr,
        None => run("write", &input).stderr,
    };
    let warnings: String =
        stderr.lines().filter(|line| line.starts_with("warning")).flat_map(|it| [it, "\n"]).collect();

    let mut faults = broken_invariants(&sandbox, &catalog);
    let requests = requests::show(&sandbox.emulator.take_calls(), &sandbox.tabs());
    for (name, actual) in [
        ("before.txt", before),
        ("after.txt", tables(&sandbox)),
        ("requests.txt", requests),
        ("warnings.txt", warnings),
    ] {
        let expected = read(name).unwrap_or_default();
        if expected == actual {
            continue;
        }
        if std::env::var_os("UPDATE_EXPECT").is_none() {
            faults.push(format!("{name} differs\n{}", StrComparison::new(&expected, &actual)));
        } else if actual.is_empty() {
            fs::remove_file(folder.join(name)).unwrap();
        } else {
            fs::write(folder.join(name), actual).unwrap();
        }
    }
    faults.into_iter().map(|fault| format!("{}: {fault}", case.about)).collect()
}

#[test]
fn every_fixture_holds() {
    let entries = fs::read_dir(FIXTURES).unwrap().map(|entry| entry.unwrap().path());
    check_each_folder(entries.filter(|path| path.join("case.yaml").exists()), check);
}
