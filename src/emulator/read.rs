//! The `Spreadsheet` resource, written straight to JSON with trailing empties and zeros left out.

use std::ops::Range;

use serde_json::{Value as Json, json};

use super::area::{Area, Axis, GridRange};
use super::book::Book;
use super::cell::{ERRORS, Entered, Stored};
use super::chips;
use super::comments::Thread;
use super::mask::{self, Object};
use super::metadata::Place;
use super::ranges::rule_json;
use super::sheet::{SPILLED, Sheet, trimmed};

pub struct Selection<'a> {
    /// `None` is every tab in full.
    pub areas: Option<Vec<Area>>,
    pub grid_data: bool,
    pub comments: bool,
    pub caller: &'a str,
}

impl Book {
    pub fn describe(&self, out: &mut Object<'_>, selection: &Selection<'_>) {
        out.scalar("spreadsheetId", &self.id);
        out.json("properties", || &*self.properties);
        let threads = if selection.comments { &self.threads[..] } else { &[] };
        let chosen = self.sheets.iter().enumerate().filter_map(|(index, sheet)| {
            let areas: Vec<_> = match &selection.areas {
                Some(areas) => areas.iter().filter(|area| area.sheet == sheet.id).cloned().collect(),
                None => vec![sheet.span(&GridRange::whole(sheet.id))],
            };
            (!areas.is_empty()).then_some((index, sheet, areas))
        });
        out.objects("sheets", chosen, |out, (index, sheet, areas)| {
            out.json("properties", || sheet.properties(index));
            if selection.grid_data {
                out.objects("data", &areas, |out, area| self.grid_data(out, sheet, area.clone()));
            }
            let is_selected = |other: &Area| areas.iter().any(|area| area.overlaps(other));
            out.json("merges", || {
                let merges = sheet.merges.iter().filter(|merge| is_selected(merge));
                merges.map(|merge| json!(merge.grid_range())).collect::<Json>()
            });
            out.json("tables", || {
                let tables = sheet.tables.iter().filter(|table| is_selected(&table.area));
                tables.map(|table| table.json(sheet)).collect::<Json>()
            });
            out.json("commentAnchors", || {
                let is_listed = |area: Area| area.sheet == sheet.id && (area.cell_count() == 0 || is_selected(&area));
                let listed = threads.iter().filter(|thread| is_listed(sheet.span(&thread.range)));
                listed.map(Thread::anchor_json).collect::<Json>()
            });
            out.json("conditionalFormats", || json!(sheet.rules.iter().map(rule_json).collect::<Vec<_>>()));
            out.json("protectedRanges", || {
                json!(
                    sheet.protected.iter().map(|protected| protected.json(Some(selection.caller))).collect::<Vec<_>>()
                )
            });
            out.json("charts", || self.charts_on(sheet.id).map(|chart| chart.json()).collect::<Json>());
            out.json("basicFilter", || json!(sheet.filter.as_ref().map(|filter| filter.json())));
            out.json("developerMetadata", || self.metadata_at(Place::Sheet(sheet.id)));
        });
        out.json("comments", || threads.iter().map(Thread::json).collect::<Json>());
        out.json("namedRanges", || json!(self.named));
        out.json("spreadsheetUrl", || json!(format!("https://docs.google.com/spreadsheets/d/{}/edit", self.id)));
        out.json("developerMetadata", || self.metadata_at(Place::Spreadsheet));
    }

    fn grid_data(&self, out: &mut Object<'_>, sheet: &Sheet, Area { rows, columns, .. }: Area) {
        for (name, start) in [("startRow", rows.start), ("startColumn", columns.start)] {
            if start > 0 {
                out.scalar(name, &start);
            }
        }
        if out.mask.has("rowData") {
            // A cell that has only a format still counts, even if the mask leaves it as `{}`.
            let used = |row| {
                trimmed(columns.clone(), |column| !sheet.cell(row, column).is_empty() || sheet.is_spilled(row, column))
            };
            let used_rows = trimmed(rows.start..rows.end.min(sheet.cells.len()), |row| !used(row).is_empty());
            out.objects("rowData", used_rows, |out, row| {
                out.objects("values", used(row), |out, column| {
                    cell_data(out, sheet.cell(row, column), sheet.is_spilled(row, column))
                });
            });
        }
        self.line_data(out, sheet, Axis::Rows, rows);
        self.line_data(out, sheet, Axis::Columns, columns);
    }

    fn line_data(&self, out: &mut Object<'_>, sheet: &Sheet, axis: Axis, span: Range<usize>) {
        let (name, usual_pixels) = if axis == Axis::Rows { ("rowMetadata", 21) } else { ("columnMetadata", 100) };
        out.objects(name, span, |out, at| {
            let line = sheet.extent(axis).line(at);
            if axis == Axis::Rows && sheet.is_filtered_out(at) {
                out.scalar("hiddenByFilter", &true);
            }
            if line.hidden {
                out.scalar("hiddenByUser", &true);
            }
            out.scalar("pixelSize", &line.pixels.unwrap_or(usual_pixels));
            out.json("developerMetadata", || self.metadata_at(Place::Line(sheet.id, axis, at)));
        });
    }
}

fn cell_data(out: &mut Object<'_>, cell: &Stored, is_spilled: bool) {
    extended_value(out, "userEnteredValue", &cell.value);
    let result = if is_spilled { &SPILLED } else { &*cell.result() };
    extended_value(out, "effectiveValue", result);
    match result {
        Entered::Blank => {}
        Entered::Text(text) if text.is_empty() => {}
        Entered::Text(text) => out.scalar("formattedValue", text),
        _ => out.field("formattedValue", |out, _| mask::scalar(out, &cell.shown())),
    }
    let extras = cell.extras();
    if let Some(note) = &extras.note {
        out.scalar("note", note);
    }
    if let (Some(runs), Entered::Text(text)) = (&extras.chips, &cell.value) {
        out.json("chipRuns", || chips::as_read(text, runs));
    }
    for (name, value) in [
        ("userEnteredFormat", &extras.format),
        ("effectiveFormat", &extras.format),
        ("textFormatRuns", &extras.runs),
        ("dataValidation", &extras.validation),
    ] {
        if let Some(value) = value.as_deref() {
            out.json(name, || value);
        }
    }
}

fn extended_value(out: &mut Object<'_>, name: &str, value: &Entered) {
    if value.is_blank() {
        return;
    }
    out.field(name, |out, fields| {
        mask::object(out, fields, |out| match value {
            Entered::Blank => {}
            Entered::Text(text) => out.scalar("stringValue", text),
            Entered::Number(number) => out.field("numberValue", |out, _| mask::number(out, *number)),
            Entered::Bool(flag) => out.scalar("boolValue", flag),
            Entered::Formula(text) => out.scalar("formulaValue", text),
            Entered::Error(error) => out.json("errorValue", || json!({"type": ERRORS[usize::from(*error)].1})),
        });
    });
}
