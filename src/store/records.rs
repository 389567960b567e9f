//! The one reader of a tab's records. It reads plain values, which cost a small part of what whole cells do, and then
//! looks closer at the few rows that may be people's lines.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashSet;

use super::read::is_same;
use super::retry::{Reason, Retry, Step};
use super::{Binding, ReadRequest, Store, Transaction, transact};
use crate::commit::Origin;
use crate::error::{Error, ErrorKind, Result};
use crate::google::ranges::{self, Dimension, Render};
use crate::google::reply::value_at;
use crate::model::cell::Value;
use crate::model::grid::{Column, Position, Row, Span, onward, runs};
use crate::model::key::Key;
use crate::model::stream::Stream;
use crate::model::table::FieldValues;
use crate::tab::metadata::TabState;
use crate::tab::records::{self, RecordTest};
use crate::tab::rowmap::Header;
use crate::tab::snapshot::Snapshot;

/// In a read of shown values, a total among this many rows at the end of the data would look like a record.
const LAST_ROWS_CHECKED: usize = 5;

/// What to read of a tab.
pub enum Select<'a> {
    /// The whole columns of these fields, as entered, beside those that identify a row. They come in one call, so a sort
    /// cannot come between two of them.
    Fields(&'a Binding, &'a [&'a str]),
    /// Some rows of some columns, as entered, beside those that identify a row.
    Block(&'a TabShape, Span<Row>, &'a BTreeSet<Column>),
    /// Whole rows as people see them, from a row to another or else to the end of the grid.
    Shown(&'a TabShape, Row, Option<Row>),
}

/// Where a tab's header and our columns are.
pub struct TabShape {
    pub state: TabState,
    pub header: Row,
    /// The tab's size, title and tags, with its header row.
    pub snapshot: Snapshot,
}

/// What a read has found.
#[derive(Default)]
pub struct FoundRecords {
    /// The rows that hold records, from the top down.
    pub rows: Vec<Row>,
    /// All the rows that were read.
    pub span: Span<Row>,
    /// The rows that may be records, and that moved before they could be looked at closer.
    pub unsettled: Vec<Row>,
    pub header: Row,
    /// The header as people see it. Only [`Select::Shown`] reads it.
    pub labels: Vec<Value>,
    /// The size of the reply.
    pub bytes: usize,
    /// Under [`Select::Fields`], the columns stand side by side in the order of their ordinals.
    columns: BTreeMap<Column, Vec<Value>>,
    positions: BTreeMap<usize, Column>,
    /// The key's columns or, in a tab without a key, all of ours.
    identifying: Vec<Column>,
    state: Option<TabState>,
}

impl FoundRecords {
    fn new(
        state: &TabState,
        header: Row,
        positions: BTreeMap<usize, Column>,
        top: Row,
        columns: BTreeMap<Column, Vec<Value>>,
    ) -> Self {
        let identifying = positions.range(..identifying(state)).map(|(_, &column)| column).collect();
        let span = Span::with_len(top, columns.values().map(Vec::len).max().unwrap_or(0) as u32);
        Self { span, header, columns, positions, identifying, state: Some(state.clone()), ..Self::default() }
    }

    pub fn count(&self) -> u64 {
        self.rows.len() as u64
    }

    /// A cell that was not read is blank.
    pub fn cell(&self, row: Row, column: Column) -> &Value {
        let line = self.columns.get(&column).map_or(&[][..], Vec::as_slice);
        u32::try_from(row.offset_from(self.span.start)).map_or(&Value::Blank, |index| value_at(line, index))
    }

    /// The columns that were read.
    pub fn columns(&self) -> impl Iterator<Item = Column> {
        self.columns.keys().copied()
    }

    /// Where a field is for `cell`, unless it has no column.
    pub fn column_of(&self, field: &str) -> Option<Column> {
        self.positions.get(&self.state.as_ref()?.ordinal(field)?).copied()
    }

    /// What the row map holds for a row: its key, or its first cell in a tab that has none.
    pub fn key(&self, row: Row) -> Option<Key> {
        let mapped = self.positions.range(..self.state.as_ref()?.mapped_columns());
        Key::from_parts(mapped.map(|(_, &column)| self.cell(row, column)))
    }

    /// Gives each key once, with those of `fields` that have a column.
    pub fn into_table(self, fields: &[&str]) -> FieldValues {
        let Some(state) = &self.state else { return FieldValues::default() };
        let described =
            |&field: &&str| Some(((field.to_owned(), state.columns[state.ordinal(field)?].1), self.column_of(field)?));
        let (fields, columns): (Vec<_>, Vec<_>) = fields.iter().filter_map(described).unzip();
        let mut seen = HashSet::new();
        let distinct = self.rows.iter().filter(|&&row| seen.insert(self.key(row)));
        let rows =
            distinct.map(|&row| columns.iter().map(|&column| self.cell(row, column).clone()).collect()).collect();
        FieldValues { fields, rows }
    }

    fn is_identified(&self, row: Row) -> bool {
        row != self.header && self.identifying.iter().any(|&column| !self.cell(row, column).is_blank())
    }

    fn is_doubtful(&self, row: Row) -> bool {
        let is_keyed = self.state.as_ref().is_some_and(|state| !state.key.is_empty());
        let follows_gap = is_keyed && row > self.span.start && !self.is_identified(row - 1);
        records::is_doubtful(
            row,
            self.header,
            follows_gap,
            self.positions.values().map(|&column| self.cell(row, column)),
        )
    }
}

/// Fails unless these columns have the labels that they had when the tab's shape was read.
fn check_labels(shape: &TabShape, labels: &[Value], mut columns: impl Iterator<Item = Column>) -> Step<()> {
    let entered = shape.snapshot.row_or_keys(shape.header);
    if columns.all(|column| is_same(entered.cell(column), value_at(labels, column.index()))) {
        return Ok(());
    }
    Err(Reason::RowsMoved(shape.snapshot.title.clone()).into())
}

/// How many of a tab's first columns tell its rows apart.
fn identifying(state: &TabState) -> usize {
    if state.key.is_empty() { state.columns.len() } else { state.key.len() }
}

/// Whole columns of one tab, by their ordinal. A column that people have deleted is missing.
pub struct TaggedColumns {
    pub columns: BTreeMap<usize, Vec<Value>>,
    pub tagged_header: Option<Row>,
}

impl TaggedColumns {
    pub fn cell(&self, row: Row, ordinal: usize) -> &Value {
        value_at(self.columns.get(&ordinal).map_or(&[], Vec::as_slice), row.index())
    }

    /// The rows down to the last value in any column.
    pub fn rows(&self) -> Span<Row> {
        Span::first(self.columns.values().map(Vec::len).max().unwrap_or(0) as u32)
    }
}

impl Store {
    /// The records in a stream's tab, or in the tab that it would adopt, with these fields.
    pub async fn records(&mut self, stream: &Stream, fields: &[&str]) -> Result<FoundRecords> {
        transact!(self.begin(), Retry::until_timeout(), |tx| {
            tx.catch_up_for(&[stream]).await?;
            let binding = tx.bind(stream, &[]).await?;
            tx.records(Select::Fields(&binding, fields)).await
        })
        .await
    }
}

impl Transaction<'_> {
    /// Reads a tab's records, and leaves out its header and people's lines.
    pub async fn records(&mut self, select: Select<'_>) -> Step<FoundRecords> {
        let (mut found, state, adopted) = match select {
            Select::Fields(binding, fields) => {
                (self.read_fields(binding, fields).await?, &binding.state, binding.found.as_ref())
            }
            Select::Block(shape, rows, columns) => (self.read_block(shape, rows, columns).await?, &shape.state, None),
            Select::Shown(shape, top, end) => (self.read_shown(shape, top, end).await?, &shape.state, None),
        };
        let mut rows: Vec<_> = found.span.iter().filter(|&row| found.is_identified(row)).collect();
        let mut doubtful: BTreeSet<_> = rows.iter().copied().filter(|&row| found.is_doubtful(row)).collect();
        if let Select::Shown(shape, top, end) = select {
            let ends_data =
                top == Row::FIRST || end.is_none_or(|end| found.span.end < end || end.index() >= shape.snapshot.height);
            doubtful.extend(rows.iter().rev().take(if ends_data { LAST_ROWS_CHECKED } else { 0 }));
        }
        if !doubtful.is_empty() {
            let wanted: BTreeSet<_> = doubtful.iter().flat_map(|&row| [row.saturating_sub(1), row]).collect();
            let mut snapshot = self.read_tab(state.sheet, ReadRequest::for_rows(runs(wanted))).await?;
            adopted.into_iter().for_each(|adopted| snapshot.positions.clone_from(&adopted.positions));
            let has_stayed = |row: Row| {
                let mut mapped = found.positions.range(..state.mapped_columns());
                mapped.all(|(ordinal, &column)| {
                    snapshot
                        .positions
                        .get(ordinal)
                        .is_some_and(|&now| is_same(snapshot.row_or_keys(row).cell(now), found.cell(row, column)))
                })
            };
            let unsettled: Vec<_> =
                doubtful.iter().copied().filter(|&row| !has_stayed(row) && found.is_doubtful(row)).collect();
            if !unsettled.is_empty() && !matches!(select, Select::Shown(..)) {
                return Err(Reason::RowsMoved(snapshot.title).into());
            }
            let test = RecordTest::new(state, &snapshot.positions, &snapshot, found.header);
            rows.retain(|&row| {
                !doubtful.contains(&row) || if has_stayed(row) { test.is_record(row) } else { !found.is_doubtful(row) }
            });
            found.unsettled = unsettled;
        }
        Ok(FoundRecords { rows, ..found })
    }

    /// The key columns come with any such read, so it renews the row map too.
    async fn read_fields(&mut self, binding: &Binding, fields: &[&str]) -> Step<FoundRecords> {
        let state = &binding.state;
        let ordinals = (0..identifying(state)).chain(fields.iter().filter_map(|field| state.ordinal(field))).collect();
        let read = self.read_columns(&[(binding, ordinals)], Render::Entered).await?.swap_remove(0);
        let header = self.remap(binding, &read).await?.row().unwrap_or(Row::FIRST);
        let position = |ordinal: usize| Column::from_index(ordinal as u32);
        let positions = read.columns.keys().map(|&ordinal| (ordinal, position(ordinal))).collect();
        let columns = read.columns.into_iter().map(|(ordinal, values)| (position(ordinal), values)).collect();
        Ok(FoundRecords::new(state, header, positions, Row::FIRST, columns))
    }

    /// Fails if the header has changed, since the columns may then have moved.
    async fn read_block(&self, shape: &TabShape, rows: Span<Row>, columns: &BTreeSet<Column>) -> Step<FoundRecords> {
        let TabShape { state, header, snapshot } = shape;
        // The first column and the wanted ones are enough to show that a row without a key is in use.
        let mut positions = snapshot.positions.clone();
        positions.retain(|&ordinal, column| ordinal < state.mapped_columns() || columns.contains(column));
        // The last block is open at the bottom, since people may have inserted rows after the tab's size was read.
        let is_last = rows.end >= Row::FIRST + snapshot.height;
        let filter = |&column: &Column| {
            let column = Span::one(column);
            ranges::by_range(if is_last {
                ranges::columns(state.sheet, rows.start, column)
            } else {
                ranges::block(state.sheet, rows, column)
            })
        };
        let header_filter = ranges::by_range(ranges::rows(state.sheet, Span::one(*header)));
        let filters = positions.values().map(filter).chain([header_filter.clone()]).collect();
        let mut values = self.read_values(filters, Dimension::Columns).await?;
        let labels = values.take(&header_filter).unwrap_or_default();
        check_labels(
            shape,
            &labels.iter().map(|line| value_at(line, 0).clone()).collect::<Vec<_>>(),
            positions.values().copied(),
        )?;
        let columns =
            positions.values().filter_map(|column| Some((*column, values.take_line(&filter(column))?))).collect();
        Ok(FoundRecords::new(state, *header, positions, rows.start, columns))
    }

    /// Fails if the header has changed, since the columns may then have moved.
    async fn read_shown(&self, shape: &TabShape, top: Row, end: Option<Row>) -> Step<FoundRecords> {
        let TabShape { state, header, snapshot } = shape;
        let rows = |rows| ranges::by_range(ranges::rows(state.sheet, rows));
        let wanted = match end {
            Some(end) => (top < end).then(|| rows(Span::new(top, end))),
            None => Some(ranges::by_range(ranges::rows_from(state.sheet, top))),
        };
        let has_header = top <= *header && end.is_none_or(|end| *header < end);
        let header_apart = (!has_header).then(|| rows(Span::one(*header)));
        let filters = wanted.iter().chain(&header_apart).cloned().collect();
        let (mut values, bytes) = self.read_rendered(filters, Dimension::Columns, Render::Shown).await?;
        let lines = wanted.and_then(|filter| values.take(&filter)).unwrap_or_default();
        let label =
            |line: &Vec<Value>| value_at(line, if has_header { header.offset_from(top) as u32 } else { 0 }).clone();
        let apart = header_apart.map(|filter| values.take(&filter).unwrap_or_default());
        let labels: Vec<_> = apart.as_ref().unwrap_or(&lines).iter().map(label).collect();
        check_labels(shape, &labels, Span::first(snapshot.width).iter())?;
        let columns = onward(Column::FIRST).zip(lines).collect();
        Ok(FoundRecords {
            labels,
            bytes,
            ..FoundRecords::new(state, *header, snapshot.positions.clone(), top, columns)
        })
    }

    /// Reads whole columns of several tabs in one call, by their ordinals.
    pub async fn read_columns(&self, tabs: &[(&Binding, BTreeSet<usize>)], render: Render) -> Step<Vec<TaggedColumns>> {
        let mut filters = Vec::new();
        // The API refuses a lookup on a tab that does not exist yet.
        for (binding, ordinals) in tabs.iter().filter(|(binding, _)| binding.origin != Origin::New) {
            filters.extend(ordinals.iter().map(|&ordinal| binding.column_filter(ordinal)));
            filters.extend(binding.found.is_none().then(|| ranges::by_header_tag(binding.state.sheet)));
        }
        let (mut values, _) = self.read_rendered(filters, Dimension::Columns, render).await?;
        let take = |(binding, ordinals): &(&Binding, BTreeSet<usize>)| TaggedColumns {
            tagged_header: values.row_of(&ranges::by_header_tag(binding.state.sheet)),
            columns: ordinals
                .iter()
                .filter_map(|&ordinal| Some((ordinal, values.take_line(&binding.column_filter(ordinal))?)))
                .collect(),
        };
        Ok(tabs.iter().map(take).collect())
    }

    /// Finds the header from the key columns. One that has left its tag is confirmed by a read of its whole row.
    pub(super) async fn find_header(&mut self, binding: &Binding, keys: &TaggedColumns) -> Step<Header> {
        if let Some(found) = &binding.found {
            return Ok(Header::Untagged(found.header));
        }
        let state = &binding.state;
        loop {
            let header = records::find_header(
                state,
                keys.rows(),
                |row, ordinal| keys.cell(row, ordinal),
                keys.tagged_header,
                |row| self.maps.impostors.contains(&(state.sheet, row)),
            );
            let Header::Untagged(row) = header else { return Ok(header) };
            let filters =
                [ranges::by_range(ranges::rows(state.sheet, Span::one(row))), ranges::by_header_tag(state.sheet)];
            let mut values = self.read_values(filters.to_vec(), Dimension::Rows).await?;
            let [candidate, tagged] = filters.map(|filter| values.take_line(&filter));
            if records::is_moved_header(state, &candidate.unwrap_or_default(), tagged.as_deref()) {
                return Ok(header);
            }
            self.store.maps.impostors.insert((state.sheet, row));
        }
    }

    /// The inner error says that the tab is gone, or has lost its key or its header.
    pub async fn shape(&mut self, sheet: i32) -> Step<Result<TabShape>> {
        let gone = || Error::new(ErrorKind::Sheet, "the tab was deleted while it was being read");
        let Some(state) = self.known.sheet(sheet).and_then(|sheet| sheet.state.clone()) else { return Ok(Err(gone())) };
        // The reply shows the tagged row as if it were a key column, wherever that row is.
        let request = ReadRequest { key_columns: vec![ranges::by_header_tag(sheet)], ..ReadRequest::for_first_rows(1) };
        let mut snapshot = self.read_tab(sheet, request).await?;
        let Some(state) =
            self.known.sheet(sheet).and_then(|sheet| sheet.state.clone()).filter(|now| now.key == state.key)
        else {
            return Err(self.restart_with_tab_list(Reason::TabListIsStale));
        };
        let title = snapshot.title.clone();
        let problem = |problem: &str, advice: &str| {
            Error::new(ErrorKind::Sheet, format!("tab {title:?}: {problem}")).advise(advice)
        };
        if snapshot.first_columns(state.key.len()).is_none() {
            return Ok(Err(problem("a column of its key has been deleted", "Restore it from the version history.")));
        }
        let label = |row, ordinal| {
            snapshot.positions.get(&ordinal).map_or(&Value::Blank, |&column| snapshot.row_or_keys(row).value(column))
        };
        let header = match snapshot
            .tagged_header
            .filter(|&row| records::has_key_labels(&state, |ordinal| label(row, ordinal)))
        {
            Some(row) => row,
            None => {
                let binding = Binding::ours(state.clone());
                let keys =
                    self.read_columns(&[(&binding, (0..state.mapped_columns()).collect())], Render::Entered).await?;
                let Some(row) = self.find_header(&binding, &keys[0]).await?.row() else {
                    return Ok(Err(problem(
                        "its header has been deleted",
                        "Restore it, or sync the stream, which adds it again.",
                    )));
                };
                row
            }
        };
        if snapshot.tagged_header != Some(header) {
            snapshot = self.read_tab(sheet, ReadRequest::for_rows(vec![Span::one(header)])).await?;
        }
        snapshot.positions.retain(|&ordinal, _| ordinal < state.columns.len());
        Ok(Ok(TabShape { state, header, snapshot }))
    }
}
