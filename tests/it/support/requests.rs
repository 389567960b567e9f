//! Logged writes as text: one line a sub-request, in A1 notation, with nothing that differs from run to run.

use std::collections::HashMap;

use serde_json::Value as Json;
use sheetsync::emulator::{Call, Tab};

use super::table::{column_name, quote};

/// The titles of the tabs that people see, by id. Any other is a hidden tab of ours.
struct Titles(HashMap<i64, String>);

pub fn show(calls: &[Call], tabs: &[Tab]) -> String {
    let titles = Titles(tabs.iter().filter(|tab| !tab.hidden).map(|tab| (tab.id.into(), tab.title.clone())).collect());
    let show_call = |call: &Call| {
        if !call.is_write {
            return "read\n".into();
        }
        let body: Json = serde_json::from_slice(&call.body).expect("a body small enough to be logged");
        let requests = items(&body["requests"]).flat_map(|request| request.as_object().unwrap());
        let lines =
            requests.filter_map(|(kind, request)| Some(format!("  {kind} {}\n", titles.describe(kind, request)?)));
        let lines = Some(lines.collect::<String>()).filter(|lines| !lines.is_empty());
        let refused = if call.status == 200 { String::new() } else { format!(", refused with {}", call.status) };
        format!("batchUpdate{refused}{}", lines.map_or(" (no visible tab)\n".into(), |lines| format!("\n{lines}")))
    };
    calls.iter().map(show_call).collect()
}

fn items(list: &Json) -> impl Iterator<Item = &Json> {
    list.as_array().into_iter().flatten()
}

fn index(number: &Json) -> Option<usize> {
    number.as_u64().map(|number| number as usize)
}

fn values(rows: &Json) -> String {
    let cell = |cell: &Json| {
        let value = match cell["userEnteredValue"].as_object().and_then(|value| value.iter().next()) {
            Some((kind, Json::String(text))) if kind == "stringValue" => quote(text),
            Some((_, Json::String(formula))) => formula.clone(),
            Some((_, value)) => value.to_string(),
            None => "_".into(),
        };
        cell["note"].as_str().map_or(value.clone(), |note| format!("{value} # {note}"))
    };
    let row = |row: &Json| format!("[{}]", items(&row["values"]).map(cell).collect::<Vec<_>>().join(", "));
    items(rows).map(row).collect::<Vec<_>>().join(" ")
}

impl Titles {
    fn of(&self, holder: &Json) -> Option<&String> {
        self.0.get(&holder["sheetId"].as_i64()?)
    }

    /// A `GridRange` or a `DimensionRange`.
    fn a1(&self, range: &Json) -> Option<String> {
        let corner = |side: &str| {
            let bound = |axis: &str, dimension: &str| {
                let name = if range["dimension"] == dimension { "" } else { axis };
                index(&range[format!("{side}{name}Index")]).map(|at| at - usize::from(side == "end"))
            };
            let row = bound("Row", "ROWS").map(|row| (row + 1).to_string());
            bound("Column", "COLUMNS").map(column_name).unwrap_or_default() + &row.unwrap_or_default()
        };
        Some(format!("{}!{}:{}", self.of(range)?, corner("start"), corner("end")))
    }

    fn block(&self, start: &Json, rows: &Json) -> Option<String> {
        let (top, left) = (index(&start["rowIndex"])?, index(&start["columnIndex"])?);
        let width = items(rows).map(|row| items(&row["values"]).count()).max()?;
        let (first, last) = (column_name(left), column_name(left + width - 1));
        Some(format!("{}!{first}{}:{last}{}", self.of(start)?, top + 1, top + items(rows).count()))
    }

    /// `None` for bookkeeping: developer metadata, and whatever only changes a hidden tab.
    fn describe(&self, kind: &str, request: &Json) -> Option<String> {
        let fields = request["fields"].as_str().unwrap_or_default();
        Some(match kind {
            _ if kind.ends_with("DeveloperMetadata") => return None,
            "addSheet" => {
                let grid = &request["properties"]["gridProperties"];
                format!("{}, {} x {}", self.of(&request["properties"])?, grid["rowCount"], grid["columnCount"])
            }
            "deleteSheet" => self.of(request)?.clone(),
            "updateCells" => {
                let range = self.a1(&request["range"]).or_else(|| self.block(&request["start"], &request["rows"]))?;
                let fields = if fields == "userEnteredValue" { String::new() } else { format!(" ({fields})") };
                let cells = if request["rows"].is_null() { "clear".into() } else { values(&request["rows"]) };
                format!("{range}{fields} {cells}")
            }
            "appendCells" => format!("{}, {} row(s)", self.of(request)?, items(&request["rows"]).count()),
            "appendDimension" => format!("{} {} {}", self.of(request)?, request["length"], request["dimension"]),
            "insertDimension" | "deleteDimension" => self.a1(&request["range"])?,
            "moveDimension" => format!("{} to index {}", self.a1(&request["source"])?, request["destinationIndex"]),
            "repeatCell" => {
                let format = request["cell"].get("userEnteredFormat").map_or("clear".into(), Json::to_string);
                format!("{} ({fields}) {format}", self.a1(&request["range"])?)
            }
            "copyPaste" => match (self.a1(&request["source"]), self.a1(&request["destination"])) {
                (source, Some(destination)) => format!("{} to {destination}", source.unwrap_or("a stage".into())),
                (source, None) => format!("{} to the precondition", source?),
            },
            "deleteDuplicates" | "findReplace" => self.a1(&request["range"])?,
            "updateSheetProperties" => format!("{} ({fields})", self.of(&request["properties"])?),
            _ => String::new(),
        })
    }
}
