//! Plans that repair the header row.

use compact_str::CompactString;

use super::columns::{sent_fields, wanted_fields};
use super::edits::{Edit, Plan, Purpose, Tab};
use crate::model::batch::Chain;
use crate::model::cell::{Cell, CellKind, EMPTY_ROW, RowCells, Value};
use crate::model::dates;
use crate::model::dialect::OBJECT;
use crate::model::edit::STATUS;
use crate::model::grid::{Column, Insertion, PlannedRow, Row, Span};
use crate::model::redaction::Redactor;
use crate::model::stream::{SourceKind, Stream};
use crate::tab::metadata::ColumnState;
use crate::tab::records::normalize_header;
use crate::tab::rowmap::Header;
use crate::tab::snapshot::Snapshot;

/// Puts back, at the top, a header row that someone deleted.
pub fn restore(stream: &Stream, tab: Tab<'_>) -> Plan {
    let label = |ordinal: usize| Value::text(stream.label(&tab.state.columns[ordinal].0));
    let mut values: Vec<_> =
        tab.snapshot.positions.iter().map(|(&ordinal, &column)| (column, label(ordinal))).collect();
    values.sort_by_key(|(column, _)| *column);
    Plan {
        purpose: Purpose::RestoreHeader,
        inserted: Insertion { before: Row::FIRST, count: 1 },
        edits: vec![Edit { row: PlannedRow::FIRST, values, ..Edit::default() }],
        header: Header::Untagged(Row::FIRST),
        warnings: vec!["the header row was deleted or overwritten, so it is added again".into()],
        ..Plan::new(stream, tab)
    }
}

/// Moves the header back up if someone has sorted it in with the records, as one of `records` above it shows.
pub fn move_above_records(stream: &Stream, tab: Tab<'_>, header: Row, records: &[Row]) -> Option<Plan> {
    let highest = records.iter().copied().min().filter(|&row| row < header)?;
    let top = Span::new(Row::FIRST, highest + 1).iter().rev().take_while(|&row| tab.map.key(row).is_some()).last()?;
    Some(Plan { purpose: Purpose::MoveHeader(top), ..Plan::new(stream, tab) })
}

pub struct Adoption {
    pub header: Row,
    pub columns: Vec<(ColumnState, Column)>,
    /// The other headers, if neither a schema nor a record has told the fields yet.
    pub unmatched: Vec<String>,
}

/// Finds the first row of `top` that has the key's headers or, with no key, that of some field.
pub fn adopt(stream: &Stream, chains: &[Chain], top: &Snapshot) -> Option<Adoption> {
    let mut names: Vec<_> = wanted_fields(stream, chains).into_iter().map(|(name, _)| name).collect();
    let fields_are_known =
        names.len() > stream.key.len() + stream.editable_fields().len() + usize::from(names.contains(&STATUS));
    names.extend(stream.version_field().filter(|field| !names.contains(field)));
    let sensitive = sensitive_headers(stream, chains, top);
    names.extend(sensitive.iter().map(CompactString::as_str).filter(|name| !names.contains(name)).collect::<Vec<_>>());
    top.rows.keys().find_map(|&header| {
        let found = match_headers(stream, &names, top, header);
        let fits = found[..stream.key.len()].iter().all(Option::is_some) && found.iter().any(Option::is_some);
        let columns: Vec<_> = found.into_iter().flatten().collect();
        let is_open = |(column, cell): &(Column, &Cell)| {
            !fields_are_known && matches!(cell.value, Value::Text(_)) && columns.iter().all(|(_, ours)| ours != column)
        };
        let unmatched = top.rows[&header]
            .cells()
            .filter(is_open)
            .map(|(_, cell)| normalize_header(&cell.value.canonical_text()))
            .collect();
        fits.then_some(Adoption { header, columns, unmatched })
    })
}

/// The headers of a dialect's secrets and private links. No record brings those fields, but their columns must become
/// ours to be cleared.
fn sensitive_headers(stream: &Stream, chains: &[Chain], top: &Snapshot) -> Vec<CompactString> {
    let Some((dialect, redactor)) = stream.dialect.zip(Redactor::of(stream)) else { return Vec::new() };
    let object = sent_fields(chains).find(|field| &*field.name == OBJECT);
    let is_in_dialect = matches!(stream.source, SourceKind::Service(_))
        || object.is_some_and(|object| dialect.recognizes(&object.value.canonical_text(), &|_| false));
    let texts = top.rows.values().flat_map(RowCells::cells).map(|(_, cell)| cell.value.canonical_text());
    texts.filter(|text| is_in_dialect && redactor.drops(text, None)).collect()
}

/// Finds, for each name, a column that is not ours yet and has it as its header: exactly, or else once normalized.
pub fn match_headers(
    stream: &Stream,
    names: &[&str],
    snapshot: &Snapshot,
    header: Row,
) -> Vec<Option<(ColumnState, Column)>> {
    let mut labels: Vec<_> = snapshot.peoples_labels(snapshot.rows.get(&header).unwrap_or(&EMPTY_ROW)).collect();
    let mut found = vec![None; names.len()];
    for spell in [str::to_owned, normalize_header] {
        for (name, found) in names.iter().zip(&mut found).filter(|(_, found)| found.is_none()) {
            let Some(index) = labels
                .iter()
                .position(|(_, label)| spell(label) == spell(stream.label(name)) || spell(label) == spell(name))
            else {
                continue;
            };
            let position = labels.remove(index).0;
            let kind = kind_held(snapshot.below(header).map(|(_, cells)| cells.cell(position)));
            *found = Some((ColumnState((*name).into(), kind), position));
        }
    }
    found
}

/// Tells a column's kind from its first value. Returns `None` where a number could as well be a date that lost its format.
fn kind_held<'a>(mut cells: impl Iterator<Item = &'a Cell>) -> Option<CellKind> {
    let cell = cells.find(|cell| !cell.value.is_blank())?;
    let number_format = cell.style().format.as_ref().map(|format| &format["numberFormat"]);
    let format = number_format.and_then(|format| format["type"].as_str());
    match (&cell.value, format) {
        (Value::Number(_), Some("DATE_TIME")) => Some(CellKind::Time),
        (Value::Number(_), _)
            if number_format == CellKind::Money.format().as_ref().map(|ours| &ours["numberFormat"]) =>
        {
            Some(CellKind::Money)
        }
        (Value::Number(_), Some("DATE")) => Some(CellKind::Date),
        (Value::Number(number), _) if dates::wall_clock(*number).is_some() => None,
        (value, _) => Some(value.kind()),
    }
}
