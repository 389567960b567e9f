//! Runs each folder of fixtures/races, where a person edits between our read and our write.
//! fixtures/README.md describes a case.

use std::fs;
use std::path::Path;

use pretty_assertions::StrComparison;
use serde::Deserialize;
use serde_json::{Map, Value as Json, json};
use sheetsync::emulator::{Calls, Effect, Fault};

use crate::support::{Finished, Sandbox, check_each_folder, table};

const RACES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/races");
const CATALOG: &str = include_str!("../../../fixtures/catalog.json");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    about: String,
    #[serde(default)]
    config: Map<String, Json>,
    edits: Option<Json>,
    racing_edits: Json,
    /// Whether the race makes the planned write wrong.
    refused: bool,
}

/// Adopting the tab also gets the spreadsheet's self-test done, so the next write is the commit under test.
fn prepare(case: &Case, before: &str) -> Sandbox {
    let sandbox = Sandbox::default().with(json!(case.config));
    sandbox.edit(table::typing(before));
    sandbox.run(&["setup", "--catalog", CATALOG], "").exits(0);
    case.edits.iter().for_each(|edits| sandbox.edit(edits.clone()));
    sandbox.emulator.take_calls();
    sandbox
}

/// Runs the input while its writes meet `effects`, in order. Also returns the status of each write.
fn write(sandbox: &Sandbox, input: &str, effects: &[Effect]) -> (Finished, Vec<u16>) {
    for effect in effects {
        sandbox.emulator.inject(Fault { on: Calls::Write, skip: 0, effect: effect.clone() });
    }
    let finished = sandbox.run(&["write", "--catalog", CATALOG], input);
    (finished, sandbox.emulator.take_calls().iter().filter(|call| call.is_write).map(|call| call.status).collect())
}

/// The filter and the merges, which a commit must leave as people set them.
fn filter_and_merges(sandbox: &Sandbox) -> String {
    let fields = "sheets(merges,data(rowMetadata(hiddenByFilter)))";
    let sheet = &sandbox.read(&format!("?ranges=customers&fields={fields}"))["sheets"][0];
    let rows = sheet["data"][0]["rowMetadata"].as_array().unwrap().iter().zip(1..);
    let hidden = rows.filter(|(row, _)| row["hiddenByFilter"] == true);
    let hidden = hidden.map(|(_, number)| format!("The filter hides row {number}.\n"));
    let merges = sheet["merges"].as_array().into_iter().flatten().map(|merge| {
        let index = |name: &str| merge[name].as_u64().unwrap_or(0) as usize;
        let [left, right] = [index("startColumnIndex"), index("endColumnIndex") - 1].map(table::column_name);
        format!("{left}{}:{right}{} is merged.\n", index("startRowIndex") + 1, index("endRowIndex"))
    });
    hidden.chain(merges).collect()
}

/// Shows every tab but the blank first one, hidden ones too. The time of a removal depends on the clock.
fn show(sandbox: &Sandbox) -> String {
    let mut tabs = sandbox.tabs().split_off(1);
    for row in tabs.iter_mut().filter(|tab| tab.title == "Removed").flat_map(|tab| &mut tab.rows) {
        row[0].shown = "now".into();
    }
    let parts = tabs.iter().map(table::show).chain([filter_and_merges(sandbox)]);
    parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}

/// Returns what is wrong with one case.
fn check(folder: &Path) -> Vec<String> {
    let read = |name: &str| fs::read_to_string(folder.join(name)).expect(name);
    let case: Case = serde_saphyr::from_str(&read("case.yaml")).unwrap();
    let (before, input) = (read("before.txt"), read("input.jsonl"));
    let race = Effect::EditFirst(case.racing_edits.clone());
    let mut faults = Vec::new();

    let sandbox = prepare(&case, &before);
    let (finished, statuses) = write(&sandbox, &input, std::slice::from_ref(&race));
    if finished.code != Some(0) {
        faults.push(format!("the run failed:\n{}", finished.stderr));
    }
    let expected: &[u16] = if case.refused { &[400, 200] } else { &[200] };
    if statuses != expected {
        faults.push(format!("the writes got {statuses:?}, not {expected:?}"));
    }
    let after = show(&sandbox);
    if std::env::var_os("UPDATE_EXPECT").is_some() {
        fs::write(folder.join("after.txt"), after).unwrap();
    } else if read("after.txt") != after {
        faults.push(format!("after.txt differs\n{}", StrComparison::new(&read("after.txt"), &after)));
    }

    // This spreadsheet gets the person's edit and no write of ours.
    let unsynced = prepare(&case, &before);
    let unedited = show(&unsynced);
    unsynced.edit(case.racing_edits.clone());
    if show(&unsynced) == unedited {
        faults.push("the racing edits change nothing".into());
    }
    if case.refused {
        // A 403 ends the run at its second write, which shows what the first one left.
        let cut_short = prepare(&case, &before);
        write(&cut_short, &input, &[race, Effect::Refuse(403)]).0.exits(1);
        if cut_short.tabs() != unsynced.tabs() || show(&cut_short) != show(&unsynced) {
            let (expected, actual) = (show(&unsynced), show(&cut_short));
            faults.push(format!("the raced write left a trace\n{}", StrComparison::new(&expected, &actual)));
        }
    }
    faults.into_iter().map(|fault| format!("{}\n{fault}", case.about)).collect()
}

#[test]
fn every_race_ends_right() {
    check_each_folder(fs::read_dir(RACES).unwrap().map(|entry| entry.unwrap().path()), check);
}
