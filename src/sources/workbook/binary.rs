//! Finds the hidden columns of `.xls` and `.xlsb` workbooks, of which calamine does not tell. Both are lists of records,
//! each with a type and a length. Microsoft's specifications MS-XLS and MS-XLSB give the numbers.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek};
use std::ops::Range;

use super::damaged;
use super::layout::{self, Layout};
use crate::error::Result;
use crate::sources::archive::Archive;

const XLS_END: u32 = 0x0a;
const XLS_COLUMNS: u32 = 0x7d;
const XLS_SHEET: u32 = 0x85;
const XLSB_COLUMNS: u32 = 60;
const XLSB_CELLS: u32 = 145;
const XLSB_SHEET: u32 = 156;

/// Returns a layout for each sheet, in the workbook's order.
pub fn xls_layouts(file: impl Read + Seek) -> io::Result<Vec<Layout>> {
    let mut container = cfb::CompoundFile::open(file)?;
    let name = if container.exists("Workbook") { "Workbook" } else { "Book" };
    let mut stream = Vec::new();
    container.open_stream(name)?.read_to_end(&mut stream)?;
    let records = |start: u32, wanted: u32| {
        let mut rest = stream.get(start as usize..).unwrap_or_default();
        let all = std::iter::from_fn(move || {
            let (kind, end) = (number(rest, 0..2)?, 4 + number(rest, 2..4)? as usize);
            let body;
            (body, rest) = (rest.get(4..end)?, rest.get(end..)?);
            (kind != XLS_END).then_some((kind, body))
        });
        all.filter(move |(kind, _)| *kind == wanted).map(|(_, body)| body)
    };
    let layout = |sheet| {
        let columns = number(sheet, 0..4).into_iter().flat_map(|start| records(start, XLS_COLUMNS));
        Layout { hidden: columns.filter_map(|body| hidden(body, 2)).collect(), ..Layout::default() }
    };
    Ok(records(0, XLS_SHEET).map(layout).collect())
}

pub fn xlsb_layouts(parts: &mut Archive) -> Result<BTreeMap<String, Layout>> {
    let targets = layout::targets(parts, "workbook.bin.rels")?;
    let mut layouts = BTreeMap::new();
    for sheet in xlsb_records(parts, "workbook.bin", XLSB_SHEET)? {
        let names =
            sheet.get(8..).and_then(wide_text).and_then(|(id, rest)| Some((targets.get(&id)?, wide_text(rest)?.0)));
        let Some((target, name)) = names else { continue };
        let hidden = xlsb_records(parts, target, XLSB_COLUMNS)?.iter().filter_map(|body| hidden(body, 4)).collect();
        layouts.insert(name, Layout { hidden, ..Layout::default() });
    }
    Ok(layouts)
}

/// The records of one type in a part, up to a sheet's cells.
fn xlsb_records(parts: &mut Archive, ending: &str, wanted: u32) -> Result<Vec<Vec<u8>>> {
    let (mut part, mut found) = (layout::part(parts, ending)?, Vec::new());
    while let Some((kind, length)) = varint(&mut part).filter(|&kind| kind != XLSB_CELLS).zip(varint(&mut part)) {
        let mut body = Vec::new();
        part.by_ref().take(length.into()).read_to_end(&mut body).map_err(damaged)?;
        found.extend((kind == wanted).then_some(body));
    }
    Ok(found)
}

/// A record of columns has the first, the last, a width and a style, in `size` bytes each, and then its flags.
fn hidden(body: &[u8], size: usize) -> Option<Range<u32>> {
    (body.get(4 * size)? & 1 == 1).then_some(number(body, 0..size)?..number(body, size..2 * size)?.saturating_add(1))
}

fn number(bytes: &[u8], at: Range<usize>) -> Option<u32> {
    Some(bytes.get(at)?.iter().rev().fold(0, |number, &byte| number << 8 | u32::from(byte)))
}

/// Each byte has seven bits of the number, and its top bit says that another follows.
fn varint(input: &mut impl Read) -> Option<u32> {
    let (mut number, mut byte) = (0, [0]);
    for shift in [0, 7, 14, 21] {
        input.read_exact(&mut byte).ok()?;
        number |= u32::from(byte[0] & 0x7f) << shift;
        if byte[0] < 0x80 {
            break;
        }
    }
    Some(number)
}

/// Returns a counted UTF-16 text, and what follows it.
fn wide_text(bytes: &[u8]) -> Option<(String, &[u8])> {
    let (text, rest) = bytes.get(4..)?.split_at_checked(2 * number(bytes, 0..4)? as usize)?;
    Some((encoding_rs::UTF_16LE.decode_without_bom_handling(text).0.into_owned(), rest))
}
