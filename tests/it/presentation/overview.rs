//! The Overview's rows.

use pretty_assertions::assert_eq;
use serde_json::json;

use super::upsert;
use crate::support::Sandbox;
use crate::support::bookkeeping::{edit_entry, overview};
use crate::support::process::assert_mentions;
use crate::support::stream::sync_by_id;

#[test]
fn the_overview_has_a_row_for_each_tab_that_exists() {
    let mut sandbox = Sandbox::rich();
    let load = |sandbox: &mut Sandbox, tab: &str, rows: u32| {
        sandbox.config["streams"] = json!({"s": {"tab": tab}});
        sync_by_id(sandbox, "--mode full_cdc", (0..rows).map(|id| json!({"id": id}))).exits(0);
    };
    load(&mut sandbox, "EU", 1);
    // Release 0.1.0 kept the row under the stream's name.
    edit_entry(&sandbox, |entry| entry["overview"]["streams"] = json!({"s": [1, 100, null]}));
    load(&mut sandbox, "US", 2);
    assert_eq!(overview(&sandbox), ["s (EU) 1", "s (US) 2"]);
    sandbox.edit(json!([{"deleteSheet": {"sheetId": sandbox.tab("EU").id}}]));
    load(&mut sandbox, "US", 3);
    assert_eq!(overview(&sandbox), ["s 3"]);
}

#[test]
fn the_overview_shows_rows_and_the_last_error_and_costs_a_quiet_run_nothing() {
    let sandbox = Sandbox::rich();
    let line = || sandbox.tab("Overview").rows[3].iter().map(|cell| cell.shown.clone()).collect::<Vec<_>>();
    upsert(&sandbox, json!([{"id": 1}, {"id": 2}])).exits(0);
    assert_eq!((&line()[..2], line().len()), (&["s".to_owned(), "2".into()][..], 3));
    upsert(&sandbox, json!([{"name": "no key"}])).exits(1);
    assert_mentions(&line()[3], &["key field"]);
    upsert(&sandbox, json!([{"id": 1}])).exits(0);
    assert_eq!(line().len(), 3);

    sandbox.emulator.take_calls();
    upsert(&sandbox, json!([{"id": 1}])).exits(0);
    assert_eq!(sandbox.emulator.take_calls().iter().filter(|call| call.is_write).count(), 0);
    sandbox.edit(json!([{"deleteSheet": {"sheetId": sandbox.tab("Overview").id}}]));
    upsert(&sandbox, json!([{"id": 3}])).exits(0);
    assert_eq!(sandbox.titles(), ["Sheet1", "s"]);
}
