//! Some whole rows of a tab, as the values that they show.

use std::collections::BTreeSet;

use google_sheets4::api::{self, DataFilter};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::layout::{Field, Layout};
use super::ledger::{NO_ID, digest, row_id};
use super::probe::{Doubts, Findings, Temporal};
use crate::commit::Origin;
use crate::flush::bind::Binding;
use crate::google::ranges::{self, Dimension};
use crate::google::reply::{self, Plain};
use crate::model::cell::Value;
use crate::model::grid::{Column, Position, Row, Span};
use crate::plan::is_totals_label;
use crate::store::retry::{Reason, Step};
use crate::store::scan;
use crate::store::session::Session;
use crate::tab::metadata;

/// The formulas of this many rows at the end of the data, and of this many others in a page, are looked at for totals.
const LAST_ROWS_PROBED: usize = 5;
const MAX_ROWS_PROBED: usize = 100;

pub struct Record<'a> {
    /// A digest of its key or, in a tab without a key, of our cells.
    pub id: u64,
    /// Another row has the same id.
    pub is_repeated: bool,
    pub fields: Vec<(&'a Field, &'a Value)>,
    /// Only the cells that are not empty are listed.
    pub user_cells: Vec<UserCell<'a>>,
}

pub struct UserCell<'a> {
    pub label: &'a str,
    pub value: &'a Value,
    /// This is set for a number that is shown as a date or a time.
    pub temporal: Option<Temporal>,
}

pub struct Page {
    pub rows: Span<Row>,
    /// One for each row.
    pub ids: Vec<u64>,
    pub findings: Findings,
    labels: Vec<Plain>,
    values: Vec<Vec<Plain>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound = "T: DeserializeOwned")]
struct Reply<T> {
    #[serde(default)]
    value_ranges: Vec<Matched<T>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound = "T: DeserializeOwned")]
struct Matched<T> {
    value_range: Lines<T>,
    #[serde(default)]
    data_filters: Vec<DataFilter>,
}

#[derive(Deserialize)]
#[serde(bound = "T: DeserializeOwned")]
struct Lines<T> {
    #[serde(default)]
    values: Vec<Vec<T>>,
}

/// A cell of which only the digest is kept, since a whole key column is read at once.
#[derive(Deserialize)]
#[serde(from = "Plain")]
struct Digest(u64);

impl From<Plain> for Digest {
    fn from(plain: Plain) -> Self {
        Self(digest(&plain.0))
    }
}

/// Reads the results of formulas, and dates as numbers. Returns the size of the reply too.
async fn read_shown<T: DeserializeOwned>(
    session: &Session,
    filters: Vec<DataFilter>,
    major: Dimension,
) -> Step<(Vec<Matched<T>>, usize)> {
    let request = api::BatchGetValuesByDataFilterRequest {
        data_filters: Some(filters),
        major_dimension: Some(major.name()),
        value_render_option: Some("UNFORMATTED_VALUE".into()),
        date_time_render_option: Some("SERIAL_NUMBER".into()),
    };
    let body = session.post("/values:batchGetByDataFilter", None, &request).await?;
    Ok((reply::parse::<Reply<T>>(&body)?.value_ranges, body.len()))
}

/// The id of each row of a tab that has a key, from one read.
pub async fn read_key_ids(session: &Session, layout: &Layout) -> Step<Vec<u64>> {
    let filters = scan::key_filters(&Binding { origin: Origin::Ours, state: layout.state.clone(), found: None });
    let (mut found, _) = read_shown::<Digest>(session, filters, Dimension::Columns).await?;
    if found.len() != layout.state.key.len() {
        return Err(Reason::RowsMoved(layout.title.clone()).into());
    }
    found.sort_by_key(|found| {
        let lookup = found.data_filters.first()?.developer_metadata_lookup.as_ref()?;
        metadata::read_column_tag(lookup.metadata_value.as_deref()?)
    });
    let columns: Vec<_> = found.iter().filter_map(|found| found.value_range.values.first()).collect();
    let height = columns.iter().map(|column| column.len()).max().unwrap_or(0);
    Ok((0..height).map(|row| row_id(columns.iter().map(|column| column.get(row).map_or(NO_ID, |it| it.0)))).collect())
}

fn cell(cells: &[Plain], column: Column) -> &Value {
    cells.get(column.index() as usize).map_or(&Value::Blank, |plain| &plain.0)
}

impl Page {
    /// Reads from `top` to `end`, or to the end of the grid, and fails if the header has changed.
    pub async fn read(session: &Session, layout: &Layout, top: Row, end: Option<Row>) -> Step<(Self, usize)> {
        let sheet = layout.state.sheet;
        let wanted = end.map_or_else(|| ranges::rows_from(sheet, top), |end| ranges::rows(sheet, Span::new(top, end)));
        let has_header = top <= layout.header && end.is_none_or(|end| layout.header < end);
        let is_in_grid = end.is_none_or(|end| top < end);
        let header = (!has_header).then(|| ranges::rows(sheet, Span::one(layout.header)));
        let filters = is_in_grid.then_some(wanted).into_iter().chain(header).map(ranges::by_range).collect();
        let (found, bytes) = read_shown::<Plain>(session, filters, Dimension::Rows).await?;

        let (mut labels, mut values) = (Vec::new(), Vec::new());
        for found in found {
            let range = found.data_filters.first().and_then(|filter| filter.grid_range.as_ref());
            match Row::from_index(range.and_then(|range| range.start_row_index).unwrap_or(0).unsigned_abs()) {
                start if start == top && is_in_grid => values = found.value_range.values,
                _ => labels = found.value_range.values.into_iter().next().unwrap_or_default(),
            }
        }
        let rows = Span::new(top, end.unwrap_or(top + values.len() as u32));
        let mut page = Self { rows, ids: Vec::new(), findings: Findings::default(), labels, values };
        if has_header {
            page.labels = page.cells(layout.header).iter().map(|label| Plain(label.0.clone())).collect();
        }
        if !layout.has_labels(|column| cell(&page.labels, column)) {
            return Err(Reason::RowsMoved(layout.title.clone()).into());
        }
        let id = |row| row_id(layout.identifying.iter().map(|&column| digest(page.value(row, column))));
        page.ids = rows.iter().map(id).collect();
        Ok((page, bytes))
    }

