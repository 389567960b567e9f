//! How a sheet is laid out. calamine does not tell of hidden columns, so the workbook's XML is read for them.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::ops::Range;

use calamine::Dimensions;
use quick_xml::events::{BytesStart, Event};

use super::damaged;
use crate::error::Result;
use crate::sources::archive::{self, Archive};

#[derive(Default)]
pub struct Layout {
    /// Every row has at least this many cells, as it would in a CSV export.
    pub width: usize,
    pub hidden: Vec<Range<u32>>,
    pub merges: Vec<Dimensions>,
    /// The rows that have a total's formula, in order.
    pub totals: Vec<u32>,
    /// No spreadsheet program has saved the workbook, so its formulas have not run.
    pub is_script_written: bool,
}

pub fn of_xlsx(parts: &mut Archive) -> Result<BTreeMap<String, Layout>> {
    let is_on = |tag: &BytesStart<'_>, name| matches!(attribute(tag, name).as_deref(), Some("1" | "true"));
    let (mut sheets, mut is_script_written) = (Vec::new(), true);
    walk(parts, "workbook.xml", |name, tag| match name {
        "sheet" => sheets.extend(attribute(tag, "name").zip(attribute(tag, "id"))),
        "calcPr" => is_script_written = is_on(tag, "fullCalcOnLoad"),
        _ => {}
    })?;
    let targets = targets(parts, "workbook.xml.rels")?;
    let mut layouts = BTreeMap::new();
    for (sheet, target) in sheets.into_iter().filter_map(|(sheet, id)| Some((sheet, targets.get(&id)?))) {
        let mut hidden = Vec::new();
        walk(parts, target, |name, tag| {
            if name == "col" && is_on(tag, "hidden") {
                hidden.push(count(tag, "min") - 1..count(tag, "max"));
            }
        })?;
        layouts.insert(sheet, Layout { hidden, is_script_written, ..Layout::default() });
    }
    Ok(layouts)
}

/// The parts that a list of relationships names, by their ids.
pub fn targets(parts: &mut Archive, list: &str) -> Result<BTreeMap<String, String>> {
    let mut targets = BTreeMap::new();
    walk(parts, list, |_, tag| targets.extend(attribute(tag, "Id").zip(attribute(tag, "Target"))))?;
    Ok(targets)
}

/// Opens the part whose path has this ending.
pub fn part<'a>(parts: &'a mut Archive, ending: &str) -> Result<impl BufRead + use<'a>> {
    let (names, ending) =
        (archive::names(parts).map_err(damaged)?, ending.trim_start_matches(['/', '.']).to_lowercase());
    let found = names.iter().enumerate().filter(|(_, name)| name.to_lowercase().ends_with(&ending));
    let (index, _) = found.min_by_key(|(_, name)| name.len()).ok_or_else(|| damaged(format!("it lacks {ending}")))?;
    Ok(BufReader::new(parts.by_index(index).map_err(damaged)?))
}

/// Shows `see` each opening tag of the part whose path has this ending, up to an `.xlsx` sheet's cells.
pub fn walk(parts: &mut Archive, ending: &str, mut see: impl FnMut(&str, &BytesStart<'_>)) -> Result<()> {
    let mut xml = quick_xml::Reader::from_reader(part(parts, ending)?);
    let mut buffer = Vec::new();
    loop {
        match xml.read_event_into(&mut buffer).map_err(damaged)? {
            Event::Start(tag) if tag.local_name().as_ref() == "sheetData" => return Ok(()),
            Event::Start(tag) | Event::Empty(tag) => see(tag.local_name().as_ref(), &tag),
            Event::Eof => return Ok(()),
            _ => {}
        }
        buffer.clear();
    }
}

pub fn attribute(tag: &BytesStart<'_>, name: &str) -> Option<String> {
    let found = tag.attributes().flatten().find(|attribute| attribute.key.local_name().as_ref() == name)?;
    Some(quick_xml::escape::unescape(&found.value).ok()?.into())
}

/// Reads an attribute that counts from 1.
pub fn count(tag: &BytesStart<'_>, name: &str) -> u32 {
    attribute(tag, name).and_then(|text| text.parse().ok()).unwrap_or(1).max(1)
}
