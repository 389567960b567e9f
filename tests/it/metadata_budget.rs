//! Many scheduled tabs fit in one spreadsheet's metadata, or are forgotten with a warning.
#![cfg(unix)]

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};

use crate::support::Sandbox;
use crate::support::bookkeeping::{edit_entry, entry, metadata, overview};
use crate::support::process::assert_mentions;
use crate::support::schedule::{declare, stream};
use crate::support::stream::sync_by_id;

fn states(sandbox: &Sandbox, code: i32) -> Vec<Json> {
    let report = sandbox.run(&["status", "--json"], "").exits(code).messages().remove(0);
    report["streams"].as_array().unwrap().iter().map(|stream| stream["state"].clone()).collect()
}

/// Leaves sheetsync this many of the spreadsheet's 30,000 characters, so that a few streams strain it as many would.
fn leave_room(sandbox: &Sandbox, characters: usize) {
    let theirs = json!({"metadataKey": "x", "metadataValue": "x".repeat(29_999 - characters), "visibility": "DOCUMENT",
        "location": {"spreadsheet": true}});
    sandbox.edit(json!([{"createDeveloperMetadata": {"developerMetadata": theirs}}]));
}

#[test]
fn histories_move_to_their_tabs_and_outlast_an_outage() {
    let script = format!("cat data || {{ echo '{}' >&2; exit 1; }}", "connection refused; ".repeat(12));
    let sandbox = declare((0..12).map(|n| (format!("report_{n:02}"), stream(&script))).collect());
    leave_room(&sandbox, 8000);
    sandbox.run(&["run", "--once"], "").exits(0);
    assert_eq!(states(&sandbox, 0), ["ok"; 12]);

    std::fs::remove_file(sandbox.folder().join("data")).unwrap();
    (0..12).for_each(|n| drop(sandbox.run(&["refresh", &format!("report_{n:02}")], "").exits(1)));
    assert_eq!(states(&sandbox, 1), ["failed"; 12]);
    assert!(entry(&sandbox)["notes"].as_object().is_none_or(|notes| notes.len() < 8), "{}", entry(&sandbox));
    assert_eq!(overview(&sandbox), (0..12).map(|n| format!("report_{n:02} 1!")).collect::<Vec<_>>());

    sandbox.file("data", "{\"id\": 2}\n");
    assert_eq!(sandbox.run(&["run", "--once"], "").exits(0).stderr, "");
    assert_eq!(states(&sandbox, 0), ["ok"; 12]);
    sandbox.run(&["teardown"], "").exits(0);
    assert_eq!(states(&sandbox, 1), ["overdue"; 12]);
}

#[test]
fn an_entry_that_an_earlier_release_filled_is_cut_down_by_the_next_commit() {
    let sandbox = declare(json!({}));
    sync_by_id(&sandbox, "--mode full_cdc", [json!({"id": 1})]).exits(0);
    let failed = |at: String| json!({"failure": {"at": at, "error": "no ".repeat(80), "times": 1}});
    let used = || -> usize {
        let length = |entry: &Json, part: &str| entry[part].as_str().unwrap().len();
        metadata(&sandbox).iter().map(|entry| length(entry, "metadataKey") + length(entry, "metadataValue")).sum()
    };
    let recently = (jiff::Timestamp::now() - jiff::SignedDuration::from_hours(1)).to_string();
    edit_entry(&sandbox, |entry| {
        entry["notes"] = (0..88).map(|n| (format!("refresh r{n:02}"), failed(recently.clone()))).collect();
        entry["notes"]["refresh retired"] = failed("2020-01-01T00:00:00Z".into());
        entry["notes"]["mirror s"] = Json::Null;
        entry["notes"]["padding "] = json!("");
    });
    let padding = "x".repeat(29_995 - used());
    edit_entry(&sandbox, |entry| entry["padding"] = json!(padding[13..]));

    let said = sync_by_id(&sandbox, "--mode full_cdc", [json!({"id": 2})]).exits(0).stderr;
    assert!(!said.contains("warning"), "{said}");
    let notes = entry(&sandbox)["notes"].take();
    assert_eq!(
        (notes.as_object().unwrap().len(), notes.get("refresh retired"), notes.get("mirror s")),
        (89, None, None)
    );
    assert!(used() < 16_000, "{} characters", used());
}

#[test]
fn what_cannot_fit_is_forgotten_with_a_warning_and_a_full_spreadsheet_is_named() {
    let sandbox = declare(json!({}));
    sync_by_id(&sandbox, "--mode full_cdc", [json!({"id": 1})]).exits(0);
    let failed = json!({"failure": {"at": jiff::Timestamp::now(), "error": "no", "times": 1}});
    edit_entry(&sandbox, |entry| {
        entry["notes"] = (0..300).map(|n| (format!("refresh r{n:03}"), failed.clone())).collect()
    });
    let warned = sync_by_id(&sandbox, "--mode full_cdc", [json!({"id": 2})]).exits(0);
    assert_mentions(&warned.stderr, &["metadata is full", "\"r000\"", "No data is affected"]);
    assert_eq!(overview(&sandbox), ["s 2"]);

    let sandbox = declare(json!({}));
    leave_room(&sandbox, 50);
    let refused = sync_by_id(&sandbox, "--mode full_cdc", [json!({"id": 1})]).exits(1);
    assert_mentions(&refused.stderr, &["developer metadata", "other programs hold 29,950"]);
}
