//! The emulator, seen through its public API and over HTTP.

mod gspread_replay;
mod page;
mod reads;
mod refusals;

use std::io::{Read, Write};
use std::time::Duration;

use bytes::Bytes;
use google_sheets4::{Sheets, api};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use pretty_assertions::assert_eq;
use serde_json::{Value, json};
use sheetsync::emulator::{Access, Emulator, Fault, Options};

const BOOK: &str = "/v4/spreadsheets/book";

fn send(emulator: &Emulator, token: &str, method: &str, path: &str, body: String) -> (u16, Value) {
    let request = hyper::Request::builder().method(method).uri(path).header("authorization", format!("Bearer {token}"));
    let response = emulator.handle(request.body(body.into()).unwrap());
    (response.status().as_u16(), serde_json::from_slice(response.body()).unwrap())
}

fn post(emulator: &Emulator, path: &str, body: Value) -> Value {
    send(emulator, "emulator", "POST", &format!("{BOOK}{path}"), body.to_string()).1
}

/// A 6 x 3 tab with a frozen header. Rows are split at `/` and cells at `|`.
fn book(options: Options, cells: &str) -> Emulator {
    let emulator = Emulator::new(options);
    emulator.add_spreadsheet("book");
    let grid = json!({"rowCount": 6, "columnCount": 3, "frozenRowCount": 1});
    emulator
        .edit(
            "book",
            json!([{"updateSheetProperties": {"properties": {"gridProperties": grid}, "fields": "gridProperties"}}]),
        )
        .unwrap();
    if !cells.is_empty() {
        let values: Vec<Vec<_>> = cells.split('/').map(|row| row.split('|').collect()).collect();
        post(
            &emulator,
            "/values:batchUpdate",
            json!({"valueInputOption": "USER_ENTERED", "data": [{"range": "A1", "values": values}]}),
        );
    }
    emulator
}

fn shown(emulator: &Emulator) -> String {
    let rows = emulator.tabs("book").remove(0).rows.into_iter();
    rows.map(|row| row.into_iter().map(|cell| cell.shown).collect::<Vec<_>>().join("|")).collect::<Vec<_>>().join("/")
}

fn lines(dimension: &str, start: u32, end: u32) -> Value {
    json!({"dimension": dimension, "startIndex": start, "endIndex": end})
}

fn rows(start: u32, end: u32) -> Value {
    json!({"startRowIndex": start, "endRowIndex": end})
}

fn put(row: u32, text: &str) -> Value {
    json!({"updateCells": {"start": {"rowIndex": row}, "fields": "userEnteredValue", "rows": [{"values": [{"userEnteredValue": {"stringValue": text}}]}]}})
}

fn tag(id: u32, value: &str, location: Value) -> Value {
    json!({"createDeveloperMetadata": {"developerMetadata": {"metadataId": id, "metadataKey": "k", "metadataValue": value, "location": location, "visibility": "DOCUMENT"}}})
}

fn hide(text: &str) -> Value {
    json!({"setBasicFilter": {"filter": {"criteria": {"0": {"hiddenValues": [text]}}}}})
}

fn copy(source: Value, destination: Value) -> Value {
    json!({"copyPaste": {"source": source, "destination": destination}})
}

#[test]
fn requests_change_cells_and_references_follow() {
    let sort = json!({"sortRange": {"range": {"startRowIndex": 1}, "sortSpecs": [{"sortOrder": "ASCENDING"}]}});
    let format = |kind, pattern| json!([{"repeatCell": {"range": {}, "fields": "userEnteredFormat.numberFormat", "cell": {"userEnteredFormat": {"numberFormat": {"type": kind, "pattern": pattern}}}}}]);
    let paste = |row, data| json!([{"pasteData": {"coordinate": {"rowIndex": row}, "data": data, "delimiter": ","}}]);
    let rename = json!({"updateSheetProperties": {"properties": {"title": "It's"}, "fields": "title"}});
    let cases = [
        ("a", json!([put(1, "=1+1")]), "a/=1+1"),
        ("a/b/c", json!([{"updateCells": {"range": rows(1, 2), "fields": "*"}}]), "a//c"),
        ("a//c", json!([{"appendCells": {"fields": "*", "rows": put(0, "d")["updateCells"]["rows"]}}]), "a//c/d"),
        (
            "=SUM(A2:A4)+A3+A4&\"A4\"/1/2/3",
            json!([{"deleteDimension": {"range": lines("ROWS", 2, 3)}}]),
            "=SUM(A2:A3)+#REF!+A3&\"A4\"/1/3",
        ),
        (
            "=LOG10($B$1)+SUM(B2:B)|1",
            json!([{"insertDimension": {"range": lines("COLUMNS", 1, 2)}}]),
            "=LOG10($C$1)+SUM(C2:C)||1",
        ),
        ("=A2/a/b/c", json!([{"moveDimension": {"source": lines("ROWS", 1, 2), "destinationIndex": 4}}]), "=A4/b/c/a"),
        ("a|b|=A1", json!([{"moveDimension": {"source": lines("COLUMNS", 2, 3), "destinationIndex": 0}}]), "=B1|a|b"),
        ("h/=B2+$B$2", json!([copy(rows(1, 2), rows(2, 4))]), "h/=B2+$B$2/=B3+$B$2/=B4+$B$2"),
        ("h/=B1", json!([copy(rows(1, 2), rows(0, 1))]), "=#REF!/=B1"),
        ("a/b", json!([copy(rows(0, 2), rows(5, 6))]), "a/b////a"),
        ("h|=ARRAYFORMULA(A:A)/a", json!([copy(rows(1, 2), rows(2, 3))]), "h|=ARRAYFORMULA(A:A)/a/a|(spilled)"),
        (
            "=ARRAYFORMULA(1)/|a",
            json!([copy(rows(5, 6), rows(4, 5)), put(0, "h"), copy(rows(1, 2), rows(2, 3))]),
            "h/|a/|a",
        ),
        ("=A2/a", json!([{"cutPaste": {"source": rows(1, 2), "destination": {"rowIndex": 2}}}]), "=A3//a"),
        ("h", paste(1, "007,,true\n\"a,b\",c"), "h/7||TRUE/a,b|c"),
        ("h", paste(5, "a\nb,c,d,e"), "h/////a/b|c|d|e"),
        ("h/TRUE/b|=A3//1", json!([sort]), "h/1/b|=A3/TRUE"),
        ("h/c/x/a|=A4", json!([hide("x"), sort]), "h/a|=A2/x/c"),
        ("=Sheet1!A2+A2", json!([rename]), "='It''s'!A2+A2"),
        ("43831.5625", format("DATE_TIME", "yyyy-mm-dd hh:mm:ss"), "2020-01-01 13:30:00"),
        ("-1234567.5", format("NUMBER", "#,##0.00"), "-1,234,567.50"),
    ];
    for (before, requests, after) in cases {
        let emulator = book(Options::unmetered(), before);
        emulator.edit("book", requests.clone()).unwrap();
        assert_eq!(shown(&emulator), after, "{requests}");
    }
}

