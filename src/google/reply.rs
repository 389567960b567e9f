//! The API's replies about a spreadsheet, parsed.

use std::collections::BTreeMap;
use std::fmt;

use compact_str::CompactString;
use google_sheets4::api::{
    self, DataFilter, DeveloperMetadata, GridRange, NamedRange, ProtectedRange, SheetProperties,
};
use serde::de::{DeserializeOwned, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value as Json;

use super::cells::{CellReply, StyleInterner};
use crate::error::{Error, ErrorKind, Result};
use crate::model::cell::{RowCells, Value};
use crate::model::grid::{Column, Position, Row, Span, onward};
use crate::tab::metadata;
use crate::tab::snapshot::{Area, EditWarning, Lock, Snapshot, TabFilter, Table};

const METADATA: &str = "developerMetadata(metadataId,metadataKey,metadataValue)";
const TAGS: &str = "developerMetadata(metadataValue)";
const TABLES: &str =
    "tables(tableId,name,range,rowsProperties.footerColorStyle,columnProperties(columnIndex,columnType))";
const LOCKS: &str =
    "protectedRanges(protectedRangeId,range,description,warningOnly,requestingUserCanEdit,unprotectedRanges)";

/// The field mask for the tabs and our bookkeeping.
pub fn metadata_fields() -> String {
    format!("{METADATA},namedRanges(name),sheets(properties,{METADATA})")
}

/// The field mask for all that `teardown` removes.
pub const TEARDOWN_FIELDS: &str = "developerMetadata,sheets(properties,protectedRanges(protectedRangeId,description))";

/// The parts of a tab that make a snapshot: its cells, and the tags of their rows and columns.
fn snapshot_fields() -> String {
    let cells = "userEnteredValue,effectiveValue,note,userEnteredFormat,textFormatRuns,chipRuns,dataValidation";
    let lines = format!("rowMetadata(hiddenByFilter,hiddenByUser,{TAGS}),columnMetadata(hiddenByUser,{TAGS})");
    let data = format!("data(startRow,startColumn,rowData.values({cells}),{lines})");
    format!("properties,basicFilter,merges,{TABLES},{LOCKS},{data}")
}

/// The field mask for what can make the API refuse a write to a tab.
pub fn obstacle_fields() -> String {
    format!("sheets(properties,merges,{LOCKS})")
}

/// The field mask for snapshots and our bookkeeping.
pub fn grid_fields() -> String {
    format!("{METADATA},sheets({METADATA},{})", snapshot_fields())
}

/// As `grid_fields`, with the cells that have comment threads.
pub fn grid_fields_with_comments() -> String {
    format!("{METADATA},sheets({METADATA},commentAnchors(anchorId,range),{})", snapshot_fields())
}

/// The field mask for a commit whose reply shows cells.
pub fn commit_fields() -> String {
    format!("spreadsheetId,updatedSpreadsheet.sheets({})", snapshot_fields())
}

pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body).map_err(|cause| {
        Error::new(ErrorKind::Unavailable, format!("the Sheets API sent a reply that cannot be read: {cause}"))
            .advise("Check `api_url`, and try again.")
    })
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SpreadsheetReply {
    pub developer_metadata: Vec<DeveloperMetadata>,
    pub named_ranges: Vec<NamedRange>,
    pub sheets: Vec<SheetReply>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Committed {
    pub updated_spreadsheet: SpreadsheetReply,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SheetReply {
    pub properties: SheetProperties,
    pub developer_metadata: Vec<DeveloperMetadata>,
    pub protected_ranges: Vec<ProtectedRange>,
    basic_filter: Json,
    merges: Vec<GridRange>,
    comment_anchors: Vec<CommentAnchor>,
    tables: Vec<api::Table>,
    data: Grids,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CommentAnchor {
    range: GridRange,
}

/// Each range repeats the tags of every column. Only one copy is kept, since a read can have thousands of ranges.
#[derive(Default)]
struct Grids {
    ranges: Vec<Grid>,
    columns: Vec<DimensionMetadata>,
}

impl<'de> Deserialize<'de> for Grids {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for Grids {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of ranges")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut ranges: A) -> Result<Self, A::Error> {
        while let Some(mut grid) = ranges.next_element::<Grid>()? {
            let columns = std::mem::take(&mut grid.column_metadata);
            let has_no_tags = self.columns.iter().all(|line| line.developer_metadata.is_empty());
            if grid.start_column == Column::FIRST && (has_no_tags || columns.len() > self.columns.len()) {
                self.columns = columns;
            }
            self.ranges.push(grid);
        }
        Ok(self)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Grid {
    start_row: Row,
    start_column: Column,
    row_data: Vec<RowData>,
    row_metadata: Vec<DimensionMetadata>,
    column_metadata: Vec<DimensionMetadata>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RowData {
    values: Vec<CellReply>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DimensionMetadata {
    hidden_by_filter: bool,
    hidden_by_user: bool,
    developer_metadata: Vec<Tag>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Tag {
    metadata_value: CompactString,
}

impl SheetReply {
    pub fn id(&self) -> i32 {
        self.properties.sheet_id.unwrap_or(0)
    }

    /// Height, width and frozen rows.
    pub fn size(&self) -> [u32; 3] {
        let grid = self.properties.grid_properties.clone().unwrap_or_default();
        [grid.row_count, grid.column_count, grid.frozen_row_count].map(|count| count.unwrap_or(0).unsigned_abs())
    }

    /// Replies leave trailing empty rows out, so `asked` says which rows were read whole.
    pub fn into_snapshot(self, asked: &[Span<Row>]) -> Snapshot {
        let id = self.id();
        let [height, width, frozen_rows] = self.size();
        let title = self.properties.title.unwrap_or_default();
        let whole_rows = asked.iter().flat_map(|rows| Span::new(rows.start, rows.end.min(Row::FIRST + height)));
        let rows = whole_rows.map(|row| (row, RowCells::default())).collect();
        let merges = self.merges.iter().map(area).collect();
        let tables = self.tables.into_iter().filter_map(table).collect();
        let edit_warnings = self.protected_ranges.iter().filter_map(edit_warning).collect();
        let locks = self.protected_ranges.into_iter().filter_map(lock).collect();
        let mut snapshot = Snapshot {
            title,
            height,
            width,
            frozen_rows,
            merges,
            tables,
            locks,
            edit_warnings,
            rows,
            ..Snapshot::default()
        };
        // A thread whose cell was deleted has an empty range, and a reply may leave out its indexes, which are zero.
        let anchors = self.comment_anchors.iter().filter(|anchor| anchor.range.end_row_index.is_some());
        snapshot.commented.extend(anchors.flat_map(|anchor| area(&anchor.range).rows));
        let header_tag = metadata::header_tag(id);
        let mut interner = StyleInterner::default();
        for grid in self.data.ranges {
            for (row, data) in onward(grid.start_row).zip(grid.row_data) {
                // Collecting would keep the spare capacity that parsing left, in every row of a large tab.
                let mut cells = Vec::with_capacity(data.values.len());
                cells.extend(data.values.into_iter().map(|cell| cell.into_cell(&mut interner)));
                let known = snapshot.rows.get_mut(&row).unwrap_or_else(|| snapshot.key_cells.entry(row).or_default());
                known.overlay(grid.start_column, cells);
            }
            for (row, line) in onward(grid.start_row).zip(grid.row_metadata) {
                snapshot.hidden.extend(line.hidden_by_filter.then_some(row));
                snapshot.hidden_by_user.extend(line.hidden_by_user.then_some(row));
                if line.developer_metadata.iter().any(|tag| tag.metadata_value == header_tag) {
                    snapshot.tagged_header = Some(row);
                }
            }
        }
        for (position, line) in onward(Column::FIRST).zip(self.data.columns) {
            let others =
                line.developer_metadata.iter().filter(|tag| metadata::read_column_tag(&tag.metadata_value).is_none());
            snapshot.feature_tags.extend(others.map(|tag| (tag.metadata_value.to_string(), position)));
            snapshot.hidden_columns.extend(line.hidden_by_user.then_some(position));
            let tags = line.developer_metadata.iter().filter_map(|tag| metadata::read_column_tag(&tag.metadata_value));
            snapshot.positions.extend(tags.filter(|(sheet, _)| *sheet == id).map(|(_, ordinal)| (ordinal, position)));
        }
        snapshot.basic_filter = settable(self.basic_filter.clone());
        snapshot.filter = filter(self.basic_filter, !snapshot.hidden.is_empty());
        snapshot
    }
}

/// The end of a range that has none, and so takes in whatever the grid grows by.
pub const OPEN_END: u32 = i32::MAX.unsigned_abs();

pub fn area(range: &GridRange) -> Area {
    fn span<P: Position>(start: Option<i32>, end: Option<i32>) -> Span<P> {
        let position = |index: Option<i32>, missing| P::from_index(index.map_or(missing, i32::unsigned_abs));
        Span::new(position(start, 0), position(end, OPEN_END))
    }

    Area {
        rows: span(range.start_row_index, range.end_row_index),
        columns: span(range.start_column_index, range.end_column_index),
    }
}

fn table(table: api::Table) -> Option<Table> {
    let area = area(&table.range?);
    let typed = |column: api::TableColumnProperties| {
        let kind = column.column_type.filter(|kind| kind != "COLUMN_TYPE_UNSPECIFIED")?;
        Some((area.columns.start + column.column_index.unwrap_or(0).unsigned_abs(), kind))
    };
    Some(Table {
        id: table.table_id?,
        name: table.name.unwrap_or_default(),
        types: table.column_properties.into_iter().flatten().filter_map(typed).collect(),
        has_footer: table.rows_properties.is_some_and(|rows| rows.footer_color_style.is_some()),
        area,
    })
}

fn edit_warning(protected: &ProtectedRange) -> Option<EditWarning> {
    Some(EditWarning {
        id: protected.protected_range_id.filter(|_| protected.warning_only == Some(true))?,
        columns: area(protected.range.as_ref()?).columns,
        description: protected.description.clone()?,
    })
}

/// Returns `None` for a protection that lets us in.
fn lock(protected: ProtectedRange) -> Option<Lock> {
    let range = protected.range?;
    (protected.warning_only != Some(true) && protected.requesting_user_can_edit != Some(true)).then(|| Lock {
        area: area(&range),
        exceptions: protected.unprotected_ranges.iter().flatten().map(area).collect(),
        description: protected.description.filter(|text| !text.is_empty()),
    })
}

/// `hides_rows` with no basic filter means that something else filters the tab, such as a slicer.
fn filter(basic: Json, hides_rows: bool) -> TabFilter {
    let has_criteria = has_specs(&basic) || basic["criteria"].as_object().is_some_and(|criteria| !criteria.is_empty());
    match settable(basic) {
        Some((_, basic)) if has_criteria => TabFilter::Liftable(basic),
        _ if has_criteria || hides_rows => TabFilter::Fixed,
        _ => TabFilter::None,
    }
}

fn has_specs(basic: &Json) -> bool {
    basic["filterSpecs"].as_array().is_some_and(|specs| !specs.is_empty())
}

/// Returns a basic filter's range, and the filter as `setBasicFilter` takes it. A Table's filter cannot be set.
fn settable(mut basic: Json) -> Option<(Area, Json)> {
    let (range, has_specs) = (GridRange::deserialize(&basic["range"]).unwrap_or_default(), has_specs(&basic));
    let parts = basic.as_object_mut().filter(|parts| !parts.contains_key("tableId"))?;
    // Setting a filter's sort again would reorder the tab, and `criteria` only repeats `filterSpecs`.
    parts.remove("sortSpecs");
    if has_specs {
        parts.remove("criteria");
    }
    Some((area(&range), basic))
}

/// A reply of `values:batchGetByDataFilter`, in no particular order.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Values {
    value_ranges: Vec<Matched>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Matched {
    value_range: ValueRange,
    data_filters: Vec<DataFilter>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ValueRange {
    range: String,
    values: Vec<Vec<Plain>>,
}

/// The rows or the columns of one range. Blanks at the end of each are left out.
pub type Lines = Vec<Vec<Value>>;

/// What tells one data filter's echo from another's. An echo leaves zeros out.
fn identity(filter: &DataFilter) -> (Option<&str>, [i32; 4]) {
    let tag = filter.developer_metadata_lookup.as_ref().and_then(|lookup| lookup.metadata_value.as_deref());
    let corner = filter
        .grid_range
        .as_ref()
        .map(|range| [range.sheet_id, range.start_row_index, range.start_column_index, range.end_column_index]);
    (tag, corner.unwrap_or_default().map(Option::unwrap_or_default))
}

impl Matched {
    fn answers(&self, filter: &DataFilter) -> bool {
        self.data_filters.iter().any(|echo| identity(echo) == identity(filter))
    }
}

fn unwrapped(lines: Vec<Vec<Plain>>) -> Lines {
    lines.into_iter().map(|line| line.into_iter().map(|plain| plain.0).collect()).collect()
}

impl Values {
    pub fn is_blank(&self) -> bool {
        self.value_ranges.iter().all(|found| found.value_range.values.is_empty())
    }

    /// Takes the values that answer `filter`. Returns `None` if it matched nothing, as the tag of a deleted column does.
    pub fn take(&mut self, filter: &DataFilter) -> Option<Lines> {
        let found = self.value_ranges.iter_mut().find(|found| found.answers(filter))?;
        // The API answers two filters that name the same cells with one range.
        let values = &mut found.value_range.values;
        Some(unwrapped(if found.data_filters.len() > 1 { values.clone() } else { std::mem::take(values) }))
    }

    /// As `take`, for a filter of one row or one column.
    pub fn take_line(&mut self, filter: &DataFilter) -> Option<Vec<Value>> {
        Some(self.take(filter)?.into_iter().next().unwrap_or_default())
    }

    /// Which row a filter of one whole row has matched.
    pub fn row_of(&self, filter: &DataFilter) -> Option<Row> {
        let range = &self.value_ranges.iter().find(|found| found.answers(filter))?.value_range.range;
        let digits = range.rsplit(|letter: char| !letter.is_ascii_digit()).next();
        Some(digits.and_then(|digits| digits.parse().ok()).map_or(Row::FIRST, Row::from_number))
    }

    /// The values of each grid range, by its first row.
    pub fn by_top(self) -> BTreeMap<Row, Lines> {
        let top = |found: &Matched| found.data_filters.first().map_or(0, |echo| identity(echo).1[1].unsigned_abs());
        self.value_ranges
            .into_iter()
            .map(|found| (Row::from_index(top(&found)), unwrapped(found.value_range.values)))
            .collect()
    }
}

/// The value at `index` in a line, which is blank past the line's end.
pub fn value_at(line: &[Value], index: u32) -> &Value {
    line.get(index as usize).unwrap_or(&Value::Blank)
}

/// The key of the first entry in the reply to a search of metadata.
pub fn first_metadata_key(body: &[u8]) -> Result<Option<String>> {
    let found: api::SearchDeveloperMetadataResponse = parse(body)?;
    Ok(found.matched_developer_metadata.into_iter().flatten().find_map(|entry| entry.developer_metadata?.metadata_key))
}

/// A value as the values API gives it. It cannot tell a formula from text that starts with `=`.
#[derive(Clone)]
struct Plain(Value);

impl<'de> Deserialize<'de> for Plain {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Scalar;
        impl Visitor<'_> for Scalar {
            type Value = Value;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("text, a number or a boolean")
            }

            fn visit_str<E>(self, text: &str) -> Result<Value, E> {
                Ok(Value::text(text))
            }

            fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
                Ok(Value::Number(number))
            }

            fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
                Ok(Value::Number(number as f64))
            }

            fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
                Ok(Value::Number(number as f64))
            }

            fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
                Ok(Value::Bool(flag))
            }
        }
        deserializer.deserialize_any(Scalar).map(Self)
    }
}
