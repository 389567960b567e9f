//! Gives the rows of one sheet of a workbook, for [`table`] to read. calamine parses the cells.

mod binary;
mod cell;
mod layout;
mod other_kinds;
mod rows;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::sync::LazyLock;

use calamine::XlsxFormulaMetadata::{Normal, Shared};
use calamine::{Data, Reader, SheetType, SheetVisible, Sheets, Xlsx};
use regex_lite::Regex;
use zip::write::{SimpleFileOptions, ZipWriter};

use self::layout::Layout;
use self::rows::Worksheet;
use super::archive::{self, Archive};
use super::decode::{self, unspooled};
use super::records::RecordSink;
use super::table::{self, Options, RowSource, excerpt};
use crate::error::{Error, ErrorKind, Result, Warnings};
use crate::model::grid::{Column, Position, Row};
use crate::text::list_truncated;

/// A workbook's texts are held in memory, so this is less than gzip may unpack to.
const MAX_UNPACKED_MIB: u64 = 512;
const RECOMPUTE: &str = "Open the workbook in a spreadsheet program, recalculate it and save it.";

type Workbook = Sheets<BufReader<File>>;
/// A cell's row and column, counted from 0.
type Place = (u32, u32);

pub fn read(input: impl BufRead, options: &Options, records: &mut RecordSink<'_>) -> Result<()> {
    let (mut workbook, mut layouts) = open(input, MAX_UNPACKED_MIB)?;
    let name = choose_sheet(&mut workbook, options.sheet.as_deref(), records.warnings())?;
    let mut layout = layouts.remove(&name).unwrap_or_default();
    let results = match &mut workbook {
        Sheets::Xlsx(xlsx) => survey(xlsx, &name, &mut layout)?,
        other => other_kinds::survey(other, &name, &mut layout)?,
    };
    results.check(layout.is_script_written, records.warnings())?;
    table::read(Worksheet { workbook: &mut workbook, name: &name, layout }, options, records)
}

/// The content tells the kind of workbook. Returns it with the layout of each sheet.
fn open(mut input: impl BufRead, max_mib: u64) -> Result<(Workbook, BTreeMap<String, Layout>)> {
    let is_zip = archive::is_zip(&mut input)?;
    let file = BufReader::new(decode::spool(input, max_mib)?);
    if !is_zip {
        return other_kinds::open_xls(file);
    }
    let mut parts = unpacked(Archive::new(file).map_err(damaged)?, max_mib)?;
    if parts.index_for_name("content.xml").or(parts.index_for_name("xl/workbook.bin")).is_some() {
        return other_kinds::open_zipped(parts);
    }
    let layouts = layout::of_xlsx(&mut parts)?;
    Ok((Sheets::Xlsx(Xlsx::new(parts.into_inner()).map_err(damaged)?), layouts))
}

/// Copies the parts, unpacked, to a new archive. That measures them truly, and gives calamine headers that agree.
fn unpacked(mut packed: Archive, max_mib: u64) -> Result<Archive> {
    let mut copy = ZipWriter::new(tempfile::tempfile().map_err(unspooled)?);
    let stored = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    let mut room = max_mib << 20;
    for (index, name) in archive::names(&packed).map_err(damaged)?.into_iter().enumerate() {
        copy.start_file(name.replace('\\', "/"), stored).map_err(damaged)?;
        let mut part = io::Read::take(archive::entry(&mut packed, index).map_err(damaged)?, room + 1);
        let size = io::copy(&mut part, &mut copy).map_err(damaged)?;
        room = room.checked_sub(size).ok_or_else(|| too_large(format_args!("{max_mib} MiB")))?;
    }
    Archive::new(BufReader::new(copy.finish().map_err(damaged)?)).map_err(damaged)
}

fn too_large(limit: impl Display) -> Error {
    Error::new(ErrorKind::Input, format!("the workbook unpacks to over {limit}")).advise("Save the sheet as CSV.")
}

