//! What sheetsync relies on and Google does not document. Each probe gets a scratch tab of its own, and reports what it saw.

use std::pin::Pin;

use serde_json::{Value as Json, json};

use super::scratch::{Api, Reply, Scratch, Trouble, copy, has_tag, items, rows, tag, text, title};
use super::{Finding, State};
use crate::commit::precondition::SelfTest;
use crate::google::requests::{self, Requests};
use crate::google::{ranges, refused_request};
use crate::model::cell::{CellStyle, Value};
use crate::model::grid::{Column, Row};

pub struct Probe {
    pub name: &'static str,
    pub run: for<'a> fn(&'a Scratch<'a>) -> Pin<Box<dyn Future<Output = Reply> + 'a>>,
    /// What `run` must see, as JSON.
    pub expected: &'static str,
    pub impact: Impact,
}

/// What it means for a sync if Google behaves otherwise.
pub enum Impact {
    Fatal,
    Limited(&'static str),
}

pub const PROBES: &[Probe] = &[
    Probe {
        name: "a duplicate metadata id fails the whole batch",
        run: |tab| Box::pin(duplicate_id(tab)),
        expected: r#"{"refused": true, "cell": ["first"]}"#,
        impact: Impact::Fatal,
    },
    Probe {
        name: "a filtered read returns the metadata of the spreadsheet, a column and a row",
        run: |tab| Box::pin(metadata_in_a_read(tab)),
        expected: r#"{"spreadsheet": true, "column": true, "row": true}"#,
        impact: Impact::Fatal,
    },
    Probe {
        name: "a filtered read returns a tab's own metadata",
        run: |tab| Box::pin(tab_metadata_in_a_read(tab)),
        expected: "true",
        impact: Impact::Limited("Each flush takes one more read."),
    },
    Probe {
        name: "a column can be read by its metadata",
        run: |tab| Box::pin(column_by_tag(tab)),
        expected: r#"{"values": [["h"], ["a"], ["b"], ["c"]], "echoes_filter": true}"#,
        impact: Impact::Fatal,
    },
    Probe {
        name: "an empty cell clears",
        run: |tab| Box::pin(tab.values_after(json!([tab.put(1, &[json!({})])]))),
        expected: r#"[["h"], [], ["b"], ["c"]]"#,
        impact: Impact::Fatal,
    },
    Probe {
        name: "a batch's reply shows the rows that it wrote",
        run: |tab| Box::pin(rows_in_the_reply(tab)),
        expected: r#""new""#,
        impact: Impact::Fatal,
    },
    Probe {
        name: "pasted values stay text",
        run: |tab| {
            let paste = copy(rows(tab.id, 0, 2), rows(tab.id, 2, 4), "PASTE_VALUES");
            Box::pin(tab.values_after(json!([tab.put(0, &[text("007"), text("=1+1")]), paste])))
        },
        expected: r#"[["007"], ["=1+1"], ["007"], ["=1+1"]]"#,
        impact: Impact::Fatal,
    },
    Probe {
        name: "a leading apostrophe survives",
        run: |tab| Box::pin(tab.values_after(json!([tab.put(1, &[text("'a"), text("''"), text("'=1")])]))),
        expected: r#"[["h"], ["'a"], ["''"], ["'=1"]]"#,
        impact: Impact::Limited("Text that starts with an apostrophe is altered, and must not be a key."),
    },
    Probe {
        name: "a cell's note goes along with a copy",
        run: |tab| Box::pin(note_through_a_copy(tab)),
        expected: r#""mine""#,
        impact: Impact::Limited("A row that moves may lose its cell notes. `compaction: shift` moves none."),
    },
    Probe {
        name: "plain values keep their types",
        run: |tab| Box::pin(plain_values(tab)),
        expected: r#"[["007", 0.1], ["=1+1", true], ["'a"], ["c", "1/2"]]"#,
        impact: Impact::Fatal,
    },
    Probe {
        name: "a sort by pasted numbers takes notes along",
        run: |tab| Box::pin(sorted_rows(tab)),
        expected: r#"[[["h"], ["c"], ["a"], ["b"]], "mine"]"#,
        impact: Impact::Limited(
            "A large `replace` may leave rows out of order, or notes behind. `mirror` sorts nothing.",
        ),
    },
    Probe {
        name: "an error value goes along with a copy",
        run: |tab| Box::pin(error_through_a_copy(tab)),
        expected: r#""N_A""#,
        impact: Impact::Limited("A row that moves may lose a pasted #N/A. `compaction: shift` moves none."),
    },
    Probe {
        name: "a Table can be made to take in a row",
        run: |tab| Box::pin(grown_table(tab)),
        expected: "4",
        impact: Impact::Limited("A write that adds rows to a Table may fail. Convert it to a plain range."),
    },
    Probe {
        name: "a formula with a structured reference can be pasted",
        run: |tab| Box::pin(pasted_formula(tab)),
        expected: "true",
        impact: Impact::Limited("A formula that names a Table may return from `Removed` as text."),
    },
    Probe {
        name: "a filter can be given a longer range",
        run: |tab| Box::pin(widened_filter(tab)),
        expected: "4",
        impact: Impact::Limited("New rows may land outside a filter. Remove it, and create it again."),
    },
    Probe {
        name: "a filter can be lifted and restored in one batch",
        run: |tab| Box::pin(lifted_filter(tab)),
        expected: r#"{"copied": "b", "same_filter": true, "hides_row": true}"#,
        impact: Impact::Limited("A write to a filtered tab may be slower, or change its filter. Use filter views."),
    },
    Probe {
        name: "filtered rows can be copied from a duplicate of the tab",
        run: |tab| Box::pin(duplicate_tab(tab)),
        expected: r#"[["b"], ["a"], ["b"], ["c"]]"#,
        impact: Impact::Limited("A write to a filtered Table is checked afterwards, with no precondition."),
    },
    Probe {
        name: "a named range can be set aside while its tab is duplicated",
        run: |tab| Box::pin(name_set_aside(tab)),
        expected: r#"{"copies": 0, "is_open_ended": true}"#,
        impact: Impact::Limited("A write to a filtered Table may leave unused names, or close an open-ended one."),
    },
    Probe {
        name: "rows can be deleted under a filter",
        run: |tab| {
            let delete = |row| json!({"deleteDimension": {"range": tab.line("ROWS", row)}});
            Box::pin(tab.values_after(json!([tab.filter_out_b(), delete(2), delete(1)])))
        },
        expected: r#"[["h"], ["c"]]"#,
        impact: Impact::Limited("A delete may fail while a filter hides rows. Use filter views."),
    },
    Probe {
        name: "an inserted row inherits formats",
        run: |tab| Box::pin(inherited_format(tab)),
        expected: r#""0.000""#,
        impact: Impact::Limited("Dates and amounts in new rows may show as plain numbers."),
    },
    Probe {
        name: "a range's name may hold a dot",
        run: |tab| Box::pin(dotted_name(tab)),
        expected: "true",
        impact: Impact::Limited("Columns get no named ranges. Set `style: plain`."),
    },
    Probe {
        name: "an open-ended named range covers inserted rows",
        run: |tab| Box::pin(open_ended_name(tab)),
        expected: r#"[["a"], ["b"], ["c"], ["d"]]"#,
        impact: Impact::Limited("A formula that uses a column's name may miss new rows. Refer to the whole column."),
    },
    super::comments::PROBE,
    super::edits::PROBE,
];

async fn duplicate_id(tab: &Scratch<'_>) -> Reply {
    let marker = tag(tab.id, json!({"spreadsheet": true}));
    tab.api.batch(json!([marker, tab.put(0, &[text("first")])])).await?;
    let refused = match tab.api.batch(json!([tab.put(0, &[text("second")]), marker])).await {
        Err(Trouble::Refused(_)) => true,
        outcome => outcome.map(|()| false)?,
    };
    Ok(json!({"refused": refused, "cell": tab.values().await?[0]}))
}

async fn metadata_in_a_read(tab: &Scratch<'_>) -> Reply {
    let tags = json!([
        tag(tab.id, json!({"spreadsheet": true})),
        tag(tab.id + 1, json!({"dimensionRange": tab.line("COLUMNS", 1)})),
        tag(tab.id + 2, json!({"dimensionRange": tab.line("ROWS", 2)})),
    ]);
    tab.api.batch(tags).await?;
    let (spreadsheet, own) = tab.read(1, 3).await?;
    Ok(json!({
        "spreadsheet": has_tag(&spreadsheet, tab.id),
        "column": has_tag(&own["data"][0]["columnMetadata"][1], tab.id + 1),
        "row": has_tag(&own["data"][0]["rowMetadata"][1], tab.id + 2),
    }))
}

async fn tab_metadata_in_a_read(tab: &Scratch<'_>) -> Reply {
    tab.api.batch(json!([tag(tab.id, json!({"sheetId": tab.id}))])).await?;
    Ok(has_tag(&tab.read(1, 3).await?.1, tab.id).into())
}

async fn column_by_tag(tab: &Scratch<'_>) -> Reply {
    tab.api.batch(json!([tag(tab.id, json!({"dimensionRange": tab.line("COLUMNS", 0)}))])).await?;
    let found = tab.matched(json!({"developerMetadataLookup": {"metadataId": tab.id}})).await?;
    let echoed = &found["dataFilters"][0]["developerMetadataLookup"]["metadataId"];
    Ok(json!({"values": found["valueRange"]["values"], "echoes_filter": *echoed == tab.id}))
}

async fn rows_in_the_reply(tab: &Scratch<'_>) -> Reply {
    let body = json!({
        "requests": [tab.put(1, &[text("new")])],
        "includeSpreadsheetInResponse": true,
        "responseIncludeGridData": true,
        "responseRanges": [format!("'{}'!2:2", title(tab.id))],
    });
    let own = tab.among(&tab.api.send(body.to_string().into()).await?["updatedSpreadsheet"]);
    Ok(own["data"][0]["rowData"][0]["values"][0]["userEnteredValue"]["stringValue"].clone())
}

async fn note_through_a_copy(tab: &Scratch<'_>) -> Reply {
    let annotate = tab.put_fields(3, &[json!({"note": "mine"})], "note");
    tab.api.batch(json!([annotate, copy(rows(tab.id, 3, 4), rows(tab.id, 1, 2), "PASTE_NORMAL")])).await?;
    Ok(tab.read(1, 2).await?.1["data"][0]["rowData"][0]["values"][0]["note"].clone())
}

async fn plain_values(tab: &Scratch<'_>) -> Reply {
    let rows = [
        vec![Value::text("007"), Value::Number(0.1)],
        vec![Value::text("=1+1"), Value::Bool(true)],
        vec![Value::text("'a")],
        vec![Value::Blank, Value::text("1/2")],
    ];
    let (body, _) = requests::plain_values(&ranges::a1_start_of(&title(tab.id), Row::FIRST), rows.into_iter(), 1000);
    tab.api.send_values(body).await?;
    tab.values().await
}

async fn sorted_rows(tab: &Scratch<'_>) -> Reply {
    let mut requests = Requests::default();
    let annotated = CellStyle { note: Some("mine".into()), ..CellStyle::default() };
    requests.styles(tab.id, Row::FIRST + 3, Column::FIRST, vec![vec![&annotated]]);
    requests.sort_rows(tab.id, Row::FIRST + 1, 2, &[1, 2, 0]);
    tab.api.send(requests.finish(&[])).await?;
    let (_, sorted) = tab.read(0, 4).await?;
    let cells: Vec<_> = items(&sorted["data"][0]["rowData"]).map(|row| &row["values"][0]).collect();
    let texts: Json = cells.iter().map(|cell| json!([cell["userEnteredValue"]["stringValue"]])).collect();
    Ok(json!([texts, cells.get(1).map(|cell| &cell["note"])]))
}

async fn error_through_a_copy(tab: &Scratch<'_>) -> Reply {
    let typed = json!({"coordinate": {"sheetId": tab.id, "rowIndex": 3}, "data": "#N/A", "delimiter": ","});
    tab.api.batch(json!([{"pasteData": typed}, copy(rows(tab.id, 3, 4), rows(tab.id, 1, 2), "PASTE_NORMAL")])).await?;
    Ok(tab.read(1, 2).await?.1["data"][0]["rowData"][0]["values"][0]["effectiveValue"]["errorValue"]["type"].clone())
}

fn first_column(tab: &Scratch<'_>, end: u32) -> Json {
    json!({"sheetId": tab.id, "startRowIndex": 0, "endRowIndex": end, "startColumnIndex": 0, "endColumnIndex": 1})
}

async fn grown_table(tab: &Scratch<'_>) -> Reply {
    let id = title(tab.id);
    let range = |end| first_column(tab, end);
    let requests = json!([
        {"addTable": {"table": {"tableId": id, "name": id, "range": range(3)}}},
        {"updateTable": {"table": {"tableId": id, "range": range(4)}, "fields": "range"}},
    ]);
    tab.api.batch(requests).await?;
    Ok(tab.read(0, 4).await?.1["tables"][0]["range"]["endRowIndex"].clone())
}

/// The formula has quotes of its own, so it is quoted as a field of a CSV file.
async fn pasted_formula(tab: &Scratch<'_>) -> Reply {
    let id = title(tab.id);
    let formula = format!(r#"=COUNTIF({id}[h],"a")"#);
    let data = format!("\"{}\"", formula.replace('"', "\"\""));
    let coordinate = json!({"sheetId": tab.id, "rowIndex": 3, "columnIndex": 1});
    let requests = json!([
        {"addTable": {"table": {"tableId": id, "name": id, "range": first_column(tab, 3)}}},
        {"pasteData": {"coordinate": coordinate, "data": data, "delimiter": "\t", "type": "PASTE_FORMULA"}},
    ]);
    tab.api.batch(requests).await?;
    let (_, own) = tab.read(3, 4).await?;
    let cell = &own["data"][0]["rowData"][0]["values"][1];
    Ok((cell["userEnteredValue"]["formulaValue"] == formula && cell["effectiveValue"]["errorValue"].is_null()).into())
}

async fn widened_filter(tab: &Scratch<'_>) -> Reply {
    let filter = |end| json!({"setBasicFilter": {"filter": {"range": first_column(tab, end)}}});
    tab.api.batch(json!([filter(3), filter(4)])).await?;
    Ok(tab.read(0, 4).await?.1["basicFilter"]["range"]["endRowIndex"].clone())
}

async fn lifted_filter(tab: &Scratch<'_>) -> Reply {
    tab.api.batch(json!([tab.filter_out_b()])).await?;
    let filter = tab.read(0, 4).await?.1["basicFilter"].clone();
    if filter.is_null() {
        return Ok(json!("no filter in the read"));
    }
    let lifted = json!([
        {"clearBasicFilter": {"sheetId": tab.id}},
        copy(rows(tab.id, 2, 3), rows(tab.id, 0, 1), "PASTE_VALUES"),
        {"setBasicFilter": {"filter": filter}},
    ]);
    tab.api.batch(lifted).await?;
    let (_, own) = tab.read(0, 4).await?;
    Ok(json!({
        "copied": own["data"][0]["rowData"][0]["values"][0]["userEnteredValue"]["stringValue"],
        "same_filter": own["basicFilter"] == filter,
        "hides_row": own["data"][0]["rowMetadata"][2]["hiddenByFilter"] == true,
    }))
}

async fn duplicate_tab(tab: &Scratch<'_>) -> Reply {
    let twin = tab.id + 1;
    let requests = json!([
        tab.filter_out_b(),
        {"duplicateSheet": {"sourceSheetId": tab.id, "newSheetId": twin, "newSheetName": title(twin)}},
        {"clearBasicFilter": {"sheetId": twin}},
        copy(rows(twin, 2, 3), rows(tab.id, 0, 1), "PASTE_VALUES"),
        {"deleteSheet": {"sheetId": twin}},
    ]);
    tab.values_after(requests).await
}

async fn name_set_aside(tab: &Scratch<'_>) -> Reply {
    let (twin, aside, id) = (tab.id + 1, tab.id + 2, title(tab.id));
    let point =
        |range| json!({"updateNamedRange": {"namedRange": {"namedRangeId": id, "range": range}, "fields": "range"}});
    let column = json!({"sheetId": tab.id, "startRowIndex": 1, "startColumnIndex": 0, "endColumnIndex": 1});
    let grid = json!({"rowCount": 1, "columnCount": 1});
    let requests = json!([
        {"addNamedRange": {"namedRange": {"namedRangeId": id, "name": id, "range": column}}},
        {"addSheet": {"properties": {"sheetId": aside, "title": title(aside), "hidden": true, "gridProperties": grid}}},
        point(rows(aside, 0, 1)),
        {"duplicateSheet": {"sourceSheetId": tab.id, "newSheetId": twin, "newSheetName": title(twin)}},
        point(column),
        {"deleteSheet": {"sheetId": aside}},
    ]);
    tab.api.batch(requests).await?;
    let listed = tab.api.get("namedRanges(range)").await?;
    let on = |sheet: i32| items(&listed["namedRanges"]).map(|it| &it["range"]).filter(move |it| it["sheetId"] == sheet);
    Ok(json!({"copies": on(twin).count(), "is_open_ended": on(tab.id).any(|range| range["endRowIndex"].is_null())}))
}

async fn inherited_format(tab: &Scratch<'_>) -> Reply {
    let cell = json!({"userEnteredFormat": {"numberFormat": {"type": "NUMBER", "pattern": "0.000"}}});
    let paint = tab.put_fields(3, &[cell], "userEnteredFormat");
    let number = tab.put(4, &[json!({"userEnteredValue": {"numberValue": 5}})]);
    tab.api.batch(json!([paint, tab.add_last_row(), number])).await?;
    let (_, own) = tab.read(4, 5).await?;
    Ok(own["data"][0]["rowData"][0]["values"][0]["userEnteredFormat"]["numberFormat"]["pattern"].clone())
}

/// Names column A from the second row down.
fn name_column(tab: &Scratch<'_>, name: &str) -> Json {
    let range = json!({"sheetId": tab.id, "startRowIndex": 1, "startColumnIndex": 0, "endColumnIndex": 1});
    json!({"addNamedRange": {"namedRange": {"name": name, "range": range}}})
}

async fn dotted_name(tab: &Scratch<'_>) -> Reply {
    let name = format!("{}.id", title(tab.id));
    tab.api.batch(json!([name_column(tab, &name)])).await?;
    let listed = tab.api.get("namedRanges(name)").await?;
    Ok(items(&listed["namedRanges"]).any(|named| named["name"] == name).into())
}

async fn open_ended_name(tab: &Scratch<'_>) -> Reply {
    let name = format!("{}_id", title(tab.id));
    tab.api.batch(json!([name_column(tab, &name), tab.add_last_row(), tab.put(4, &[text("d")])])).await?;
    Ok(tab.matched(json!({"a1Range": name})).await?["valueRange"]["values"].clone())
}

const TRUE: &str = "a true precondition lets its batch through";
const FALSE: &str = "a false precondition fails its batch";
const EFFECT: &str = "Each write is checked afterwards instead, and an edit that races one stops the stream.";

pub async fn both_ways(api: &Api) -> Result<[Finding; 2], Trouble> {
    let test = SelfTest::new();
    let warning = |check, what: &str| Finding::new(check, State::Warning, format!("{what}\n  {EFFECT}"));
    let refusal = match api.send(test.body).await {
        Ok(_) => return Ok([Finding::ok(TRUE), warning(FALSE, "the batch was applied")]),
        Err(Trouble::Refused(error)) => error,
        Err(trouble) => return Err(trouble),
    };
    let refused = format!("refused: {}", refusal.message);
    // The false half starts by adding the last of the tabs.
    let false_half = test.allocations.last().copied();
    Ok(match refused_request(&refusal) {
        Some(index) if index == test.deciding_request => [Finding::ok(TRUE), Finding::ok(FALSE)],
        index if index >= false_half => [Finding::ok(TRUE), warning(FALSE, &refused)],
        _ => [warning(TRUE, &refused), warning(FALSE, "it was not reached")],
    })
}
