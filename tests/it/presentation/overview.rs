//! The Overview's rows.

use pretty_assertions::assert_eq;
use serde_json::json;

use super::upsert;
use crate::support::Sandbox;
use crate::support::bookkeeping::{edit_entry, overview};
use crate::support::person::enter;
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

#[test]
fn a_remark_stays_beside_its_stream_as_others_come_and_go() {
    for has_order in [true, false] {
        let sandbox = Sandbox::rich();
        let load = |stream: &str| sandbox.run(&["sync", "--stream", stream, "--mode", "append_only"], r#"{"id":1}"#);
        for (stream, row) in [("b", 3), ("d", 4)] {
            load(stream).exits(0);
            enter(&sandbox, "Overview", row, 4, json!(format!("about {stream}")));
        }
        if !has_order {
            edit_entry(&sandbox, |entry| drop(entry["overview"].as_object_mut().unwrap().remove("order")));
        }
        let listed = || {
            let line = |row: &String| {
                row.split(',')
                    .enumerate()
                    .filter(|(at, _)| ![2, 3].contains(at))
                    .map(|(_, cell)| cell)
                    .collect::<Vec<_>>()
                    .join(" ")
            };
            sandbox.rows("Overview")[3..].iter().map(line).collect::<Vec<_>>()
        };
        load("a").exits(0);
        load("c").exits(0);
        assert_eq!(listed(), ["a 1", "b 1 about b", "c 1", "d 1 about d"]);
        let rows = sandbox.tab("Overview").rows;
        assert_eq!(rows[3][1].format, rows[4][1].format);

        sandbox.edit(json!([{"deleteSheet": {"sheetId": sandbox.tab("b").id}}]));
        load("e").exits(0);
        assert_eq!(listed(), ["a 1", "c 1", "d 1 about d", "e 1", "b  about b"]);
    }
}
