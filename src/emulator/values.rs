//! The `values` collection: reads are trimmed, and in a write `null` skips a cell and `""` clears it.

use std::collections::HashSet;

use serde_json::{Value as Json, json};

use super::a1;
use super::area::{Area, Axis};
use super::book::Book;
use super::cell::{ERRORS, Entered};
use super::mask::{self, Object};
use super::refusal::{Step, require};
use super::sheet::{SPILLED, trimmed};
use super::wire::{DateRender, Input, Render, ValueRange, ValuesBatch, ValuesByFilter};

/// The tab, row and column of each cell written.
type Written = Vec<(i32, usize, usize)>;

fn distinct<T: Eq + std::hash::Hash>(cells: &Written, key: impl Fn(&(i32, usize, usize)) -> T) -> Option<usize> {
    Some(cells.iter().map(key).collect::<HashSet<_>>().len()).filter(|&count| count > 0)
}

impl Book {
    pub fn read_values(&self, out: &mut Object<'_>, area: &Area, how: &ValuesByFilter) {
        let sheet = self.sheet(area.sheet).expect("an area comes from a tab of this book");
        let major = how.major_dimension.unwrap_or(Axis::Rows);
        out.scalar("range", &if area.cell_count() == 0 { "#REF!".into() } else { a1::describe(&sheet.title, area) });
        out.scalar("majorDimension", &major);
        let rows = area.rows.start..area.rows.end.min(sheet.cells.len());
        let (outer, inner) =
            if major == Axis::Rows { (rows, area.columns.clone()) } else { (area.columns.clone(), rows) };
        let find = |line: usize, at: usize| {
            let (row, column) = if major == Axis::Rows { (line, at) } else { (at, line) };
            let cell = sheet.cell(row, column);
            let is_spilled = how.value_render_option != Render::Formula && sheet.is_spilled(row, column);
            (cell, if is_spilled { &SPILLED } else { &cell.value })
        };
        let used = |line| trimmed(inner.clone(), |at| !find(line, at).1.is_blank());
        let lines = trimmed(outer, |line| !used(line).is_empty());
        if lines.is_empty() {
            return;
        }
        let formatted = how.value_render_option == Render::FormattedValue;
        let write_cell = |out: &mut Vec<u8>, line, at| {
            let (cell, value) = find(line, at);
            let is_date = || {
                let kind = cell.extras().format.as_ref().and_then(|format| format["numberFormat"]["type"].as_str());
                matches!(kind, Some("DATE" | "TIME" | "DATE_TIME"))
            };
            match value {
                Entered::Text(text) if cell.extras().chips.is_none() => mask::scalar(out, text),
                Entered::Formula(text) if how.value_render_option == Render::Formula => mask::scalar(out, text),
                Entered::Bool(flag) if !formatted => mask::scalar(out, flag),
                Entered::Number(number)
                    if !(formatted || how.date_time_render_option == DateRender::FormattedString && is_date()) =>
                {
                    mask::number(out, *number)
                }
                _ => mask::scalar(out, &cell.shown()),
            }
        };
        out.field("values", |out, _| {
            mask::array(out, lines, |out, line| mask::array(out, used(line), |out, at| write_cell(out, line, at)))
        });
    }

    pub fn read_values_by_filter(&self, out: &mut Object<'_>, how: &ValuesByFilter) -> Step {
        require(!how.data_filters.is_empty(), || "Must specify at least one dataFilter.".into())?;
        let mut matched: Vec<(Area, Vec<_>)> = Vec::new();
        for filter in &how.data_filters {
            for area in self.select(filter)? {
                match matched.iter_mut().find(|(known, _)| *known == area) {
                    Some((_, filters)) => filters.push(filter),
                    None => matched.push((area, vec![filter])),
                }
            }
        }
        matched.sort_by_key(|(area, _)| (self.position(area.sheet).ok(), area.columns.start, area.rows.start));
        out.scalar("spreadsheetId", &self.id);
        out.objects("valueRanges", matched, |out, (area, filters)| {
            out.field("valueRange", |out, fields| mask::object(out, fields, |out| self.read_values(out, &area, how)));
            out.json("dataFilters", || json!(filters));
        });
        Ok(())
    }

    pub fn clear_values(&mut self, range: &str) -> Step<Json> {
        let area = self.a1_area(range)?;
        let sheet = self.writable(&area)?;
        for row in area.rows.start..area.rows.end.min(sheet.cells.len()) {
            sheet.edit(row, area.columns.clone(), |_, cell| cell.enter(Entered::Blank));
        }
        Ok(json!({"clearedRange": a1::describe(&sheet.title, &area), "spreadsheetId": self.id}))
    }

