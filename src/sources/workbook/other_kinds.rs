//! Opens `.xls`, `.xlsb` and `.ods` workbooks. calamine gives their sheets whole, and without number formats.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Seek};

use calamine::{Data, Dimensions, Ods, Range, Reader, Sheets, Xls, Xlsb};

use super::cell::{self, NumberFormat};
use super::layout::{Layout, attribute, count, walk};
use super::rows::Cells;
use super::{Place, Results, Workbook, binary, damaged, too_large};
use crate::error::Result;
use crate::sources::archive::Archive;
use crate::text::grouped;

/// A few bytes can repeat a cell a million times, and calamine holds each. No spreadsheet of Google's has more than this.
const MAX_CELLS: u64 = 10_000_000;

type Opened = (Workbook, BTreeMap<String, Layout>);

pub fn open_xls(mut file: BufReader<File>) -> Result<Opened> {
    let layouts = binary::xls_layouts(&mut file).map_err(damaged)?;
    file.rewind().map_err(damaged)?;
    let xls = Xls::new(file).map_err(damaged)?;
    let layouts = xls.sheet_names().into_iter().zip(layouts).collect();
    Ok((Sheets::Xls(xls), layouts))
}

pub fn open_zipped(mut parts: Archive) -> Result<Opened> {
    if parts.index_for_name("content.xml").is_none() {
        let layouts = binary::xlsb_layouts(&mut parts)?;
        return Ok((Sheets::Xlsb(Xlsb::new(parts.into_inner()).map_err(damaged)?), layouts));
    }
    let layouts = ods_layouts(&mut parts)?;
    Ok((Sheets::Ods(Ods::new(parts.into_inner()).map_err(damaged)?), layouts))
}

/// How far the XML of one `.ods` sheet has been read.
#[derive(Default)]
struct OdsSheet {
    name: String,
    layout: Layout,
    declared_columns: u32,
    /// The rows that the current row's tag stands for.
    rows: std::ops::Range<u32>,
    column: u32,
    /// The values lie within this many rows and columns.
    extent: Place,
}

fn ods_layouts(parts: &mut Archive) -> Result<BTreeMap<String, Layout>> {
    let mut sheets = Vec::<OdsSheet>::new();
    walk(parts, "content.xml", |name, tag| {
        let after = |start: u32, counter| start.saturating_add(count(tag, counter));
        match (name, sheets.last_mut()) {
            ("table", _) => sheets.extend(attribute(tag, "name").map(|name| OdsSheet { name, ..OdsSheet::default() })),
            ("table-column", Some(sheet)) => {
                let columns = sheet.declared_columns..after(sheet.declared_columns, "number-columns-repeated");
                sheet.declared_columns = columns.end;
                sheet.layout.hidden.extend(attribute(tag, "visibility").filter(|it| it != "visible").map(|_| columns));
            }
            ("table-row", Some(sheet)) => {
                (sheet.rows, sheet.column) = (sheet.rows.end..after(sheet.rows.end, "number-rows-repeated"), 0);
            }
            ("table-cell" | "covered-table-cell", Some(sheet)) => {
                let start = (sheet.rows.start, sheet.column);
                let end = (after(start.0, "number-rows-spanned") - 1, start.1);
                sheet.layout.merges.extend((end != start).then_some(Dimensions { start, end }));
                sheet.column = after(sheet.column, "number-columns-repeated");
                if attribute(tag, "value-type").or_else(|| attribute(tag, "formula")).is_some() {
                    sheet.extent = (sheet.rows.end, sheet.extent.1.max(sheet.column));
                }
            }
            _ => {}
        }
    })?;
    check_size(sheets.iter().map(|sheet| sheet.extent))?;
    Ok(sheets.into_iter().map(|sheet| (sheet.name, sheet.layout)).collect())
}

fn check_size(extents: impl Iterator<Item = Place>) -> Result<()> {
    let cells = extents.map(|(rows, columns)| u64::from(rows) * u64::from(columns)).fold(0, u64::saturating_add);
    if cells > MAX_CELLS { Err(too_large(format_args!("{} cells", grouped(MAX_CELLS)))) } else { Ok(()) }
}

fn values(workbook: &mut Workbook, name: &str) -> Result<Range<Data>> {
    if let Sheets::Xlsb(xlsb) = workbook {
        let end = xlsb.worksheet_cells_reader(name).map_err(damaged)?.dimensions().end;
        check_size([end].into_iter())?;
    }
    workbook.worksheet_range(name).map_err(damaged)
}

fn place<T: calamine::CellType>(range: &Range<T>, row: usize, column: usize) -> Place {
    let (top, left) = range.start().unwrap_or_default();
    (top + row as u32, left + column as u32)
}

/// Completes the layout, and gathers the results of the sheet's formulas.
pub fn survey(workbook: &mut Workbook, name: &str, layout: &mut Layout) -> Result<Results> {
    match workbook {
        Sheets::Xls(xls) => layout.merges = xls.merge_cells_by_sheet_name(name).map_err(damaged)?,
        Sheets::Xlsb(xlsb) => layout.merges = xlsb.merge_cells_by_sheet_name(name).map_err(damaged)?,
        Sheets::Ods(_) | Sheets::Xlsx(_) => {}
    }
    let (values, formulas) = (values(workbook, name)?, workbook.worksheet_formula(name).map_err(damaged)?);
    layout.width = values.end().map_or(0, |(_, right)| right as usize + 1);
    let mut results = Results::default();
    for place in formulas.used_cells().map(|(row, column, _)| place(&formulas, row, column)) {
        // An empty text is saved as no value here, so it counts only as a 0 does.
        let is_blank = |value: &&Data| **value == Data::Empty || **value == Data::String(String::new());
        results.add(place, values.get_value(place).filter(|value| !is_blank(value)).unwrap_or(&Data::Float(0.0)));
    }
    Ok(results)
}

pub fn cells(workbook: &mut Workbook, name: &str) -> Result<Cells<'static>> {
    let values = values(workbook, name)?;
    let width = values.width();
    Ok(Box::new((0..values.height() * width).map(move |at| {
        let (row, column) = (at / width, at % width);
        Ok((place(&values, row, column), cell::read(&values[(row, column)], &NumberFormat::Plain)))
    })))
}
