//! Where a tab's header and our columns are, by their tags.

use std::collections::BTreeSet;

use crate::error::{Error, ErrorKind};
use crate::load::generation;
use crate::model::cell::{CellKind, RowCells, Value};
use crate::model::grid::{Column, Row, Span};
use crate::plan::normalize_header;
use crate::store::fields;
use crate::store::retry::Step;
use crate::store::session::{ReadRequest, Session};
use crate::tab::metadata::{ColumnState, TabState};

/// How far down a header is looked for by its labels.
const HEADER_DEPTH: u32 = 30;

/// One of our columns.
#[derive(Clone)]
pub struct Field {
    pub name: String,
    pub kind: Option<CellKind>,
    pub(super) position: Column,
}

pub struct Layout {
    pub state: TabState,
    pub title: String,
    pub height: u32,
    pub width: u32,
    pub header: Row,
    /// The header as it was entered.
    pub labels: RowCells,
    /// They are in the order of the tab.
    pub fields: Vec<Field>,
    /// The columns that identify a row: the key's, or all of ours in a tab without a key.
    pub identifying: Vec<Column>,
    /// Our columns, and the links that we add beside Stripe's objects.
    pub not_peoples: BTreeSet<Column>,
}

/// The column of links has no tag, since people may change or delete it.
fn is_links(formula: &str) -> bool {
    formula.starts_with("=ARRAYFORMULA") && formula.contains("https://dashboard.stripe.com/")
}

impl Layout {
    pub async fn read(session: &mut Session, sheet: i32) -> Step<Self> {
        let problem = |problem: &str, advice: &str| Error::new(ErrorKind::Sheet, problem).advise(advice);
        let gone = || problem("the tab was deleted during the export", "Discard its output.");
        let height = session.spreadsheet.sheet(sheet).ok_or_else(gone)?.height;
        let top = ReadRequest::for_first_rows(HEADER_DEPTH.min(height));
        let snapshot =
            session.read_tab(sheet, ReadRequest { key_columns: vec![fields::header_filter(sheet)], ..top }).await?;
        let state = session.spreadsheet.sheet(sheet).and_then(|sheet| sheet.state.clone()).ok_or_else(gone)?;
        let in_tab = |error: Error| error.at(format_args!("tab {:?}", snapshot.title));
        let keys = snapshot.first_columns(state.key.len()).ok_or_else(|| {
            in_tab(problem("a column of its key has been deleted", "Restore it from the version history."))
        })?;

        // Tags do not follow cells that are cut and pasted, so the key's labels count for more than the tag.
        let has_key_labels = |row: &Row| {
            let label = |column| normalize_header(&snapshot.row_or_keys(*row).value(column).canonical_text());
            !keys.is_empty() && keys.iter().zip(&state.key).all(|(&column, key)| label(column) == normalize_header(key))
        };
        let by_labels = snapshot.tagged_header.into_iter().chain(snapshot.rows.keys().copied()).find(has_key_labels);
        let header = by_labels.or(snapshot.tagged_header).ok_or_else(|| {
            in_tab(problem("its header has been deleted", "Restore it, or sync the stream, which adds it again."))
        })?;

        let field = |(&ordinal, &position): (&usize, &Column)| {
            let ColumnState(name, kind) = state.columns.get(ordinal)?;
            Some(Field { name: name.clone(), kind: *kind, position })
        };
        let mut fields: Vec<_> = snapshot.positions.iter().filter_map(field).collect();
        // A row without a key stays the same row when a new load only renews its generation.
        let values =
            fields.iter().filter(|field| field.name != generation::COLUMN).map(|field| field.position).collect();
        fields.sort_by_key(|field| field.position);
        let labels = snapshot.row_or_keys(header).clone();
        let links = labels.cells().filter(|(_, cell)| cell.value.formula().is_some_and(is_links));
        Ok(Self {
            not_peoples: links.map(|(column, _)| column).chain(fields.iter().map(|field| field.position)).collect(),
            identifying: if keys.is_empty() { values } else { keys },
            title: snapshot.title.clone(),
            height: snapshot.height,
            width: snapshot.width.max(1),
            state,
            header,
            labels,
            fields,
        })
    }

    /// Whether the header still reads as it did, so that no column has moved. A formula's result is not compared.
    pub fn has_labels<'a>(&self, shown: impl Fn(Column) -> &'a Value) -> bool {
        Span::first(self.width).iter().all(|column| match self.labels.cell(column) {
            cell if cell.spilled => true,
            cell if matches!(cell.value, Value::Blank | Value::Text(_) | Value::Number(_) | Value::Bool(_)) => {
                cell.value == *shown(column)
            }
            _ => true,
        })
    }
}
