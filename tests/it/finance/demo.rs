//! The demo, and the emulator's charts.

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};

use super::World;
use crate::support::person::enter;
use crate::support::process::assert_mentions;
use crate::support::{Running, SPREADSHEET, Sandbox, web};

#[test]
fn the_demo_serves_the_workbook_with_its_charts() {
    let sandbox = Sandbox::default();
    let mut demo = Running::start(&mut sandbox.bare(&["demo", "--serve"]));
    let line = demo.line_with("Browse the tabs");
    let page = web::get(line.split(' ').find(|word| word.starts_with("http")).unwrap()).into_body();
    assert_mentions(&page, &["MRR by product (USD)", "Revenue by month (JPY)", "Quillmoor Logistics", "days_91_120"]);
    assert_mentions(&page, &["All 7 hold", "MRR movements (USD)", ">churn", ">Credit notes", ">Bad debt"]);
    for absent in ["Quillmoor Freight", "Does not add up", "No transactions yet", "Partial"] {
        assert!(!page.contains(absent), "{absent}");
    }
    demo.signal("TERM");
    assert_eq!(demo.wait().exits(0).stderr, "");
}

#[test]
fn an_edit_reaches_the_demos_account() {
    let printed = Running::start(&mut Sandbox::default().bare(&["demo"])).finish().exits(0).stdout;
    assert_mentions(&printed, &["1 edit applied", "now has the email \"invoices@example.com\""]);
}

#[test]
fn the_demo_takes_the_sync_engines_messages() {
    let sandbox = Sandbox::default();
    let record = json!({"type": "record", "record": {"stream": "orders", "data": {"id": "ord_1"}}});
    sandbox.file("in.jsonl", format!("{record}\n"));
    let run = Running::start(&mut sandbox.bare(&["demo", "in.jsonl"])).finish().exits(0);
    assert_mentions(&run.stdout, &["Flush 1: ", "Tab \"orders\", 1 row", "ord_1"]);
}

fn add_chart(kind: &str, axis: &str, last_column: u32) -> Json {
    let data = |start: u32, end: u32| json!({"sourceRange": {"sources": [{"startColumnIndex": start, "endColumnIndex": end}]}});
    let basic = json!({"chartType": kind, "domains": [{"domain": data(0, 1)}], "series": [{"series": data(1, last_column), "targetAxis": axis}]});
    let position = json!({"overlayPosition": {"anchorCell": {"columnIndex": 3}}});
    json!([{"addChart": {"chart": {"spec": {"title": "<b>", "basicChart": basic}, "position": position}}}])
}

#[test]
fn the_emulator_checks_a_chart_and_moves_its_ranges() {
    let world = World::new(json!({}));
    let refusal = |requests| world.sandbox.emulator.edit(SPREADSHEET, requests).unwrap_err();
    assert_mentions(&refusal(add_chart("BAR", "LEFT_AXIS", 2)), &["may only target the BOTTOM_AXIS"]);
    assert_mentions(&refusal(add_chart("COLUMN", "LEFT_AXIS", 3)), &["length of 1"]);

    world.sandbox.edit(add_chart("COLUMN", "LEFT_AXIS", 2));
    world
        .sandbox
        .edit(json!([{"insertDimension": {"range": {"dimension": "COLUMNS", "startIndex": 1, "endIndex": 2}}}]));
    let chart = world.charts("Sheet1").remove(0);
    assert_eq!(chart["spec"]["basicChart"]["series"][0]["series"]["sourceRange"]["sources"][0]["startColumnIndex"], 2);
    assert_eq!(chart["position"]["overlayPosition"]["anchorCell"]["columnIndex"], 4);
    enter(&world.sandbox, "Sheet1", 0, 0, json!("label"));
    assert_mentions(&world.page(), &["<figcaption>&lt;b&gt;"]);
}
