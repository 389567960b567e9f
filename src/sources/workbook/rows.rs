//! Gathers a sheet's cells into rows. Each row under a merged cell gets that cell's value.

use std::collections::HashMap;
use std::iter::{Peekable, from_fn};

use calamine::Sheets;
use compact_str::CompactString;

use super::cell::{self, NumberFormat};
use super::layout::Layout;
use super::{Place, Workbook, damaged, other_kinds};
use crate::error::Result;
use crate::sources::lines::{MAX_LINE_BYTES, MAX_LINE_MIB};
use crate::sources::table::{Form, Row, RowSource, refusal};

type Content = (CompactString, Form);
pub type Cells<'a> = Box<dyn Iterator<Item = Result<(Place, Content)>> + 'a>;

pub struct Worksheet<'a> {
    pub workbook: &'a mut Workbook,
    pub name: &'a str,
    pub layout: Layout,
}

impl RowSource for Worksheet<'_> {
    fn rows_from(&mut self, line: u64) -> Result<Box<dyn Iterator<Item = Result<Row>> + '_>> {
        let cells = cells(self.workbook, self.name)?.peekable();
        let merges = self.layout.merges.iter().map(|merge| (merge.start, merge.end.0)).collect();
        let mut rows = Rows { cells, merges, merged: Vec::new(), layout: &self.layout, last_line: 0 };
        let rows = from_fn(move || rows.next_row().transpose());
        Ok(Box::new(rows.skip_while(move |row| row.as_ref().is_ok_and(|row| row.line < line))))
    }

    fn is_hidden(&self, column: usize) -> bool {
        self.layout.hidden.iter().any(|columns| columns.contains(&(column as u32)))
    }
}

fn cells<'a>(workbook: &'a mut Workbook, name: &str) -> Result<Cells<'a>> {
    let Sheets::Xlsx(xlsx) = workbook else { return other_kinds::cells(workbook, name) };
    let mut reader = xlsx.worksheet_cells_reader(name).map_err(damaged)?;
    let formats: Vec<_> = reader.styles().iter().map(NumberFormat::of).collect();
    Ok(Box::new(from_fn(move || reader.next_cell_with_style_id().transpose()).fuse().map(move |found| {
        let (cell, style) = found.map_err(damaged)?;
        let format = formats.get(style).unwrap_or(&NumberFormat::Plain);
        Ok((cell.get_position(), cell::read(&cell.get_value().clone().into(), format)))
    })))
}

struct Rows<'a> {
    cells: Peekable<Cells<'a>>,
    /// The first cell of each merge has the merge's last row.
    merges: HashMap<Place, u32>,
    /// The merges that have begun, each with its last row and its column.
    merged: Vec<(Place, Content)>,
    layout: &'a Layout,
    last_line: u64,
}

impl Rows<'_> {
    fn next_row(&mut self) -> Result<Option<Row>> {
        let (mut row, mut bytes, mut index) = (Row { has_ending: true, ..Row::default() }, 0, None);
        while let Some(cell) =
            self.cells.next_if(|next| !matches!((next, index), (Ok((at, _)), Some(row)) if at.0 != row))
        {
            let (place, content) = cell?;
            if content.0.is_empty() {
                continue;
            }
            (row.line, index, bytes) = (u64::from(place.0) + 1, Some(place.0), bytes + content.0.len());
            if bytes > MAX_LINE_BYTES {
                let problem = format!("the row is longer than {MAX_LINE_MIB} MiB");
                return Err(refusal(row.line, problem, "Drop very large cells."));
            }
            self.merged.extend(self.merges.get(&place).map(|last| ((*last, place.1), content.clone())));
            self.put(&mut row, place.1, content);
        }
        let Some(index) = index else { return Ok(None) };
        self.merged.retain(|((last, _), _)| *last >= index);
        self.merged.iter().for_each(|((_, column), content)| self.put(&mut row, *column, content.clone()));
        row.after_gap = row.line > std::mem::replace(&mut self.last_line, row.line) + 1;
        row.has_total_formula = self.layout.totals.binary_search(&index).is_ok();
        row.raw = row.cells.join(",");
        Ok(Some(row))
    }

    fn put(&self, row: &mut Row, column: u32, content: Content) {
        let column = column as usize;
        let width = row.cells.len().max(self.layout.width).max(column + 1);
        row.cells.resize(width, "".into());
        row.forms.resize(width, Form::Untyped);
        (row.cells[column], row.forms[column]) = content;
    }
}