    pub fn write_value_batch(&mut self, batch: &ValuesBatch) -> Step<Json> {
        let (mut responses, mut cells) = (Vec::new(), Written::new());
        for (at, data) in batch.data.iter().enumerate() {
            let range = data.range.as_deref().unwrap_or_default();
            let (response, written) = self
                .write_values(range, data, batch.value_input_option)
                .map_err(|problem| format!("Invalid data[{at}]: {problem}"))?;
            responses.push(response);
            cells.extend(written);
        }
        Ok(json!({
            "spreadsheetId": self.id,
            "totalUpdatedRows": distinct(&cells, |cell| (cell.0, cell.1)),
            "totalUpdatedColumns": distinct(&cells, |cell| (cell.0, cell.2)),
            "totalUpdatedCells": distinct(&cells, |cell| *cell),
            "totalUpdatedSheets": distinct(&cells, |cell| cell.0),
            "responses": responses,
        }))
    }

    pub fn write_values(&mut self, text: &str, data: &ValueRange, input: Option<Input>) -> Step<(Json, Written)> {
        let input = input.ok_or("'valueInputOption' is required but not specified")?;
        let range = self.parse_a1(text)?;
        self.clip(&range)?;
        let asked = range.within(usize::MAX, usize::MAX);
        let is_anchor = asked.rows.len() == 1 && asked.columns.len() == 1;
        let (top, left) = (asked.rows.start, asked.columns.start);
        let mut covered = Area { sheet: asked.sheet, rows: top..top, columns: left..left };
        let mut written = Written::new();
        for (line, values) in data.values.iter().enumerate() {
            for (at, value) in values.iter().enumerate() {
                let (row, column) = if data.major_dimension == Some(Axis::Columns) {
                    (top + at, left + line)
                } else {
                    (top + line, left + at)
                };
                let outside =
                    |place: String| format!("Requested writing within range [{text}], but tried writing to {place}");
                require(is_anchor || row < asked.rows.end, || outside(format!("row [{}]", row + 1)))?;
                require(is_anchor || column < asked.columns.end, || {
                    outside(format!("column [{}]", a1::letters(column)))
                })?;
                covered.rows.end = covered.rows.end.max(row + 1);
                covered.columns.end = covered.columns.end.max(column + 1);
                if let Some(value) = entered(value, input)? {
                    value.check_length()?;
                    let sheet =
                        self.writable(&Area { sheet: asked.sheet, rows: row..row + 1, columns: column..column + 1 })?;
                    sheet.edit(row, column..column + 1, |_, cell| cell.enter(value.clone()));
                    written.push((asked.sheet, row, column));
                }
            }
        }
        let sheet = self.sheet_mut(asked.sheet)?;
        sheet.rows.count = sheet.rows.count.max(covered.rows.end);
        sheet.columns.count = sheet.columns.count.max(covered.columns.end);
        let reply = json!({
            "updatedRange": a1::describe(&sheet.title, &covered),
            "spreadsheetId": self.id,
            "updatedRows": distinct(&written, |cell| cell.1),
            "updatedColumns": distinct(&written, |cell| cell.2),
            "updatedCells": distinct(&written, |cell| *cell),
        });
        self.check_size().map(|()| (reply, written))
    }
}

fn entered(value: &Json, input: Input) -> Step<Option<Entered>> {
    Ok(match value {
        Json::Null => None,
        Json::Bool(flag) => Some(Entered::Bool(*flag)),
        Json::Number(number) => number.as_f64().map(Entered::Number),
        Json::String(text) if text.is_empty() => Some(Entered::Blank),
        Json::String(text) if input == Input::Raw => Some(Entered::Text(text.into())),
        Json::String(text) => Some(typed(text)),
        Json::Array(_) | Json::Object(_) => return Err(format!("Invalid values: {value}")),
    })
}

/// What typing `text` into a cell gives.
pub fn typed(text: &str) -> Entered {
    if text.starts_with('=') {
        Entered::Formula(text.into())
    } else if let Some(number) = text.trim().parse().ok().filter(|number: &f64| number.is_finite()) {
        Entered::Number(number)
    } else if let Ok(flag) = text.to_ascii_lowercase().parse() {
        Entered::Bool(flag)
    } else if let Some(error) = ERRORS.iter().position(|(name, _)| *name == text) {
        Entered::Error(error as u8)
    } else {
        Entered::Text(text.strip_prefix('\'').unwrap_or(text).into())
    }
}