#[test]
fn a_refused_batch_changes_nothing() {
    let whole_book = || json!({"spreadsheet": true});
    let name = json!({"addNamedRange": {"namedRange": {"name": "guard", "range": {}}}});
    let cases = [
        (json!([put(6, "x")]), "requests[1].updateCells: GridCoordinate.rowIndex[6] is after last row in grid[5]"),
        (json!([put(1, &"🌵".repeat(25_001))]), "maximum of 50000 characters"),
        (json!([put(4, "x")]), "protected cell"),
        (json!([{"deleteProtectedRange": {"protectedRangeId": 8}}]), "No protected range with id: 8"),
        (
            json!([{"appendDimension": {"dimension": "ROWS", "length": 9000}}, {"deleteDimension": {"range": lines("ROWS", 6, 9006)}}]),
            "limit of 26000 cells",
        ),
        (json!([{"appendDimension": {"dimension": "COLUMNS", "length": 18_276}}]), "limit of 18278 columns"),
        (json!([{"insertDimension": {"range": lines("ROWS", 6, 7)}}]), "less than the grid size (6)"),
        (json!([{"addSheet": {"properties": {"title": "SHEET1"}}}]), "already exists"),
        (json!([{"addSheet": {"properties": {"title": "x".repeat(101)}}}]), "greater than 100 characters"),
        (json!([{"addSheet": {"properties": {"titel": "x"}}}]), "Unknown name \"titel\""),
        (json!([{"addSlicer": {}}]), "Unknown name \"addSlicer\" at 'requests[1]'"),
        (json!([{"updateCells": {"range": {}, "fields": "value"}}]), "Invalid field: value"),
        (json!([tag(1, "", whole_book()), tag(1, "", whole_book())]), "ID [1]"),
        (
            json!([tag(1, &"x".repeat(29_999), whole_book()), tag(2, "", whole_book())]),
            "requests[2].createDeveloperMetadata: Adding",
        ),
        (json!([name, name]), "that name already exists"),
        (json!([hide("a"), copy(rows(1, 2), rows(2, 3))]), "filtered out row"),
    ];
    for (mut requests, message) in cases {
        let emulator = book(Options { max_cells: 26_000, ..Options::unmetered() }, "h/a");
        emulator.edit("book", json!([{"addProtectedRange": {"protectedRange": {"range": rows(4, 5)}}}])).unwrap();
        let everything = || post(&emulator, ":getByDataFilter", json!({"includeGridData": true}));
        let before = everything();
        requests.as_array_mut().unwrap().insert(0, put(0, "changed"));
        let reply = post(&emulator, ":batchUpdate", json!({"requests": requests}));
        assert!(reply["error"]["message"].as_str().is_some_and(|said| said.contains(message)), "{message}: {reply}");
        assert_eq!(everything(), before, "{message}");
    }
    let refused =
        book(Options::unmetered(), "").edit("book", json!([{"deleteDimension": {"range": lines("ROWS", 1, 6)}}]));
    assert!(refused.unwrap_err().ends_with("delete all non-frozen rows."));
}

fn block(rows: [u32; 2], columns: [u32; 2]) -> Value {
    json!({"startRowIndex": rows[0], "endRowIndex": rows[1], "startColumnIndex": columns[0], "endColumnIndex": columns[1]})
}

fn paste_as(kind: &str, source: Value, destination: Value) -> Value {
    json!({"copyPaste": {"source": source, "destination": destination, "pasteType": kind}})
}

fn resize(rows: u32, columns: u32) -> Value {
    let properties = json!({"gridProperties": {"rowCount": rows, "columnCount": columns}});
    json!({"updateSheetProperties": {"properties": properties, "fields": "gridProperties(rowCount,columnCount)"}})
}

fn append(text: &str) -> Value {
    json!({"appendCells": {"fields": "userEnteredValue", "rows": put(0, text)["updateCells"]["rows"]}})
}

