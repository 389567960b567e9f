//! The request bodies that are understood. Any other field or request kind fails to parse.

use std::any::TypeId;
use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::marker::PhantomData;
use std::sync::Arc;

use compact_str::CompactString;
use google_sheets4::api;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::area::{Axis, GridRange, is_default};
use super::cell::Entered;
use super::colours;
use super::mask::Mask;
use super::refusal::Refusal;

pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    let body = if body.is_empty() { b"{}" } else { body };
    serde_json::from_slice(body).map_err(|error| {
        // Tracking the path is slow, so only a body that failed pays for it.
        let tracked = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_slice(body));
        let path = tracked.err().map(|error| error.path().to_string()).unwrap_or_default();
        let error = error.to_string();
        Refusal::invalid_payload(&match error.split('`').nth(1).filter(|_| error.starts_with("unknown ")) {
            Some(name) => {
                let parent = path.strip_suffix(name).unwrap_or(&path).trim_end_matches('.');
                format!("Unknown name \"{name}\" at '{parent}': Cannot find field.")
            }
            None => format!("Invalid value at '{path}': {error}"),
        })
    })
}

/// JSON that is stored as sent, once its names and types are found to fit Google's type `T`.
pub struct Checked<T>(pub Arc<Json>, PhantomData<T>);

thread_local! {
    /// A load repeats a few formats on every row, which are checked and stored once.
    static CHECKED: RefCell<HashMap<(TypeId, String), Arc<Json>>> = RefCell::default();
}

impl<'de, T: DeserializeOwned + Serialize + 'static> Deserialize<'de> for Checked<T> {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let text = <&RawValue>::deserialize(source)?.get();
        let key = (TypeId::of::<T>(), text.to_owned());
        CHECKED.with_borrow_mut(|checked| {
            if let Some(json) = checked.get(&key) {
                return Ok(Self(json.clone(), PhantomData));
            }
            let mut sent: Json = serde_json::from_str(text).map_err(D::Error::custom)?;
            let known = serde_json::from_str::<T>(text).and_then(serde_json::to_value).map_err(D::Error::custom)?;
            if let Some(name) = unknown_name(&sent, &known) {
                return Err(D::Error::unknown_field(name, &[]));
            }
            colours::drop_twins(&mut sent);
            let sent = Arc::new(sent);
            if checked.len() >= 1024 {
                checked.clear();
            }
            checked.insert(key, sent.clone());
            Ok(Self(sent, PhantomData))
        })
    }
}

fn unknown_name<'a>(sent: &'a Json, known: &Json) -> Option<&'a str> {
    match sent {
        Json::Object(fields) => fields
            .iter()
            .find_map(|(name, value)| known.get(name).map_or(Some(name.as_str()), |known| unknown_name(value, known))),
        Json::Array(items) => items.iter().enumerate().find_map(|(at, item)| unknown_name(item, &known[at])),
        _ => None,
    }
}

