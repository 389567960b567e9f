//! What reads give for unusual data filters, and for filters, colours and comment threads.

use pretty_assertions::assert_eq;
use serde_json::{Value, json};
use sheetsync::emulator::{Emulator, Options};

use super::{block, book, check, check_refused, copy, first_tab, hide, lines, move_rows, post, rows};

const VALUES: &str = "/values:batchGetByDataFilter";

fn two_tabs() -> Emulator {
    check("a|b/c|d", json!([{"addSheet": {"properties": {"sheetId": 9, "title": "Other"}}}]), "a|b/c|d")
}

#[test]
fn values_need_a_filter_and_a_lookup_needs_its_tab() {
    let refusal = |path, filters| post(&two_tabs(), path, json!({"dataFilters": filters}))["error"]["message"].clone();
    assert_eq!(refusal(VALUES, json!([])), "Must specify at least one dataFilter.");
    for path in [VALUES, ":getByDataFilter", "/developerMetadata:search"] {
        let lookup = json!([{"developerMetadataLookup": {"metadataLocation": {"sheetId": 5}}}]);
        assert_eq!(refusal(path, lookup), "No grid with id: 5");
    }
}

#[test]
fn a_read_gives_each_block_once_and_every_tab_if_nothing_matches() {
    let blocks = |filters| {
        let reply = post(&two_tabs(), ":getByDataFilter?fields=sheets.data.startRow", json!({"dataFilters": filters}));
        reply["sheets"].as_array().unwrap().iter().map(|tab| tab["data"].clone()).collect::<Value>()
    };
    let unmatched = json!({"developerMetadataLookup": {"metadataId": 8}});
    assert_eq!(blocks(json!([unmatched])), json!([[{}], [{}]]));
    assert_eq!(blocks(json!([{"a1Range": "2:2"}, unmatched, {"gridRange": rows(1, 2)}])), json!([[{"startRow": 1}]]));
}

#[test]
fn value_ranges_come_by_tab_then_column_then_row() {
    let filters = ["A2", "Other!A1", "B1", "A1"].map(|range| json!({"a1Range": range}));
    let reply = post(&two_tabs(), VALUES, json!({"dataFilters": filters}));
    let names: Vec<_> = reply["valueRanges"].as_array().unwrap().iter().map(|it| &it["valueRange"]["range"]).collect();
    assert_eq!(names, ["Sheet1!A1", "Sheet1!A2", "Sheet1!B1", "Other!A1"]);
}

#[test]
fn a_range_that_ends_at_its_start_has_no_cells() {
    for range in [rows(1, 1), block([0, 2], [1, 1])] {
        let reply = post(&two_tabs(), VALUES, json!({"dataFilters": [{"gridRange": range}]}));
        assert_eq!(reply["valueRanges"][0]["valueRange"], json!({"range": "#REF!", "majorDimension": "ROWS"}));
    }
}

#[test]
fn a_filter_on_a_whole_tab_has_the_bounds_of_the_grid() {
    let emulator = check("h", json!([hide("x"), {"appendDimension": {"dimension": "ROWS", "length": 2}}]), "h");
    assert_eq!(first_tab(&emulator, "basicFilter", json!({}))["basicFilter"]["range"], block([0, 6], [0, 3]));
}

#[test]
fn a_plain_colour_is_read_with_its_twin() {
    let paint = |format: &Value, fields: &str| json!({"repeatCell": {"range": block([0, 1], [0, 1]), "cell": {"userEnteredFormat": format}, "fields": fields}});
    let read = |requests| {
        let tab = first_tab(&check("h", requests, "h"), "data.rowData.values.userEnteredFormat", json!({}));
        tab["data"][0]["rowData"][0]["values"][0]["userEnteredFormat"].clone()
    };
    let plain = |colour: &str| json!({"backgroundColor": {colour: 1}});
    let both =
        |colour: &str| json!({"backgroundColor": {colour: 1}, "backgroundColorStyle": {"rgbColor": {colour: 1}}});
    assert_eq!(read(json!([paint(&plain("red"), "userEnteredFormat")])), both("red"));
    let repainted =
        [paint(&both("red"), "userEnteredFormat"), paint(&plain("blue"), "userEnteredFormat.backgroundColor")];
    assert_eq!(read(json!(repainted)), both("blue"));
}

fn comment(row: u32, content: &str) -> Value {
    json!({"insertComment": {"coordinate": {"rowIndex": row, "columnIndex": 1}, "content": content}})
}

#[test]
fn a_thread_follows_its_row_and_outlives_it() {
    let at = |row| block([row, row + 1], [1, 2]);
    let delete = |row| json!({"deleteDimension": {"range": lines("ROWS", row, row + 1)}});
    for (request, range) in [
        (json!({"insertDimension": {"range": lines("ROWS", 1, 3)}}), at(4)),
        (delete(1), at(1)),
        (move_rows(2, 3, 5), at(4)),
        (copy(rows(2, 3), rows(1, 2)), at(2)),
        (delete(2), block([0, 0], [0, 0])),
    ] {
        let emulator = check("", json!([comment(2, "Why?"), request]), "");
        let read = post(&emulator, ":getByDataFilter", json!({"commentsViewMode": "COMMENTS_VIEW_MODE_INCLUDED"}));
        let thread = &read["comments"][0];
        assert_eq!(thread["headPost"]["content"], "Why?");
        assert_eq!(read["sheets"][0]["commentAnchors"], json!([{"anchorId": thread["anchorId"], "range": range}]));
    }
}

#[test]
fn a_read_has_threads_only_if_it_asks_and_only_the_anchors_in_its_ranges() {
    let emulator = book(Options::unmetered(), "");
    let made = emulator.edit("book", json!([comment(2, "Why?")])).unwrap();
    let has_anchor = |mode: &str, range| {
        let body =
            json!({"dataFilters": [{"gridRange": range}], "commentsViewMode": format!("COMMENTS_VIEW_MODE_{mode}")});
        post(&emulator, ":getByDataFilter", body)["sheets"][0]["commentAnchors"].is_array()
    };
    assert!(has_anchor("DEFAULT_FOR_CURRENT_ACCESS", rows(2, 3)));
    assert!(!has_anchor("INCLUDED", rows(0, 2)) && !has_anchor("OMITTED", rows(2, 3)));
    assert_eq!(first_tab(&emulator, "commentAnchors", json!({})), json!({}));

    let delete =
        json!([{"deleteComment": {"commentId": made["replies"][0]["insertComment"]["commentThread"]["commentId"]}}]);
    emulator.edit("book", delete.clone()).unwrap();
    check_refused(&emulator, delete, "No comment with id");
    check_refused(&emulator, json!([comment(2, "")]), "1 to 2048 bytes");
}