fn size(emulator: &Emulator) -> (usize, usize) {
    let tab = emulator.tabs("book").remove(0);
    (tab.row_count, tab.column_count)
}

/// Sends the requests through the API, and checks the cells that they leave.
#[track_caller]
fn check(before: &str, requests: Value, after: &str) -> Emulator {
    let emulator = book(Options::unmetered(), before);
    let reply = post(&emulator, ":batchUpdate", json!({"requests": requests}));
    assert_eq!((&reply["error"], shown(&emulator).as_str()), (&Value::Null, after), "{requests}");
    emulator
}

/// Checks that the API refuses the last request by its index and kind, and applies none of them.
#[track_caller]
fn check_refused(emulator: &Emulator, requests: Value, reason: &str) {
    let everything = || post(emulator, ":getByDataFilter", json!({"includeGridData": true}));
    let before = everything();
    let last = requests.as_array().unwrap().len() - 1;
    let kind = requests[last].as_object().unwrap().keys().next().unwrap();
    let reply = post(emulator, ":batchUpdate", json!({"requests": requests}));
    let message = reply["error"]["message"].as_str().unwrap_or_default();
    assert!(message.starts_with(&format!("Invalid requests[{last}].{kind}: ")), "{requests}: {reply}");
    assert!(message.contains(reason), "{reason}: {reply}");
    assert_eq!(everything(), before);
}

#[test]
fn delete_duplicates_keeps_the_first_and_stays_in_its_range() {
    let dedupe = |range, by| json!({"deleteDuplicates": {"range": range, "comparisonColumns": by}});
    let all = || dedupe(json!({}), json!([]));
    check("É|1/b|1/é|1/b|2", json!([all()]), "É|1/b|1/b|2");
    check("a|1/b|2/A|3/c|4", json!([dedupe(json!({}), json!([lines("COLUMNS", 0, 1)]))]), "a|1/b|2/c|4");
    check("a|1/a|2/a|3/b|4/a|5", json!([dedupe(block([1, 4], [0, 1]), json!([]))]), "a|1/a|2/b|3/|4/a|5");
    check("1/'1/TRUE/'true/0/-0", json!([all()]), "1/1/TRUE/true/0");
    check("a///b//c", json!([all()]), "a//b/c");
    check("h/x/x/b", json!([hide("x"), all()]), "h/x/b");

    let emulator = book(Options::unmetered(), "a/A");
    let reply = || emulator.edit("book", json!([all()])).unwrap()["replies"][0].clone();
    assert_eq!(reply(), json!({"deleteDuplicates": {"duplicatesRemovedCount": 4}}));
    assert_eq!(size(&emulator), (6, 3));
    check_refused(&emulator, json!([dedupe(block([0, 2], [0, 1]), json!([lines("COLUMNS", 1, 2)]))]), "inside");
    check_refused(&emulator, json!([dedupe(json!({}), json!([lines("ROWS", 0, 1)]))]), "COLUMNS");
}

#[test]
fn find_replace_follows_its_flags_and_java_rules() {
    let replace = |find: &str, replacement: &str, flags: &[&str]| {
        let mut request = json!({"find": find, "replacement": replacement, "sheetId": 0});
        flags.iter().for_each(|&flag| request[flag] = true.into());
        json!([{"findReplace": request}])
    };
    let regex = &["searchByRegex"];
    check("aÉ|Aé|b", replace("aé", "$1", &[]), "$1|$1|b");
    check("a.|A.|ab", replace("a.", "x", &["matchCase"]), "x|A.|ab");
    check("a|ab", replace("a", "", &["matchEntireCell"]), "|ab");
    check("a|ab", replace("a|ab", "x", &["matchEntireCell", "searchByRegex"]), "x|x");
    check("Google Sheets|Google Docs", replace("o.* (.*)", "$1 Rocks", regex), "GSheets Rocks|GDocs Rocks");
    check("aB", replace("([A-Z])", r"\$$1x$10", &["searchByRegex", "matchCase"]), "a$BxB0");
    check("é", replace("(?<all>.*)", "<${all}>", regex), "<é><>");
    check("=A2|A2", replace("A2", "A3", &[]), "=A2|A3");
    check("x007", replace("x", "", &[]), "7");
    check(
        "a|a/a|a",
        json!([{"findReplace": {"find": "a", "replacement": "b", "range": block([1, 2], [1, 2])}}]),
        "a|a/a|b",
    );

    let emulator = book(Options::unmetered(), "aa|=A2/b");
    check_refused(&emulator, replace("(a)", "$2", regex), "Invalid replacement");
    check_refused(&emulator, replace("(", "", regex), "regular expression");
    check_refused(&emulator, replace("", "x", &[]), "empty");
    check_refused(&emulator, replace("a", "x", &["allSheets"]), "Exactly one");
    let counts = json!({"valuesChanged": 1, "formulasChanged": 1, "rowsChanged": 1, "sheetsChanged": 1, "occurrencesChanged": 3});
    let reply = emulator.edit("book", replace("a", "C", &["includeFormulas"])).unwrap();
    assert_eq!((&reply["replies"][0]["findReplace"], shown(&emulator).as_str()), (&counts, "CC|=C2/b"));
}