    fn cells(&self, row: Row) -> &[Plain] {
        let index = usize::try_from(row.offset_from(self.rows.start)).ok();
        index.and_then(|index| self.values.get(index)).map_or(&[], Vec::as_slice)
    }

    fn value(&self, row: Row, column: Column) -> &Value {
        cell(self.cells(row), column)
    }

    fn id(&self, row: Row) -> u64 {
        self.ids[row.offset_from(self.rows.start) as usize]
    }

    fn identified_rows(&self, layout: &Layout) -> impl DoubleEndedIterator<Item = Row> {
        self.rows.iter().filter(move |&row| self.id(row) != NO_ID && row != layout.header)
    }

    pub fn content_digest(&self, row: Row) -> u64 {
        // A sum, so that a column may move.
        self.cells(row).iter().fold(self.id(row), |sum, plain| sum.wrapping_add(digest(&plain.0)))
    }

    /// People's columns that have a label or, in this page, a record's cell. Labels that repeat are numbered.
    pub fn user_columns(&self, layout: &Layout) -> Vec<(Column, String)> {
        let width = self.values.iter().map(Vec::len).fold(self.labels.len(), usize::max);
        let mut columns: Vec<(Column, String)> = Vec::new();
        for column in Span::first(width as u32).iter().filter(|column| !layout.not_peoples.contains(column)) {
            let label = match cell(&self.labels, column).canonical_text() {
                label if !label.is_empty() => label.to_string(),
                _ if self.identified_rows(layout).all(|row| self.value(row, column).is_blank()) => continue,
                _ => format!("column {}", column.number()),
            };
            let mut numbered = std::iter::once(label.clone()).chain((2..).map(|number| format!("{label} ({number})")));
            let free = numbered.find(|label| columns.iter().all(|(_, taken)| taken != label));
            columns.extend(free.map(|label| (column, label)));
        }
        columns
    }

    fn numeric_user_columns(&self, layout: &Layout) -> BTreeSet<Column> {
        let has_number =
            |&column: &Column| self.rows.iter().any(|row| matches!(self.value(row, column), Value::Number(_)));
        Span::first(layout.width)
            .iter()
            .filter(|column| !layout.not_peoples.contains(column))
            .filter(has_number)
            .collect()
    }

    /// What values alone do not show: which of people's numbers are dates, and which rows are totals.
    pub fn doubts(&self, layout: &Layout) -> Doubts {
        let mut rows: Vec<_> = self.identified_rows(layout).filter(|&row| self.stands_apart(layout, row)).collect();
        rows.drain(..rows.len().saturating_sub(MAX_ROWS_PROBED));
        let is_last =
            self.rows.end.index() >= layout.height || self.ids.last() == Some(&NO_ID) || self.rows.start == Row::FIRST;
        let last_rows = self.identified_rows(layout).rev().take(if is_last { LAST_ROWS_PROBED } else { 0 });
        Doubts { page: self.rows, columns: self.numeric_user_columns(layout), rows: last_rows.chain(rows).collect() }
    }

    fn stands_apart(&self, layout: &Layout, row: Row) -> bool {
        let follows_gap = row > self.rows.start && row > layout.header + 1 && self.id(row - 1) == NO_ID;
        follows_gap || layout.identifying.first().is_some_and(|&key| is_totals_label(self.value(row, key)))
    }

    /// Tells records from the titles, totals and footnotes that people type in our columns, as the planner does.
    pub fn is_record(&self, layout: &Layout, row: Row) -> bool {
        if row == layout.header || self.findings.totals.contains(&self.id(row)) {
            return false;
        }
        let others = || layout.fields.iter().filter(|field| !layout.identifying.contains(&field.position));
        let filled = others().filter(|field| !self.value(row, field.position).is_blank()).count();
        if row < layout.header {
            // A sort that takes in the header leaves records above it.
            return filled * 2 > others().count();
        }
        !(filled == 0 && others().next().is_some() && self.stands_apart(layout, row))
    }

    pub fn record<'a>(
        &'a self,
        layout: &'a Layout,
        user_columns: &'a [(Column, String)],
        row: Row,
        is_repeated: bool,
    ) -> Record<'a> {
        let user_cell = |(column, label): &'a (Column, String)| {
            let value = Some(self.value(row, *column)).filter(|value| !value.is_blank())?;
            Some(UserCell { label, value, temporal: self.findings.temporal(*column, value) })
        };
        Record {
            id: self.id(row),
            is_repeated,
            fields: layout.fields.iter().map(|field| (field, self.value(row, field.position))).collect(),
            user_cells: user_columns.iter().filter_map(user_cell).collect(),
        }
    }
}
