//! Gives the rows of one worksheet of an `.xlsx` workbook, for [`table`] to read. calamine parses it.

mod cell;

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};

use calamine::{Cell, DataRef, Reader, SheetType, SheetVisible, Xlsx, XlsxCellReader};

use self::cell::NumberFormat;
use super::lines::{MAX_LINE_BYTES, MAX_LINE_MIB};
use super::records::RecordSink;
use super::table::{self, Form, Options, Row, RowSource, excerpt, refusal};
use crate::error::{Error, ErrorKind, Result, Warnings};
use crate::model::grid::{Column, Position};
use crate::text::list_truncated;

/// A workbook's texts are held in memory, so this is less than gzip may unpack to.
const MAX_UNPACKED_MIB: u64 = 512;
const RECOMPUTE: &str = "Open the workbook in a spreadsheet program and save it, which computes its formulas.";

type XlsxFile = Xlsx<BufReader<File>>;

pub fn read(input: impl Read, options: &Options, records: &mut RecordSink<'_>) -> Result<()> {
    let mut workbook = open(input, MAX_UNPACKED_MIB)?;
    let name = choose_sheet(&mut workbook, options.sheet.as_deref(), records.warnings())?;
    let width = survey(&mut workbook, &name, records.warnings())?;
    table::read(Worksheet { workbook: &mut workbook, name: &name, width }, options, records)
}

fn open(input: impl Read, max_mib: u64) -> Result<XlsxFile> {
    let mut room = max_mib << 20;
    let too_large = || {
        Error::new(ErrorKind::Input, format!("the workbook unpacks to over {max_mib} MiB"))
            .advise("Save the sheet as CSV.")
    };
    let io_failed = |cause| Error::io(ErrorKind::Io, "cannot read the input or keep a temporary copy of it", cause);
    let mut file = tempfile::tempfile().map_err(io_failed)?;
    if io::copy(&mut input.take(room + 1), &mut file).map_err(io_failed)? > room {
        return Err(too_large());
    }
    // The parts are unpacked to be measured, since the sizes that an archive states may be false.
    let mut archive = zip::ZipArchive::new(BufReader::new(&file)).map_err(damaged)?;
    for index in 0..archive.len() {
        let size = io::copy(&mut archive.by_index(index).map_err(damaged)?.take(room + 1), &mut io::sink());
        room = room.checked_sub(size.map_err(damaged)?).ok_or_else(too_large)?;
    }
    file.rewind().map_err(io_failed)?;
    Xlsx::new(BufReader::new(file)).map_err(damaged)
}

fn damaged(cause: impl Display) -> Error {
    Error::new(
        ErrorKind::Input,
        format!("the input is not a whole .xlsx workbook: {}", cause.to_string().escape_debug()),
    )
    .advise("Check that the download finished. Save an .xls, .ods or password-protected file as plain .xlsx.")
}

/// Finds the `wanted` sheet, or else the one visible sheet that holds a table. Others may hold notes, in a single column.
fn choose_sheet(workbook: &mut XlsxFile, wanted: Option<&str>, warnings: &Warnings) -> Result<String> {
    let mut sheets = workbook.sheets_metadata().to_vec();
    sheets.retain(|sheet| sheet.typ == SheetType::WorkSheet);
    let all = list_truncated(sheets.iter().map(|sheet| excerpt(&sheet.name)));
    if let Some(wanted) = wanted {
        let found = sheets.into_iter().find(|sheet| sheet.name.trim().to_lowercase() == wanted.trim().to_lowercase());
        let unknown = || Error::new(ErrorKind::Input, format!("the workbook has no sheet {wanted:?}, only {all}"));
        return found.map(|sheet| sheet.name).ok_or_else(|| unknown().advise("Check `--sheet`."));
    }
    let mut shapes = Vec::new();
    for sheet in sheets.into_iter().filter(|sheet| sheet.visible == SheetVisible::Visible) {
        let (rows, fault) = table::sample(Worksheet { workbook, name: &sheet.name, width: 0 }.rows_from(1)?);
        fault.map_or(Ok(()), Err)?;
        let widest = rows.iter().map(|row| row.filled().count()).max().unwrap_or(0);
        shapes.push((widest.min(2), sheet.name));
    }
    let best = shapes.iter().map(|(width, _)| *width).max().unwrap_or(0);
    let is_first = shapes.iter().find(|(width, _)| *width > 0).is_none_or(|(width, _)| *width == best);
    shapes.retain(|(width, _)| *width == best);
    let [(_, name)] = &shapes[..] else {
        return Err(Error::new(
            ErrorKind::Input,
            format!("the workbook has no single visible sheet with a table: it has {all}"),
        )
        .advise("Say which to read with `--sheet`."));
    };
    if !is_first {
        warnings.warn(format!(
            "the sheet {} is read, since it alone has several columns; `--sheet` picks another",
            excerpt(name)
        ));
    }
    Ok(name.clone())
}