#[test]
fn the_grid_shrinks_and_grows_only_as_asked() {
    assert_eq!(size(&check("a|b/c|d/e", json!([resize(2, 1), resize(4, 2)]), "a/c")), (4, 2));
    assert_eq!(size(&check("a/|b", json!([resize(2, 1), append("x")]), "a/x")), (2, 1));
    assert_eq!(size(&check("a/b", json!([resize(2, 1), append("x"), put(2, "y")]), "a/b/y")), (3, 1));

    let emulator = book(Options { max_cells: 26_000, ..Options::unmetered() }, "a/|b");
    check_refused(&emulator, json!([resize(2, 1), append("x"), put(2, "y")]), "after last row in grid[1]");
    let scratch = |rows| json!({"addSheet": {"properties": {"sheetId": 9, "hidden": true, "gridProperties": {"rowCount": rows, "columnCount": 1}}}});
    check_refused(&emulator, json!([scratch(25_983)]), "limit of 26000 cells");
    check_refused(&emulator, json!([scratch(25_982), resize(7, 3)]), "limit of 26000 cells");
    emulator
        .edit("book", json!([scratch(2), {"addProtectedRange": {"protectedRange": {"range": rows(4, 5)}}}]))
        .unwrap();
    assert!(emulator.tabs("book").iter().any(|tab| tab.id == 9 && tab.hidden));
    check_refused(&emulator, json!([scratch(2)]), "Sheet with id 9 already exists.");
    check_refused(&emulator, json!([resize(3, 3)]), "protected cell");
}

#[test]
fn a_paste_overflows_its_anchor_and_skips_filtered_rows() {
    let values = |source, destination| paste_as("PASTE_VALUES", source, destination);
    let column_a = json!({"startRowIndex": 1, "endColumnIndex": 1});
    check("h/a//c|x/d/e", json!([values(column_a, block([2, 3], [1, 2]))]), "h/a/|a/c/d|c/e|d");
    check("a|b/c|d", json!([values(block([0, 2], [0, 2]), block([5, 6], [2, 3]))]), "a|b/c|d////||a");
    check("h/a/b/k/x/k", json!([hide("x"), values(rows(0, 3), rows(3, 4))]), "h/a/b/h/x/b");
    let emulator = check("=B1", json!([values(rows(0, 1), rows(1, 2))]), "=B1/=B1");
    assert_eq!(emulator.tabs("book")[0].rows[1][0].value, sheetsync::emulator::Value::Text("=B1".into()));

    let cell = json!({"userEnteredFormat": {"numberFormat": {"type": "NUMBER", "pattern": "0.00"}}});
    let format = json!({"repeatCell": {"range": rows(0, 1), "fields": "userEnteredFormat", "cell": cell}});
    let requests = json!([format, paste_as("PASTE_FORMAT", rows(0, 1), rows(1, 2)), values(rows(0, 1), rows(2, 3))]);
    let emulator = check("1/2/3", requests, "1.00/2.00/1");
    check_refused(&emulator, json!([hide("1"), values(rows(1, 3), rows(3, 4))]), "filtered out row");
}

#[test]
fn a_column_tag_selects_its_column_wherever_it_is() {
    let tagged = tag(7, "", json!({"dimensionRange": lines("COLUMNS", 0, 1)}));
    let moved = json!({"moveDimension": {"source": lines("COLUMNS", 0, 1), "destinationIndex": 3}});
    let emulator = check("a|b|c", json!([tagged, moved]), "b|c|a");
    let path = ":getByDataFilter?fields=sheets.data(startColumn,rowData.values.formattedValue)";
    let read = |lookup| post(&emulator, path, json!({"dataFilters": [{"developerMetadataLookup": lookup}]}));
    let data = json!({"startColumn": 2, "rowData": [{"values": [{"formattedValue": "a"}]}]});
    assert_eq!(read(json!({"metadataKey": "k", "locationType": "COLUMN"})), json!({"sheets": [{"data": [data]}]}));
    for forbidden in [
        json!({"locationMatchingStrategy": "EXACT_LOCATION"}),
        json!({"locationMatchingStrategy": "EXACT_LOCATION", "metadataLocation": {"sheetId": 0}, "locationType": "SHEET"}),
        json!({"metadataLocation": {"sheetId": 0}, "locationType": "SPREADSHEET"}),
    ] {
        assert_eq!(read(forbidden)["error"]["code"], 400);
    }
}

#[test]
fn a_batch_returns_the_same_grid_data_as_a_read() {
    let emulator = book(Options::unmetered(), "h|i/a|b/x|y");
    let requests = json!([hide("x"), tag(7, "", json!({"dimensionRange": lines("COLUMNS", 1, 2)}))]);
    let body = json!({"requests": requests, "includeSpreadsheetInResponse": true, "responseIncludeGridData": true, "responseRanges": ["B2:B", "1:1"]});
    let echoed = post(&emulator, ":batchUpdate", body)["updatedSpreadsheet"].clone();
    let filters = json!([{"a1Range": "B2:B"}, {"a1Range": "1:1"}]);
    assert_eq!(echoed, post(&emulator, ":getByDataFilter", json!({"dataFilters": filters, "includeGridData": true})));
    let data = &echoed["sheets"][0]["data"][0];
    assert_eq!(data["rowMetadata"][1]["hiddenByFilter"], true);
    assert_eq!(data["columnMetadata"][0]["developerMetadata"][0]["metadataId"], 7);
}

fn merge(rows: [u32; 2], columns: [u32; 2]) -> Value {
    json!({"mergeCells": {"range": block(rows, columns), "mergeType": "MERGE_ALL"}})
}