/// Declares messages in the service's style: camelCase, every field optional, no others allowed.
macro_rules! messages {
    ($($(#[$attribute:meta])* $name:ident { $($(#[$note:meta])* $field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Default, Deserialize)]
        $(#[$attribute])*
        #[serde(default, rename_all = "camelCase", deny_unknown_fields)]
        pub struct $name { $($(#[$note])* pub $field: $type),* }
    )*};
}

messages! {
    Empty {}
    Create { properties: Option<Checked<api::SpreadsheetProperties>>, sheets: Vec<NewSheet> }
    NewSheet { properties: Option<Checked<api::SheetProperties>> }
    Batch { requests: Vec<Request>, include_spreadsheet_in_response: bool, response_ranges: Vec<String>, response_include_grid_data: bool }
    GetByFilter { data_filters: Vec<DataFilter>, include_grid_data: bool, comments_view_mode: CommentsView }
    Search { data_filters: Vec<DataFilter> }
    ValuesByFilter { data_filters: Vec<DataFilter>, major_dimension: Option<Axis>, value_render_option: Render, date_time_render_option: DateRender }
    ValueRange { range: Option<String>, major_dimension: Option<Axis>, values: Vec<Vec<Json>> }
    ValuesBatch { value_input_option: Option<Input>, data: Vec<ValueRange> }
    RowData { values: Vec<CellData> }
    CellData {
        user_entered_value: ExtendedValue,
        note: Option<Arc<str>>,
        user_entered_format: Option<Checked<api::CellFormat>>,
        text_format_runs: Option<Checked<Vec<api::TextFormatRun>>>,
        data_validation: Option<Checked<api::DataValidationRule>>,
        chip_runs: Option<Checked<Vec<api::ChipRun>>>,
    }
    Values { string_value: Option<CompactString>, number_value: Option<f64>, bool_value: Option<bool>, formula_value: Option<Box<str>> }
    Coordinate { sheet_id: i32, row_index: u32, column_index: u32 }
    FindReplace {
        find: String,
        replacement: String,
        match_case: bool,
        match_entire_cell: bool,
        search_by_regex: bool,
        include_formulas: bool,
        range: Option<GridRange>,
        sheet_id: Option<i32>,
        all_sheets: Option<bool>,
    }
    SortSpec { dimension_index: u32, sort_order: Order }
    LineProperties { pixel_size: Option<u32>, hidden_by_user: bool }
    BasicFilter { range: Option<GridRange>, table_id: Option<String>, criteria: BTreeMap<u32, Criteria>, filter_specs: Vec<FilterSpec> }
    FilterSpec { column_index: u32, filter_criteria: Criteria }
    Criteria { hidden_values: Vec<String> }
    #[derive(Clone, Serialize)]
    NamedRange { named_range_id: String, name: String, range: GridRange }
    #[derive(Clone, Serialize)]
    ProtectedRange {
        protected_range_id: Option<i32>,
        range: GridRange,
        description: Option<String>,
        #[serde(skip_serializing_if = "is_default")]
        warning_only: bool,
        editors: Option<Editors>,
        unprotected_ranges: Vec<GridRange>,
    }
    #[derive(Clone, Serialize)]
    Editors {
        users: Vec<String>,
        groups: Vec<String>,
        #[serde(skip_serializing_if = "is_default")]
        domain_users_can_edit: bool,
    }
    NewMetadata { metadata_id: Option<i32>, metadata_key: String, metadata_value: String, location: Option<Location>, visibility: Option<Visibility> }
    #[derive(Serialize)]
    Location { spreadsheet: Option<bool>, sheet_id: Option<i32>, dimension_range: Option<Lines> }
    #[derive(Serialize)]
    Lookup {
        metadata_id: Option<i32>,
        metadata_key: Option<String>,
        metadata_value: Option<String>,
        visibility: Option<Visibility>,
        location_type: Option<LocationType>,
        metadata_location: Option<Location>,
        location_matching_strategy: Option<Matching>,
    }
}

#[derive(Default, Deserialize)]
#[serde(try_from = "Values")]
pub struct ExtendedValue(pub Entered);

impl TryFrom<Values> for ExtendedValue {
    type Error = &'static str;

    fn try_from(values: Values) -> Result<Self, Self::Error> {
        Ok(Self(match (values.string_value, values.number_value, values.bool_value, values.formula_value) {
            (None, None, None, None) => Entered::Blank,
            (Some(text), None, None, None) => Entered::Text(text),
            (None, Some(number), None, None) => Entered::Number(number),
            (None, None, Some(flag), None) => Entered::Bool(flag),
            (None, None, None, Some(formula)) => Entered::Formula(formula),
            _ => return Err("oneof field 'value' is already set"),
        }))
    }
}

/// Declares enums whose first variant is the default.
macro_rules! choices {
    ($($name:ident { $first:ident $(, $other:ident)* })*) => {$(
        #[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize)]
        #[serde(rename_all = "SCREAMING_SNAKE_CASE")]
        pub enum $name { #[default] $first, $($other),* }
    )*};
}

choices! {
    Render { FormattedValue, UnformattedValue, Formula }
    DateRender { SerialNumber, FormattedString }
    Input { Raw, UserEntered }
    Order { Ascending, Descending }
    Orientation { Normal }
    Visibility { Document, Project }
    LocationType { Spreadsheet, Sheet, Row, Column }
    Matching { IntersectingLocation, ExactLocation }
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub enum Paste {
    #[default]
    #[serde(rename = "PASTE_NORMAL")]
    Normal,
    #[serde(rename = "PASTE_VALUES")]
    Values,
    #[serde(rename = "PASTE_FORMAT")]
    Format,
    #[serde(rename = "PASTE_FORMULA")]
    Formula,
    #[serde(rename = "PASTE_DATA_VALIDATION")]
    Validation,
}

#[derive(Clone, Copy, Default, Deserialize)]
pub enum MergeType {
    #[default]
    #[serde(rename = "MERGE_ALL")]
    All,
    #[serde(rename = "MERGE_COLUMNS")]
    Columns,
    #[serde(rename = "MERGE_ROWS")]
    Rows,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub enum CommentsView {
    #[default]
    #[serde(rename = "COMMENTS_VIEW_MODE_OMITTED", alias = "COMMENTS_VIEW_MODE_UNSPECIFIED")]
    Omitted,
    #[serde(rename = "COMMENTS_VIEW_MODE_INCLUDED", alias = "COMMENTS_VIEW_MODE_DEFAULT_FOR_CURRENT_ACCESS")]
    Included,
}

/// A `DimensionRange`.
#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Lines {
    #[serde(default, skip_serializing_if = "is_default")]
    pub sheet_id: i32,
    pub dimension: Axis,
    pub start_index: Option<u32>,
    pub end_index: Option<u32>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum DataFilter {
    A1Range(String),
    GridRange(GridRange),
    DeveloperMetadataLookup(Lookup),
}

/// Declares the sub-requests. Fields after a `;` may be left out.
macro_rules! requests {
    ($($kind:ident { $($field:ident: $type:ty),*; $($optional:ident: $optional_type:ty),* })*) => {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase", rename_all_fields = "camelCase", deny_unknown_fields)]
        pub enum Request {
            $($kind { $($field: $type,)* $(#[serde(default)] $optional: $optional_type,)* },)*
            FindReplace(FindReplace),
        }

        impl Request {
            /// The variant's name, which is the JSON name but for its capital.
            pub fn kind(&self) -> &'static str {
                match self { $(Self::$kind { .. } => stringify!($kind),)* Self::FindReplace(_) => "FindReplace" }
            }
        }
    };
}

requests! {
    AddSheet { ; properties: Option<Checked<api::SheetProperties>> }
    DeleteSheet { ; sheet_id: i32 }
    DuplicateSheet { ; source_sheet_id: i32, insert_sheet_index: Option<usize>, new_sheet_id: Option<i32>, new_sheet_name: Option<String> }
    UpdateSheetProperties { properties: Checked<api::SheetProperties>, fields: Mask; }
    UpdateSpreadsheetProperties { properties: Checked<api::SpreadsheetProperties>, fields: Mask; }
    AppendDimension { dimension: Axis, length: u32; sheet_id: i32 }
    InsertDimension { range: Lines; inherit_from_before: bool }
    DeleteDimension { range: Lines; }
    MoveDimension { source: Lines; destination_index: u32 }
    UpdateDimensionProperties { range: Lines, properties: LineProperties, fields: Mask; }
    UpdateCells { fields: Mask; start: Option<Coordinate>, range: Option<GridRange>, rows: Vec<RowData> }
    AppendCells { fields: Mask; sheet_id: i32, rows: Vec<RowData> }
    RepeatCell { range: GridRange, fields: Mask; cell: CellData }
    CopyPaste { source: GridRange, destination: GridRange; paste_type: Paste, paste_orientation: Orientation }
    CutPaste { source: GridRange, destination: Coordinate; paste_type: Paste }
    PasteData { coordinate: Coordinate, data: String, delimiter: String; r#type: Paste }
    SortRange { range: GridRange, sort_specs: Vec<SortSpec>; }
    DeleteDuplicates { range: GridRange; comparison_columns: Vec<Lines> }
    InsertRange { range: GridRange, shift_dimension: Axis; }
    MergeCells { range: GridRange; merge_type: MergeType }
    UnmergeCells { range: GridRange; }
    AddTable { table: Checked<api::Table>; }
    UpdateTable { table: Checked<api::Table>, fields: Mask; }
    SetBasicFilter { filter: BasicFilter; }
    ClearBasicFilter { ; sheet_id: i32 }
    SetDataValidation { range: GridRange; rule: Option<Checked<api::DataValidationRule>>, filtered_rows_included: bool }
    AddNamedRange { named_range: NamedRange; }
    UpdateNamedRange { named_range: NamedRange, fields: Mask; }
    DeleteNamedRange { named_range_id: String; }
    AddProtectedRange { protected_range: ProtectedRange; }
    DeleteProtectedRange { ; protected_range_id: i32 }
    AddConditionalFormatRule { rule: Checked<api::ConditionalFormatRule>; index: usize }
    DeleteConditionalFormatRule { ; sheet_id: i32, index: usize }
    AddChart { chart: Checked<api::EmbeddedChart>; }
    DeleteEmbeddedObject { ; object_id: i32 }
    InsertComment { coordinate: Coordinate, content: String; }
    DeleteComment { comment_id: String; }
    CreateDeveloperMetadata { developer_metadata: NewMetadata; }
    UpdateDeveloperMetadata { data_filters: Vec<DataFilter>, developer_metadata: NewMetadata, fields: Mask; }
    DeleteDeveloperMetadata { data_filter: DataFilter; }
}