/// Returns how many columns have values, and warns of cells that are blank in the file but not on the screen.
fn survey(workbook: &mut XlsxFile, name: &str, warnings: &Warnings) -> Result<usize> {
    let (mut width, mut uncomputed, mut first_zero, mut has_results) = (0, None, None, false);
    let mut cells = workbook.worksheet_cells_reader(name).map_err(damaged)?;
    while let Some(cell) = cells.next_cell_with_formula_metadata().map_err(damaged)? {
        if cell.value != DataRef::Empty {
            width = width.max(cell.pos.1 as usize + 1);
        } else if cell.formula.is_some() {
            uncomputed = uncomputed.or(Some(cell.pos));
        }
        match (&cell.formula, cell.value) {
            (None, _) => {}
            (Some(_), DataRef::Float(0.0)) => first_zero = first_zero.or(Some(cell.pos)),
            (Some(_), DataRef::DateTime(serial)) if serial.as_f64() == 0.0 => {
                first_zero = first_zero.or(Some(cell.pos))
            }
            (Some(_), _) => has_results = true,
        }
    }
    drop(cells);
    if let Some(place) = uncomputed.map(a1) {
        return Err(Error::new(
            ErrorKind::Input,
            format!("cell {place} has a formula whose result the workbook does not hold"),
        )
        .advise(RECOMPUTE));
    }
    // Some libraries write zero where others write no result.
    if let Some(place) = first_zero.filter(|_| !has_results).map(a1) {
        warnings.warn(format!(
            "every formula, such as that in {place}, has the result 0, so they may never have run. {RECOMPUTE}"
        ));
    }
    let merges = workbook.merge_cells_by_sheet_name(name).map_err(damaged)?;
    if let Some(merge) = merges.iter().find(|merge| merge.end.0 > merge.start.0) {
        let (start, end) = (a1(merge.start), a1(merge.end));
        warnings.warn(format!("cells {start}:{end} are merged; only the first row of merged cells has their value"));
    }
    Ok(width)
}

fn a1((row, column): (u32, u32)) -> String {
    Column::from_index(column).a1(crate::model::grid::Row::from_index(row))
}

struct Worksheet<'a> {
    workbook: &'a mut XlsxFile,
    name: &'a str,
    /// Every row has at least this many cells, as it would in a CSV export.
    width: usize,
}

impl RowSource for Worksheet<'_> {
    fn rows_from(&mut self, line: u64) -> Result<Box<dyn Iterator<Item = Result<Row>> + '_>> {
        let cells = self.workbook.worksheet_cells_reader(self.name).map_err(damaged)?;
        let formats = cells.styles().iter().map(NumberFormat::of).collect();
        let mut rows = Rows { cells, formats, width: self.width, ahead: None, last_line: 0, has_ended: false };
        let rows = std::iter::from_fn(move || rows.next_row().transpose());
        Ok(Box::new(rows.skip_while(move |row| row.as_ref().is_ok_and(|row| row.line < line))))
    }
}

struct Rows<'a> {
    cells: XlsxCellReader<'a, BufReader<File>>,
    /// The number formats, indexed by a cell's style.
    formats: Vec<NumberFormat>,
    width: usize,
    /// The first cell of the next row has been read already.
    ahead: Option<(Cell<DataRef<'a>>, usize)>,
    last_line: u64,
    has_ended: bool,
}

impl<'a> Rows<'a> {
    fn next_cell(&mut self) -> Result<Option<(Cell<DataRef<'a>>, usize)>> {
        if self.ahead.is_none() && !self.has_ended {
            self.ahead = self.cells.next_cell_with_style_id().map_err(damaged)?;
            self.has_ended = self.ahead.is_none();
        }
        Ok(self.ahead.take())
    }

    fn next_row(&mut self) -> Result<Option<Row>> {
        let (mut row, mut bytes) = (Row { has_ending: true, ..Row::default() }, 0);
        while let Some((cell, style)) = self.next_cell()? {
            let (line, column) = (u64::from(cell.get_position().0) + 1, cell.get_position().1 as usize);
            if !row.cells.is_empty() && line != row.line {
                self.ahead = Some((cell, style));
                break;
            }
            let (text, form) = cell::read(cell.get_value(), self.formats.get(style).unwrap_or(&NumberFormat::Plain));
            if text.trim().is_empty() {
                continue;
            }
            bytes += text.len();
            if bytes > MAX_LINE_BYTES {
                return Err(refusal(
                    line,
                    format!("the row is longer than {MAX_LINE_MIB} MiB"),
                    "Drop very large cells.",
                ));
            }
            let width = row.cells.len().max(self.width).max(column + 1);
            row.cells.resize(width, "".into());
            row.forms.resize(width, Form::Untyped);
            (row.line, row.cells[column], row.forms[column]) = (line, text, form);
        }
        row.after_gap = row.line > std::mem::replace(&mut self.last_line, row.line) + 1;
        row.raw = row.cells.join(",");
        Ok((!row.cells.is_empty()).then_some(row))
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Cursor, Write};

    #[test]
    fn the_limit_counts_what_the_parts_unpack_to() {
        let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
        for name in ["a", "b"] {
            archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
            archive.write_all(&vec![0; 600_000]).unwrap();
        }
        let packed = archive.finish().unwrap().into_inner();
        assert!(packed.len() < 10_000);
        assert_eq!(super::open(&packed[..], 1).err().unwrap().message, "the workbook unpacks to over 1 MiB");
    }
}
