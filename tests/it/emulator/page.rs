//! The emulator's page, as it is served and as a browser parses it.

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};

use crate::support::person::text;
use crate::support::process::assert_mentions;
use crate::support::{Running, Sandbox, web};

const MARKUP: &str = "\"><script>document.title='ran'</script>";

fn put(sheet: i32, row: u32, column: u32, cells: Json) -> Json {
    let start = json!({"sheetId": sheet, "rowIndex": row, "columnIndex": column});
    json!({"updateCells": {"start": start, "rows": [{"values": cells}], "fields": "*"}})
}

fn styled() -> Sandbox {
    let sandbox = Sandbox::default();
    let header = json!({"userEnteredValue": {"stringValue": "status"}, "note": MARKUP, "userEnteredFormat": {"textFormat": {"bold": true}}});
    let links = json!({"userEnteredValue": {"formulaValue": "=ARRAYFORMULA({\"Stripe\";HYPERLINK(A2:A,\"Open\")})"}});
    let amount =
        json!({"userEnteredValue": {"numberValue": 1500}, "userEnteredFormat": {"numberFormat": {"type": "NUMBER"}}});
    let condition =
        json!({"type": "CUSTOM_FORMULA", "values": [{"userEnteredValue": "=(A2=\"paid\")+(A2=\"active\")"}]});
    let rule = json!({"ranges": [{"startRowIndex": 1, "endColumnIndex": 1}], "booleanRule": {"condition": condition, "format": {"backgroundColor": {"green": 1}}}});
    sandbox.edit(json!([
        {"updateSheetProperties": {"properties": {"title": MARKUP, "gridProperties": {"frozenRowCount": 1}}, "fields": "title,gridProperties.frozenRowCount"}},
        {"updateDimensionProperties": {"range": {"dimension": "COLUMNS", "startIndex": 0, "endIndex": 1}, "properties": {"pixelSize": 77}, "fields": "pixelSize"}},
        {"addConditionalFormatRule": {"rule": rule}},
        {"appendDimension": {"dimension": "ROWS", "length": 500}},
        {"addSheet": {"properties": {"sheetId": 1, "title": "unseen", "hidden": true}}},
        {"addSheet": {"properties": {"sheetId": 2, "title": "Overview"}}},
        put(0, 0, 0, json!([header, text("amount"), links])),
        put(0, 1, 0, json!([text("active"), amount])),
        put(0, 2, 0, json!([text("void"), text(MARKUP)])),
        put(0, 1200, 0, json!([text("past the cap")])),
    ]));
    sandbox.edit(json!([put(0, 2, 0, json!([text("open"), text(MARKUP)]))]));
    sandbox.edit(json!([put(1, 0, 0, json!([text("unseen")])), put(2, 0, 0, json!([text("synced")]))]));
    sandbox
}

fn check(page: &str) {
    let page = page.replace("\"changed\"", "changed");
    assert_mentions(
        &page,
        &[
            "width:77px",
            "font-weight:700;\" title=",
            "#00ff00;\">active",
            ">1,500.00",
            ">Stripe<",
            ">Open<",
            "&lt;script&gt;",
            "1000 of 1201 rows",
            "class=changed>open<",
        ],
    );
    assert_mentions(page.split("<tbody>").next().unwrap(), &[">status<"]);
    assert_eq!((page.matches("class=changed").count(), page.matches("#00ff00").count()), (1, 1));
    for absent in ["unseen", "past the cap", "><script>", "<title>ran"] {
        assert!(!page.replace("&quot;><script>", "").contains(absent), "{absent}");
    }
}

#[test]
fn the_page_shows_formats_and_the_last_change() {
    let sandbox = styled();
    check(web::get(&sandbox.url()).body());
}

#[test]
#[ignore = "needs chromium"]
fn chromium_shows_the_grid_and_runs_no_cell_text() {
    let sandbox = styled();
    let mut chromium = sandbox.program("chromium");
    chromium.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]);
    chromium.args(["--disable-background-networking", "--disable-component-update", "--dump-dom"]);
    chromium.arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
    chromium.arg(format!("--user-data-dir={}", sandbox.folder().join("profile").display()));
    // Chromium does not start as root with its sandbox on.
    #[cfg(unix)]
    chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    let page = Running::start(chromium.arg(sandbox.url())).finish().exits(0).stdout;
    assert_mentions(&page, &["</td></tr></thead><tbody>"]);
    check(&page);
}
