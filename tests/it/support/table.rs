//! Tabs as aligned text that shows each cell's type, and back. fixtures/README.md has the notation.

use serde_json::{Value as Json, json};
use sheetsync::emulator::{Cell, Tab, Value};

const LONGEST_TEXT: usize = 80;

pub fn column_name(index: usize) -> String {
    let before = (index / 26).checked_sub(1).map(column_name).unwrap_or_default();
    format!("{before}{}", char::from(b'A' + (index % 26) as u8))
}

/// Text in quotes. Very long text shows its two ends and its length.
pub fn quote(text: &str) -> String {
    let characters: Vec<_> = text.chars().collect();
    if characters.len() <= LONGEST_TEXT {
        return json!(text).to_string();
    }
    let [head, tail] =
        [&characters[..5], &characters[characters.len() - 20..]].map(|end| json!(String::from_iter(end)));
    format!("{head}..{tail} ({} UTF-16 units)", text.encode_utf16().count())
}

fn show_cell(cell: &Cell) -> String {
    let value = match &cell.value {
        Value::Blank => String::new(),
        Value::Text(text) => quote(text),
        Value::Number(_) if cell.format.as_ref().is_some_and(|it| it["numberFormat"].is_object()) => {
            format!("<{}>", cell.shown)
        }
        Value::Number(number) => number.to_string(),
        Value::Bool(flag) => flag.to_string(),
        Value::Formula(formula) => formula.clone(),
    };
    let note = cell.note.as_ref().map(|note| format!(" # {note}")).unwrap_or_default();
    format!("{value}{note}").trim().to_owned()
}

pub fn show(tab: &Tab) -> String {
    let width = tab.rows.iter().map(Vec::len).max().unwrap_or(0);
    let mut lines: Vec<Vec<_>> = vec![[String::new()].into_iter().chain((0..width).map(column_name)).collect()];
    for (index, row) in tab.rows.iter().enumerate() {
        lines.push([(index + 1).to_string()].into_iter().chain(row.iter().map(show_cell)).collect());
    }
    let widest = |at: usize| lines.iter().filter_map(|line| line.get(at)).map(|it| it.chars().count()).max().unwrap();
    let aligned = lines.iter().map(|line| {
        let cells: Vec<_> = line.iter().enumerate().map(|(at, cell)| format!("{cell:0$}", widest(at))).collect();
        format!("{}\n", cells.join(" | ").trim_end())
    });
    format!("[{}]\n{}", tab.title, aligned.collect::<String>())
}

fn parse_cell(text: &str) -> Json {
    let (value, note) = text.split_once(" # ").map_or((text, None), |(value, note)| (value, Some(note.trim())));
    let mut cell = note.map_or(json!({}), |note| json!({"note": note}));
    cell["userEnteredValue"] = match value.trim() {
        "" => return cell,
        formula if formula.starts_with('=') => json!({"formulaValue": formula}),
        literal => match serde_json::from_str(literal).expect(literal) {
            Json::Bool(flag) => json!({"boolValue": flag}),
            Json::Number(number) => json!({"numberValue": number}),
            text => json!({"stringValue": text}),
        },
    };
    cell
}

/// The sub-requests that type these tables into new tabs, whose ids count from 1.
pub fn typing(tables: &str) -> Json {
    let tab = |(table, id): (&str, i32)| {
        let mut lines = table.lines();
        let title = lines.next().unwrap().trim_matches(['[', ']']);
        let row = |line: &str| json!({"values": line.split('|').skip(1).map(parse_cell).collect::<Vec<_>>()});
        let rows: Vec<_> = lines.skip(1).map(row).collect();
        let grid = json!({"rowCount": 20, "columnCount": 10});
        [
            json!({"addSheet": {"properties": {"sheetId": id, "title": title, "gridProperties": grid}}}),
            json!({"updateCells": {"start": {"sheetId": id}, "rows": rows, "fields": "userEnteredValue,note"}}),
        ]
    };
    tables.trim().split("\n\n").filter(|table| !table.is_empty()).zip(1..).flat_map(tab).collect()
}