/// The first tab, as a read under a field mask gives it.
fn first_tab(emulator: &Emulator, fields: &str, range: Value) -> Value {
    let path = format!(":getByDataFilter?fields=sheets({fields})");
    post(emulator, &path, json!({"dataFilters": [{"gridRange": range}]}))["sheets"][0].clone()
}

fn insert_range(range: Value, dimension: &str) -> Value {
    json!({"insertRange": {"range": range, "shiftDimension": dimension}})
}

fn move_rows(start: u32, end: u32, to: u32) -> Value {
    json!({"moveDimension": {"source": lines("ROWS", start, end), "destinationIndex": to}})
}

#[test]
fn merges_hold_one_value_and_follow_their_cells() {
    let tall = || merge([1, 3], [0, 1]);
    let wide = || merge([1, 2], [0, 2]);
    let by = |kind| json!({"mergeCells": {"range": block([1, 3], [0, 2]), "mergeType": kind}});
    let unmerge = json!({"unmergeCells": {"range": {}}});
    let insert = |row| json!({"insertDimension": {"range": lines("ROWS", row, row + 1)}});
    let delete = |row| json!({"deleteDimension": {"range": lines("ROWS", row, row + 1)}});
    let sort = json!({"sortRange": {"range": rows(1, 3), "sortSpecs": [{"sortOrder": "DESCENDING"}]}});
    let cut = json!({"cutPaste": {"source": rows(1, 2), "destination": {"rowIndex": 2}}});
    let cases = [
        (json!([by("MERGE_ALL")]), "h/a", vec![([1, 3], [0, 2])]),
        (json!([by("MERGE_ROWS")]), "h/a/c", vec![([1, 2], [0, 2]), ([2, 3], [0, 2])]),
        (json!([by("MERGE_COLUMNS")]), "h/a|b", vec![([1, 3], [0, 1]), ([1, 3], [1, 2])]),
        (json!([tall(), put(1, "x"), put(2, "lost"), unmerge]), "h/x|b/|d", vec![]),
        (json!([tall(), insert(1)]), "h//a|b/|d", vec![([2, 4], [0, 1])]),
        (json!([tall(), insert(2)]), "h/a|b//|d", vec![([1, 4], [0, 1])]),
        (json!([tall(), delete(2)]), "h/a|b", vec![]),
        (json!([tall(), move_rows(1, 3, 4)]), "h//a|b/|d", vec![([2, 4], [0, 1])]),
        (json!([tall(), insert_range(block([1, 2], [0, 1]), "ROWS")]), "h/|b/a|d", vec![([2, 4], [0, 1])]),
        (json!([wide(), sort]), "h/c|d/a", vec![([2, 3], [0, 2])]),
        (json!([wide(), cut]), "h//a", vec![([2, 3], [0, 2])]),
        (json!([wide(), copy(rows(2, 3), rows(1, 2))]), "h/c|d/c|d", vec![]),
        (json!([wide(), copy(rows(1, 2), rows(2, 3))]), "h/a/a", vec![([1, 2], [0, 2]), ([2, 3], [0, 2])]),
        (json!([wide(), paste_as("PASTE_VALUES", rows(1, 2), rows(2, 3))]), "h/a/a", vec![([1, 2], [0, 2])]),
    ];
    for (requests, after, merges) in cases {
        let emulator = check("h/a|b/c|d", requests.clone(), after);
        let merges: Vec<_> = merges.into_iter().map(|(rows, columns)| block(rows, columns)).collect();
        let expected = if merges.is_empty() { json!({}) } else { json!({"merges": merges}) };
        assert_eq!(first_tab(&emulator, "merges", json!({})), expected, "{requests}");
    }

    let emulator = check("h", json!([tall()]), "h");
    assert_eq!(first_tab(&emulator, "merges.endRowIndex", rows(2, 3)), json!({"merges": [{"endRowIndex": 3}]}));
    assert_eq!(first_tab(&emulator, "merges", rows(3, 4)), json!({}));
    emulator.edit("book", json!([{"duplicateSheet": {"newSheetId": 9}}])).unwrap();
    assert_eq!(first_tab(&emulator, "merges.sheetId", json!({"sheetId": 9})), json!({"merges": [{"sheetId": 9}]}));
}

#[test]
fn requests_that_would_split_a_merge_are_refused() {
    let emulator = check("h", json!([merge([1, 3], [0, 2]), merge([5, 6], [0, 2])]), "h");
    let sort = |range| json!({"sortRange": {"range": range, "sortSpecs": [{}]}});
    let cut = |from, to| json!({"cutPaste": {"source": rows(from, from + 1), "destination": {"rowIndex": to}}});
    let freeze =
        json!({"properties": {"gridProperties": {"frozenRowCount": 2}}, "fields": "gridProperties.frozenRowCount"});
    let cases = [
        (merge([2, 4], [0, 2]), "select all cells"),
        (json!({"unmergeCells": {"range": rows(1, 2)}}), "select all cells"),
        (merge([0, 2], [2, 3]), "frozen and non-frozen rows"),
        (json!({"updateSheetProperties": freeze}), "part of a merged cell"),
        (paste_as("PASTE_VALUES", rows(1, 2), rows(4, 5)), "partially intersects"),
        (copy(rows(4, 5), rows(2, 3)), "partially intersects"),
        (cut(1, 4), "partially intersects"),
        (cut(4, 1), "partially intersects"),
        (sort(rows(1, 5)), "vertical merge at Sheet1!A2:B3"),
        (sort(block([4, 6], [0, 1])), "part of a merge"),
        (move_rows(2, 3, 5), "merged cell"),
        (move_rows(4, 5, 2), "merged cell"),
        (hide("x"), "vertical merges"),
        (insert_range(block([1, 2], [0, 1]), "ROWS"), "part of a merge"),
        (json!({"deleteDuplicates": {"range": {}}}), "merges"),
        (json!({"addTable": {"table": {"range": {}}}}), "merged cells"),
    ];
    for (request, reason) in cases {
        check_refused(&emulator, json!([request]), reason);
    }
    check_refused(&book(Options::unmetered(), ""), json!([hide("x"), merge([1, 3], [0, 1])]), "existing filter");
}

