//! A tab as a team keeps it, with the edits that add chips, Tables, protected ranges and hidden rows.

use std::ops::Range;

use serde_json::{Value as Json, json};
use sheetsync::emulator::{Calls, Effect, Fault};

use super::person::text;
use super::stream::records;
use super::{Finished, Sandbox};

/// The tab `s`, with our columns `id` and `name`, and a person's column C.
pub struct Team {
    pub sandbox: Sandbox,
    pub sheet: i32,
}

pub fn sync(sandbox: &Sandbox, mode: &str, records: Json) -> Finished {
    sandbox.run(&["sync", "--stream", "s", "--key", "id", "--mode", mode], records.to_string())
}

pub fn chip(properties: Json) -> Json {
    json!({"userEnteredValue": {"stringValue": "@"}, "chipRuns": [{"chip": properties}]})
}

pub fn person_chip(email: &str) -> Json {
    chip(json!({"personProperties": {"email": email}}))
}

impl Team {
    pub fn with_records(keys: &str) -> Self {
        Self::in_sandbox(Sandbox::default(), records(keys))
    }

    pub fn in_sandbox(sandbox: Sandbox, records: Json) -> Self {
        sync(&sandbox, "full_cdc", records).exits(0);
        let team = Self { sheet: sandbox.tab("s").id, sandbox };
        team.append("COLUMNS", 1);
        team.enter(0, 2, text("Notes"));
        team
    }

    pub fn sync(&self, mode: &str, keys: &str) -> Finished {
        sync(&self.sandbox, mode, records(keys))
    }

    pub fn rows(&self) -> Vec<String> {
        self.sandbox.rows("s").split_off(1)
    }

    /// The key and the value of each entry in `Removed`.
    pub fn removed(&self) -> Vec<String> {
        self.sandbox.tab("Removed").rows[1..].iter().map(|row| format!("{}: {}", row[2].shown, row[4].shown)).collect()
    }

    /// The tab as the API describes it, with its cells.
    pub fn read(&self) -> Json {
        self.sandbox.read("?ranges=s&includeGridData=true")["sheets"][0].take()
    }

    pub fn cell(&self, row: usize, column: usize) -> Json {
        self.read()["data"][0]["rowData"][row]["values"][column].clone()
    }

    pub fn range(&self, rows: Range<u32>, columns: Range<u32>) -> Json {
        json!({
            "sheetId": self.sheet,
            "startRowIndex": rows.start,
            "endRowIndex": rows.end,
            "startColumnIndex": columns.start,
            "endColumnIndex": columns.end,
        })
    }

    pub fn column(&self, column: u32) -> Json {
        json!({"sheetId": self.sheet, "startColumnIndex": column, "endColumnIndex": column + 1})
    }

    pub fn edit(&self, request: Json) {
        self.sandbox.edit(json!([request]));
    }

    /// The person's request lands between our next read and our next write.
    pub fn race(&self, request: Json) {
        self.sandbox.emulator.inject(Fault { on: Calls::Write, skip: 0, effect: Effect::EditFirst(json!([request])) });
    }

    pub fn append(&self, dimension: &str, length: u32) {
        self.edit(json!({"appendDimension": {"sheetId": self.sheet, "dimension": dimension, "length": length}}));
    }

    pub fn entering(&self, row: u32, column: u32, cell: Json) -> Json {
        let start = json!({"sheetId": self.sheet, "rowIndex": row, "columnIndex": column});
        json!({"updateCells": {"start": start, "rows": [{"values": [cell]}], "fields": "*"}})
    }

    pub fn enter(&self, row: u32, column: u32, cell: Json) {
        self.edit(self.entering(row, column, cell));
    }

    /// Types lines into column C from `row` down. Unlike `enter`, it can give an error value.
    pub fn typing(&self, row: u32, lines: &str) -> Json {
        let coordinate = json!({"sheetId": self.sheet, "rowIndex": row, "columnIndex": 2});
        json!({"pasteData": {"coordinate": coordinate, "data": lines, "delimiter": "|"}})
    }

    pub fn fill(&self, rows: Range<u32>, formula: &str) {
        self.edit(json!({"repeatCell": {"range": self.range(rows, 2..3), "cell": text(formula), "fields": "userEnteredValue"}}));
    }

    /// Hides the rows that have one of these keys. Over a Table, it is the Table's filter.
    pub fn filter(&self, keys: &[&str]) {
        let specs = json!([{"columnIndex": 0, "filterCriteria": {"hiddenValues": keys}}]);
        self.edit(json!({"setBasicFilter": {"filter": {"range": {"sheetId": self.sheet}, "filterSpecs": specs}}}));
    }

    /// The keys of the rows that have this flag, such as `hiddenByUser`.
    pub fn flagged(&self, flag: &str) -> Vec<String> {
        let (sheet, tab) = (self.read(), self.sandbox.tab("s"));
        let rows = tab.rows.iter().zip(sheet["data"][0]["rowMetadata"].as_array().unwrap());
        rows.filter(|(_, line)| line[flag] == true)
            .filter_map(|(cells, _)| Some(cells.first()?.shown.clone()))
            .collect()
    }

    pub fn protect(&self, range: Json) {
        let protection =
            json!({"range": range, "description": "Finance only", "editors": {"users": ["owner@example.com"]}});
        self.edit(json!({"addProtectedRange": {"protectedRange": protection}}));
    }

    pub fn make_table(&self, height: u32, more: Json) {
        let mut table = json!({"name": "Table1", "range": self.range(0..height, 0..3)});
        table.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
        self.edit(json!({"addTable": {"table": table}}));
    }

    /// The height and the width of the tab's first Table.
    pub fn table_size(&self) -> [u64; 2] {
        let range = &self.read()["tables"][0]["range"];
        ["endRowIndex", "endColumnIndex"].map(|end| range[end].as_u64().unwrap())
    }
}