fn damaged(cause: impl Display) -> Error {
    Error::new(ErrorKind::Input, format!("the input is not a whole workbook: {}", cause.to_string().escape_debug()))
        .advise("Check that the download finished, and has no password. If it is text, pass `--format csv`.")
}

/// Finds the `wanted` sheet, or else the one visible sheet that holds a table. Others may hold notes, in a single column.
fn choose_sheet(workbook: &mut Workbook, wanted: Option<&str>, warnings: &Warnings) -> Result<String> {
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
        let (rows, fault) =
            table::sample(Worksheet { workbook, name: &sheet.name, layout: Layout::default() }.rows_from(1)?);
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

/// Completes the layout, and gathers the results of the sheet's formulas.
fn survey(workbook: &mut Xlsx<BufReader<File>>, name: &str, layout: &mut Layout) -> Result<Results> {
    layout.merges = workbook.merge_cells_by_sheet_name(name).map_err(damaged)?;
    let (mut cells, mut results) = (workbook.worksheet_cells_reader(name).map_err(damaged)?, Results::default());
    while let Some(cell) = cells.next_cell_with_formula_metadata().map_err(damaged)? {
        if cell.value != calamine::DataRef::Empty {
            layout.width = layout.width.max(cell.pos.1 as usize + 1);
        }
        if let Some(Normal { formula } | Shared { formula, .. }) = &cell.formula
            && is_column_total(formula, cell.pos)
        {
            layout.totals.push(cell.pos.0);
        }
        if cell.formula.is_some() {
            results.add(cell.pos, &cell.value.into());
        }
    }
    Ok(results)
}

/// Whether the formula does nothing but aggregate the cells above it, or a Table's column.
fn is_column_total(formula: &str, (row, column): Place) -> bool {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        let range =
            r"(?:SUM|AVERAGE|MEDIAN|MIN|MAX|COUNTA?|SUBTOTAL)\((?:\d+, ?)?\$?([A-Z]+)\$?\d+:\$?([A-Z]+)\$?(\d+)\)";
        Regex::new(&format!(r"(?i)^(?:{range}|SUBTOTAL\(\d+,\w*\[[^#@\]]+\]\))$")).expect("the pattern is valid")
    });
    let Some(parts) = PATTERN.captures(formula) else { return false };
    let Some(last) = parts.get(3) else { return true };
    let own = Column::from_index(column).a1(Row::from_index(row));
    let is_own_column = |letters: &str| own.eq_ignore_ascii_case(&format!("{letters}{}", row + 1));
    is_own_column(&parts[1]) && is_own_column(&parts[2]) && last.as_str().parse().is_ok_and(|last: u32| last <= row)
}

/// What a sheet's formulas have as their saved results. A script cannot compute them, so it writes none, or 0.
#[derive(Default)]
struct Results {
    first_missing: Option<Place>,
    /// Each column with formulas has the place of its first, unless one of them has a result other than 0.
    zeros: BTreeMap<u32, Option<Place>>,
}

impl Results {
    fn add(&mut self, place: Place, result: &Data) {
        let zero = self.zeros.entry(place.1).or_insert(Some(place));
        match result {
            Data::Empty => self.first_missing = self.first_missing.or(Some(place)),
            Data::Float(0.0) => {}
            Data::DateTime(serial) if serial.as_f64() == 0.0 => {}
            _ => *zero = None,
        }
    }

    fn check(&self, is_script_written: bool, warnings: &Warnings) -> Result<()> {
        let a1 = |(row, column): Place| Column::from_index(column).a1(Row::from_index(row));
        let zero = self.zeros.values().find_map(|place| *place);
        if let Some(place) = self.first_missing.or(zero.filter(|_| is_script_written)).map(a1) {
            let problem = format!("cell {place} has a formula that never ran, so the workbook lacks its result");
            return Err(Error::new(ErrorKind::Input, problem).advise(RECOMPUTE));
        }
        if let Some(place) = zero.filter(|_| self.zeros.values().all(Option::is_some)).map(a1) {
            warnings
                .warn(format!("every formula, as in {place}, has the result 0, and may never have run. {RECOMPUTE}"));
        }
        Ok(())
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