fn add_table(id: &str, name: &str, range: Value) -> Value {
    let columns = json!([{"columnIndex": 1, "columnName": "amount", "columnType": "DOUBLE"}]);
    json!({"addTable": {"table": {"tableId": id, "name": name, "range": range, "columnProperties": columns}}})
}

#[test]
fn a_table_is_read_with_its_range_and_grows_from_inside() {
    let emulator = check("id/a/b", json!([add_table("t", "Orders", block([0, 3], [0, 2]))]), "id|amount/a/b");
    let columns = json!([{"columnName": "id"}, {"columnIndex": 1, "columnName": "amount", "columnType": "DOUBLE"}]);
    let table = json!({"tableId": "t", "name": "Orders", "range": block([0, 3], [0, 2]), "columnProperties": columns});
    assert_eq!(first_tab(&emulator, "tables", json!({})), json!({"tables": [table]}));
    assert_eq!(first_tab(&emulator, "tables", rows(3, 4)), json!({}));
    for (request, reason) in [
        (add_table("u", "ORDERS", rows(4, 6)), "name \"ORDERS\" already exists"),
        (add_table("t", "Other", rows(4, 6)), "id t already exists"),
        (add_table("u", "Other", rows(2, 6)), "overlap"),
        (add_table("u", "Other", block([4, 6], [0, 1])), "outside the table"),
        (merge([1, 2], [0, 2]), "in a table"),
        (json!({"deleteDimension": {"range": lines("ROWS", 0, 1)}}), "header row"),
        (insert_range(block([1, 2], [0, 1]), "ROWS"), "part of a table"),
    ] {
        check_refused(&emulator, json!([request]), reason);
    }
    let insert = |dimension, at| json!({"insertDimension": {"range": lines(dimension, at, at + 1)}});
    emulator.edit("book", json!([insert("ROWS", 3), insert("ROWS", 2), insert("COLUMNS", 1)])).unwrap();
    let table = json!({"range": block([0, 4], [0, 3]), "columnProperties": [{}, {}, {"columnType": "DOUBLE"}]});
    assert_eq!(
        first_tab(&emulator, "tables(range,columnProperties.columnType)", json!({})),
        json!({"tables": [table]})
    );
}

#[test]
fn only_the_owner_can_set_the_criteria_of_a_tables_filter() {
    let range = block([0, 3], [0, 2]);
    let emulator = check("id/a/x", json!([add_table("t", "Orders", range.clone())]), "id|amount/a/x");
    let set = |mut filter: Value| {
        filter["filterSpecs"] = json!([{"filterCriteria": {"hiddenValues": ["x"]}}]);
        json!({"setBasicFilter": {"filter": filter}})
    };
    let filter = |id| first_tab(&emulator, "basicFilter(range,tableId)", json!({"sheetId": id}))["basicFilter"].clone();
    emulator.edit("book", json!([set(json!({"tableId": "t"}))])).unwrap();
    assert_eq!(filter(0), json!({"range": range, "tableId": "t"}));
    check_refused(&emulator, json!([copy(rows(2, 3), rows(4, 5))]), "filtered out row");
    let clear = |id| json!({"clearBasicFilter": {"sheetId": id}});
    for (filter, reason) in [
        (json!({"tableId": "t"}), "cannot be set through the API"),
        (json!({"range": range}), "cannot be set through the API"),
        (json!({"range": range, "tableId": "t"}), "Only one"),
        (json!({"tableId": "u"}), "No table with id: u"),
    ] {
        check_refused(&emulator, json!([clear(0), set(filter)]), reason);
    }

    post(&emulator, ":batchUpdate", json!({"requests": [{"duplicateSheet": {"newSheetId": 9}}]}));
    let copied = first_tab(&emulator, "tables", json!({"sheetId": 9}))["tables"][0].clone();
    assert_eq!((&copied["name"], &copied["tableId"]), (&json!("Orders_2"), &filter(9)["tableId"]));
    assert_ne!(copied["tableId"], "t");
    let hidden_row = json!({"sheetId": 9, "startRowIndex": 2, "endRowIndex": 3});
    let requests = json!([clear(9), copy(hidden_row, rows(4, 5)), {"deleteSheet": {"sheetId": 9}}]);
    post(&emulator, ":batchUpdate", json!({"requests": requests}));
    assert_eq!((shown(&emulator).as_str(), &filter(0)["tableId"]), ("id|amount/a/x//x", &json!("t")));

    let adopted = check("id", json!([hide("x"), add_table("t", "Orders", range)]), "id|amount");
    assert_eq!(first_tab(&adopted, "basicFilter.tableId", json!({})), json!({"basicFilter": {"tableId": "t"}}));
}

#[test]
fn insert_range_grows_the_grid_only_for_the_values_it_pushes() {
    let down = |rows| json!([insert_range(block(rows, [0, 1]), "ROWS")]);
    let right = |columns| json!([insert_range(block([0, 1], columns), "COLUMNS")]);
    assert_eq!(size(&check("=A2+B2/a|b", down([1, 3]), "=A4+B2/|b//a")), (6, 3));
    assert_eq!(size(&check("h////a|b", down([1, 4]), "h////|b///a")), (8, 3));
    assert_eq!(size(&check("h/////|b", down([1, 99]), "h/////|b")), (6, 3));
    assert_eq!(size(&check("a|b/c|d", right([1, 2]), "a||b/c|d")), (6, 3));
    assert_eq!(size(&check("a|b/c|d", right([0, 2]), "||a|b/c|d")), (6, 4));
    check_refused(&book(Options::unmetered(), ""), down([6, 7]), "exceeds grid limits");
}

#[test]
fn a_batch_holds_at_most_100_000_requests() {
    let emulator = book(Options::unmetered(), "");
    let batch = |count| {
        let body = format!(r#"{{"requests":[{}]}}"#, vec![r#"{"clearBasicFilter":{}}"#; count].join(","));
        send(&emulator, "emulator", "POST", &format!("{BOOK}:batchUpdate?fields=spreadsheetId"), body)
    };
    assert_eq!(batch(100_000).0, 200);
    assert_eq!(batch(100_001).1["error"]["message"], "Cannot exceed 100000 requests in a single batch.");
}

#[test]
fn grid_data_is_masked_trimmed_and_clipped() {
    let emulator = book(Options::unmetered(), "h|=ARRAYFORMULA(A:A)/1/x");
    emulator.edit("book", json!([hide("x"), tag(7, "", json!({"dimensionRange": lines("ROWS", 1, 2)}))])).unwrap();
    let path = ":getByDataFilter?fields=sheets.data(startRow,startColumn,rowData/values(userEnteredValue,formattedValue),rowMetadata(hiddenByFilter,developerMetadata.metadataId))";
    let read = |range| post(&emulator, path, json!({"dataFilters": [{"gridRange": range}]}));
    let row = |value, text| json!({"values": [{"userEnteredValue": value, "formattedValue": text}, {"formattedValue": "(spilled)"}]});
    let data = json!({
        "startRow": 1,
        "rowData": [row(json!({"numberValue": 1}), "1"), row(json!({"stringValue": "x"}), "x")],
        "rowMetadata": [{"developerMetadata": [{"metadataId": 7}]}, {"hiddenByFilter": true}, {}, {}, {}],
    });
    assert_eq!(read(rows(1, 99)), json!({"sheets": [{"data": [data]}]}));
    assert_eq!(
        read(rows(6, 7))["error"]["message"],
        "Range (Sheet1!A7:C7) exceeds grid limits. Max rows: 6, max columns: 3"
    );
}

#[test]
fn metadata_moves_and_dies_with_its_row() {
    let emulator = book(Options::unmetered(), "h/b/a");
    let by_key = json!({"developerMetadataLookup": {"metadataKey": "k"}});
    let steps = [
        (tag(7, "", json!({"dimensionRange": lines("ROWS", 1, 2)})), vec!["Sheet1!A2:C2"]),
        (json!({"sortRange": {"range": rows(1, 3), "sortSpecs": [{}]}}), vec!["Sheet1!A3:C3"]),
        (json!({"insertDimension": {"range": lines("ROWS", 0, 1)}}), vec!["Sheet1!A4:C4"]),
        (json!({"duplicateSheet": {"newSheetName": "Copy2"}}), vec!["Copy2!A4:C4", "Sheet1!A4:C4"]),
        (json!({"deleteDimension": {"range": lines("ROWS", 3, 4)}}), vec!["Copy2!A4:C4"]),
    ];
    for (request, expected) in steps {
        emulator.edit("book", json!([request])).unwrap();
        let reply = post(&emulator, "/values:batchGetByDataFilter", json!({"dataFilters": [by_key]}));
        let expected = expected.iter().map(|range| json!({"valueRange": {"range": range, "majorDimension": "ROWS", "values": [["b"]]}, "dataFilters": [by_key]}));
        assert_eq!(reply["valueRanges"], expected.collect::<Value>());
    }
    assert_eq!(emulator.tabs("book")[1].frozen_rows, 2);
}

#[test]
fn a_batch_can_return_the_cells_it_wrote() {
    let body = json!({"requests": [put(1, "x")], "includeSpreadsheetInResponse": true, "responseRanges": ["A2"]});
    let reply = post(
        &book(Options::unmetered(), ""),
        ":batchUpdate?fields=updatedSpreadsheet.sheets.data.rowData.values.formattedValue",
        body,
    );
    assert_eq!(
        reply,
        json!({"updatedSpreadsheet": {"sheets": [{"data": [{"rowData": [{"values": [{"formattedValue": "x"}]}]}]}]}})
    );
}

#[test]
fn access_decides_reads_and_writes() {
    let cases = [
        (Access::Editor, 200, 200),
        (Access::Viewer, 200, 403),
        (Access::NotShared, 403, 403),
        (Access::OfficeFile, 400, 400),
        (Access::ApiDisabled, 403, 403),
    ];
    for (access, read, write) in cases {
        let emulator = book(Options::unmetered(), "");
        emulator.set_access("book", access);
        post(&emulator, ":getByDataFilter", json!({}));
        post(&emulator, ":batchUpdate", json!({"requests": [put(0, "x")]}));
        let calls: Vec<_> = emulator.take_calls().iter().map(|call| (call.is_write, call.status)).collect();
        assert_eq!(calls, [(false, read), (true, write)], "{access:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn quota_and_tokens_follow_the_clock() {
    let emulator = book(Options { reads_per_minute: Some(2), ..Options::default() }, "");
    let grant = |form: &str| send(&emulator, "", "POST", "/token", form.into()).1;
    let refresh = || grant("grant_type=refresh_token&client_id=c&refresh_token=r");
    let read = |grant: &Value| send(&emulator, grant["access_token"].as_str().unwrap(), "GET", BOOK, String::new()).0;
    let first = refresh();
    assert_eq!([read(&first), read(&first), read(&first)], [200, 200, 429]);
    for (seconds, status) in [(59, 429), (1, 200), (3540, 401)] {
        tokio::time::advance(Duration::from_secs(seconds)).await;
        assert_eq!(read(&first), status);
    }
    let second = refresh();
    emulator.expire_tokens();
    emulator.revoke_refresh_tokens();
    assert_eq!((read(&second), &refresh()["error"]), (401, &json!("invalid_grant")));

    // The middle segment is {"iss":"a"}.
    let robot = grant("grant_type=urn:ietf:params:oauth:grant-type:jwt-bearer&assertion=e30.eyJpc3MiOiJhIn0.c2ln");
    let person = grant("grant_type=authorization_code&client_id=c&code=x");
    let create = |grant: &Value| {
        send(&emulator, grant["access_token"].as_str().unwrap(), "POST", "/v4/spreadsheets", String::new()).0
    };
    assert_eq!([read(&robot), create(&robot), create(&person)], [200, 403, 200]);
}

/// Sends a gzipped request and unzips the reply. Gives `None` after a hang-up.
async fn over_http(method: &str, url: String, body: Value) -> Option<(u16, String)> {
    let mut zipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    zipped.write_all(body.to_string().as_bytes()).unwrap();
    let mut request = hyper::Request::builder().method(method).uri(url).header("authorization", "Bearer emulator");
    for name in ["content-encoding", "accept-encoding", "user-agent"] {
        request = request.header(name, "gzip");
    }
    let request = request.body(Full::new(Bytes::from(zipped.finish().unwrap()))).unwrap();
    let (head, body) = Client::builder(TokioExecutor::new()).build_http().request(request).await.ok()?.into_parts();
    let (body, mut text) = (body.collect().await.unwrap().to_bytes(), String::new());
    if head.headers["content-type"].as_bytes().starts_with(b"text/html") {
        text = String::from_utf8(body.into()).unwrap();
    } else {
        flate2::read::GzDecoder::new(&body[..]).read_to_string(&mut text).unwrap();
    }
    Some((head.status.as_u16(), text))
}

#[tokio::test]
async fn faults_fire_once_after_their_skip() {
    let cases = [
        (json!({"refuse": 503}), Some(503), "a"),
        (json!({"apply_then_refuse": 500}), Some(500), "b"),
        (json!("hang_up"), None, "a"),
        (json!("apply_then_hang_up"), None, "b"),
        (json!({"stall_ms": 1}), Some(200), "b"),
        (json!({"edit_first": [put(1, "person")]}), Some(200), "b/person"),
    ];
    for (effect, status, after) in cases {
        let emulator = book(Options::unmetered(), "");
        let server = emulator.serve(0).unwrap();
        emulator.inject(serde_json::from_value::<Fault>(json!({"on": "write", "skip": 1, "effect": effect})).unwrap());
        let write = async |text| {
            let url = format!("{}{BOOK}:batchUpdate", server.url());
            over_http("POST", url, json!({"requests": [put(0, text)]})).await.map(|reply| reply.0)
        };
        assert_eq!([write("a").await, write("b").await], [Some(200), status], "{effect}");
        assert_eq!(shown(&emulator), after, "{effect}");
        assert_eq!(write("c").await, Some(200), "{effect}");
    }
}

#[tokio::test]
async fn the_page_escapes_text_and_other_endpoints_are_refused() {
    let server = book(Options::unmetered(), "<b>&").serve(0).unwrap();
    let (_, page) = over_http("GET", server.url(), json!({})).await.unwrap();
    assert!(page.contains(">&lt;b&gt;&amp;"), "{page}");
    let (status, _) = over_http("POST", format!("{}{BOOK}/values/A1:append", server.url()), json!({})).await.unwrap();
    assert_eq!(status, 400);
}

#[tokio::test]
async fn an_independent_client_can_create_write_and_read() {
    let server = Emulator::new(Options::default()).serve(0).unwrap();
    let mut hub = Sheets::new(Client::builder(TokioExecutor::new()).build_http(), String::from("emulator"));
    hub.base_url(server.url() + "/");
    let (_, created) = hub.spreadsheets().create(api::Spreadsheet::default()).doit().await.unwrap();
    let id = created.spreadsheet_id.unwrap();
    let batch = serde_json::from_str(&json!({"requests": [put(1, "007")]}).to_string()).unwrap();
    hub.spreadsheets().batch_update(batch, &id).doit().await.unwrap();
    let (_, read) = hub.spreadsheets().values_get(&id, "Sheet1").doit().await.unwrap();
    assert_eq!(json!(read.values), json!([[], ["007"]]));
    let (_, whole) = hub.spreadsheets().get(&id).add_ranges("A2").include_grid_data(true).doit().await.unwrap();
    assert_eq!(json!(whole)["sheets"][0]["data"][0]["rowData"][0]["values"][0]["formattedValue"], "007");
}
