//! How a tab looks. It is applied once, to a tab or a column that we create, and so never over a person's choices.

use google_sheets4::FieldMask;
use google_sheets4::api::{self, GridRange, SheetProperties};
use serde_json::{Value as Json, json};

use super::edits::{Origin, TabCommit};
use crate::google::ranges;
use crate::google::requests::Requests;
use crate::google::state::SpreadsheetState;
use crate::model::cell::{CellKind, Value};
use crate::model::edit::{CONFLICT, HELD, PENDING, REJECTED, STATUS};
use crate::model::grid::{Column, PlannedRow, Position, Row, Span, runs};
use crate::model::look::{Chart, Links, NOTE, PARTIAL, Shape, TOTAL};
use crate::model::stream::{FieldType, Stream};
use crate::plan::Plan;
use crate::plan::edits::Restyle;
use crate::tab::metadata::ColumnState;
use crate::tab::snapshot::{EditWarning, Snapshot};

/// How `teardown` knows our edit warnings.
pub const WARNING: &str = "Synced by sheetsync: an edit here is overwritten when the record next changes";

const GREEN: [f32; 3] = [0.85, 0.94, 0.83];
const AMBER: [f32; 3] = [1.0, 0.95, 0.8];
const RED: [f32; 3] = [0.98, 0.85, 0.83];

const STATUS_COLOURS: [(&str, [f32; 3]); 3] = [
    ("active available paid succeeded won complete", GREEN),
    (
        "draft in_transit incomplete needs_response open paused pending processing requires_action trialing under_review",
        AMBER,
    ),
    ("canceled failed incomplete_expired lost past_due uncollectible unpaid void", RED),
];

pub fn header_format() -> Json {
    json!({"textFormat": {"bold": true}, "backgroundColor": {"red": 0.93, "green": 0.94, "blue": 0.96}})
}

pub fn set_width(requests: &mut Requests, sheet: i32, column: Column, pixels: u32) {
    requests.push(api::UpdateDimensionPropertiesRequest {
        range: Some(ranges::column_span(sheet, Span::one(column))),
        properties: Some(api::DimensionProperties { pixel_size: ranges::index(pixels), ..Default::default() }),
        fields: Some(FieldMask::new(&["pixelSize"])),
        data_source_sheet_range: None,
    });
}

pub fn warn_on_edit(requests: &mut Requests, range: &GridRange) {
    let protection = api::ProtectedRange {
        range: Some(range.clone()),
        description: Some(WARNING.into()),
        warning_only: Some(true),
        ..Default::default()
    };
    requests.push(api::AddProtectedRangeRequest { protected_range: Some(protection) });
}

/// The columns that a plan adds. Each method adds one piece of their styling, which the API may refuse by itself.
pub struct NewColumns<'a> {
    part: &'a TabCommit<'a>,
    sheet: i32,
    header: PlannedRow,
    columns: Vec<(&'a ColumnState, Column)>,
}

impl<'a> NewColumns<'a> {
    pub fn of(part: &'a TabCommit<'a>) -> Option<Self> {
        let plan = part.plan;
        let new = plan
            .tags
            .iter()
            .filter(|(_, position)| part.tab.state.columns.is_empty() || plan.new_columns.contains(*position));
        let columns = new.map(|&(ordinal, position)| (&plan.state.columns[ordinal], position)).collect();
        Some(Self { part, sheet: plan.state.sheet, header: plan.header_row()?, columns })
    }

    /// The range has no end, so that it takes in the rows added later.
    fn cells(&self, position: Column) -> GridRange {
        ranges::columns(self.sheet, self.header + 1, Span::one(position))
    }

    /// A Table styles its own header.
    pub fn format_headers(&self, requests: &mut Requests) {
        for run in runs(self.columns.iter().map(|(_, position)| *position))
            .into_iter()
            .filter(|_| self.part.plan.table.is_none())
        {
            let range = ranges::block(self.sheet, Span::one(self.header), run);
            requests.format_cells(&range, Some(&header_format()), "userEnteredFormat");
        }
    }

    pub fn set_widths(&self, requests: &mut Requests) {
        for &(column, position) in &self.columns {
            set_width(requests, self.sheet, position, width(self.part.stream, column));
        }
    }

    pub fn warn_on_edit(&self, requests: &mut Requests) {
        let read_only = self.columns.iter().filter(|(_, position)| !self.part.plan.guarded.contains(position));
        read_only.for_each(|&(_, position)| warn_on_edit(requests, &self.cells(position)));
    }

    pub fn name(&self, requests: &mut Requests, spreadsheet: &mut SpreadsheetState) {
        for &(column, position) in &self.columns {
            let name = range_name(&self.part.stream.name, &column.0);
            if name.as_ref().is_some_and(|name| spreadsheet.range_names.insert(name.to_lowercase())) {
                let named_range = api::NamedRange { name, range: Some(self.cells(position)), named_range_id: None };
                requests.push(api::AddNamedRangeRequest { named_range: Some(named_range) });
            }
        }
    }

    pub fn colour(&self, requests: &mut Requests) {
        for &(ColumnState(field, _), position) in &self.columns {
            match field.as_str() {
                "status" => colour_statuses(requests, &self.cells(position), &position.a1(self.header + 1)),
                STATUS => colour_edits(requests, &self.cells(position)),
                _ => {}
            }
        }
    }

    pub fn link(&self, requests: &mut Requests, spreadsheet: &mut SpreadsheetState) {
        let stream = self.part.stream;
        let is_wanted = self.part.origin == Origin::New && stream.key.first().is_some_and(|key| key == "id");
        if let Some(links) = stream.look.links.as_ref().filter(|_| is_wanted) {
            add_links(requests, spreadsheet, self.sheet, links);
        }
    }
}

fn width(stream: &Stream, ColumnState(field, kind): &ColumnState) -> u32 {
    let by_type = match (stream.types.get(field), kind) {
        (Some(FieldType::Time), _) | (None, Some(CellKind::Time)) => 150,
        (Some(FieldType::Date), _) | (None, Some(CellKind::Date | CellKind::Money)) => 100,
        (Some(FieldType::Boolean | FieldType::Number), _) | (None, Some(CellKind::Bool | CellKind::Number)) => 80,
        _ if field == STATUS => 320,
        _ if ["status", "currency", "object", "country"].iter().any(|short| field.ends_with(short)) => 90,
        _ => 190,
    };
    by_type.max(24 + 8 * stream.label(field).chars().count().min(40) as u32)
}

/// A name takes only letters, digits, underscores and dots, and cannot start with a digit or be `true` or `false`.
fn range_name(stream: &str, field: &str) -> Option<String> {
    let plain = |letter: char| if letter.is_ascii_alphanumeric() || letter == '.' { letter } else { '_' };
    let name: String = format!("{stream}.{field}").chars().map(plain).collect();
    let is_reserved = ["true", "false"].iter().any(|word| name.to_lowercase().starts_with(word));
    let lead = if name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_') && !is_reserved {
        ""
    } else {
        "_"
    };
    (name.len() < 250).then(|| format!("{lead}{name}"))
}

fn colour_statuses(requests: &mut Requests, range: &GridRange, first_cell: &str) {
    for (statuses, colour) in STATUS_COLOURS {
        // A sum, since the separator of a function's arguments depends on the locale.
        let tests: Vec<_> = statuses.split(' ').map(|status| format!("({first_cell}=\"{status}\")")).collect();
        add_colour(requests, range, "CUSTOM_FORMULA", format!("={}", tests.join("+")), colour);
    }
}

fn colour_edits(requests: &mut Requests, range: &GridRange) {
    for (word, colour) in [(PENDING, AMBER), (HELD, AMBER), (REJECTED, RED), (CONFLICT, RED)] {
        add_colour(requests, range, "TEXT_STARTS_WITH", word.into(), colour);
    }
}

fn add_colour(requests: &mut Requests, range: &GridRange, test: &str, value: String, [red, green, blue]: [f32; 3]) {
    let value = api::ConditionValue { user_entered_value: Some(value), relative_date: None };
    let condition = api::BooleanCondition { type_: Some(test.into()), values: Some(vec![value]) };
    let colour = api::Color { red: Some(red), green: Some(green), blue: Some(blue), alpha: None };
    let format = api::CellFormat { background_color: Some(colour), ..Default::default() };
    let rule = api::ConditionalFormatRule {
        ranges: Some(vec![range.clone()]),
        boolean_rule: Some(api::BooleanRule { condition: Some(condition), format: Some(format) }),
        gradient_rule: None,
    };
    requests.push(api::AddConditionalFormatRuleRequest { rule: Some(rule), index: Some(0) });
}

/// Styles the columns that become editable, and those that cease to be.
pub fn restyle(requests: &mut Requests, plan: &Plan, snapshot: &Snapshot) {
    let (sheet, Some(header)) = (plan.state.sheet, plan.header_row()) else { return };
    for (column, step) in &plan.restyled {
        let cells = ranges::columns(sheet, header + 1, Span::one(*column));
        let label = ranges::block(sheet, Span::one(header), Span::one(*column));
        match step {
            Restyle::Editable => {
                let yellow = json!({"backgroundColor": {"red": 1.0, "green": 0.9, "blue": 0.6}});
                requests.format_cells(&label, Some(&yellow), "userEnteredFormat.backgroundColor");
                let is_ours =
                    |warning: &&EditWarning| warning.columns == Span::one(*column) && warning.description == WARNING;
                snapshot.edit_warnings.iter().filter(is_ours).for_each(|it| requests.delete_protection(Some(it.id)));
            }
            Restyle::ReadOnly => {
                requests.format_cells(&label, Some(&header_format()), "userEnteredFormat.backgroundColor");
                warn_on_edit(requests, &cells);
            }
            Restyle::Text => {
                let text = json!({"numberFormat": {"type": "TEXT"}});
                requests.format_cells(&cells, Some(&text), "userEnteredFormat.numberFormat");
            }
            Restyle::Rule(rule) => requests.set_validation(&cells, rule.as_ref()),
        }
    }
}

/// The cells under the header in column A. Unlike `A2:A`, it stays so when a row is inserted right under the header.
const IDS: &str = "INDEX(A:A;ROW(A1)+1):INDEX(A:A;ROWS(A:A))";

/// Adds a column of links, as one array formula in the header. It is not marked as ours, so people may change or
/// delete it. Every locale takes `;` between arguments, and only some take a comma.
fn add_links(
    requests: &mut Requests,
    spreadsheet: &mut SpreadsheetState,
    id: i32,
    Links { header, url_prefix }: &Links,
) {
    let Some(sheet) = spreadsheet.sheet_mut(id) else { return };
    let column = Column::FIRST + sheet.width;
    requests.insert_columns(id, Span::one(column));
    requests.format_cells(&ranges::columns(id, Row::FIRST + 1, Span::one(column)), None, "userEnteredFormat");
    let formula = format!(r#"=ARRAYFORMULA({{"{header}";IF({IDS}="";"";HYPERLINK("{url_prefix}"&{IDS};"Open"))}})"#);
    requests.values(id, Row::FIRST, column, [[&Value::Formula(formula.into())]]);
    set_width(requests, id, column, 70);
    sheet.width += 1;
}

const CHART_WIDTH: u32 = 360;
const CHART_HEIGHT: u32 = 260;
const CHART_MARGIN: u32 = 16;

/// Sets the decimals of amounts. It follows the plan's other formats, which would overwrite it.
pub fn format_amounts(requests: &mut Requests, plan: &Plan) {
    for (area, pattern) in &plan.patterns {
        let format = json!({"numberFormat": {"type": "NUMBER", "pattern": pattern}});
        let range = ranges::block(plan.state.sheet, area.rows, area.columns);
        requests.format_cells(&range, Some(&format), "userEnteredFormat.numberFormat");
    }
}

/// Styles the new reports among `parts`, and adds each chart whose data or whose tab is new.
pub fn decorate(requests: &mut Requests, spreadsheet: &mut SpreadsheetState, parts: &[&TabCommit<'_>]) {
    let new_tabs = || parts.iter().filter(|part| part.origin == Origin::New);
    for (sheet, index) in new_tabs().filter_map(|part| Some((part.plan.state.sheet, part.stream.look.report_index?))) {
        let index = ranges::index(index.min(spreadsheet.sheets.len() as u32 - 1));
        requests.update_sheet(SheetProperties { sheet_id: Some(sheet), index, ..Default::default() }, &["index"]);
        mark_lines(requests, sheet);
    }
    for part in parts {
        for chart in &part.stream.look.charts {
            let has_new_data = chart.values.iter().all(|field| part.tab.state.ordinal(field).is_none());
            if has_new_data || new_tabs().any(|new| new.stream.name == chart.shown_on) {
                add_chart(requests, spreadsheet, part, chart);
            }
        }
    }
}

/// Conditional formats follow the totals and the notes wherever they move.
fn mark_lines(requests: &mut Requests, sheet: i32) {
    let formats = [
        (TOTAL, json!({"textFormat": {"bold": true}})),
        (NOTE, json!({"textFormat": {"italic": true, "foregroundColor": {"red": 0.37, "green": 0.39, "blue": 0.41}}})),
        (PARTIAL, json!({"backgroundColor": {"red": 1.0, "green": 0.95, "blue": 0.8}})),
    ];
    for (label, format) in formats {
        let condition =
            json!({"type": "CUSTOM_FORMULA", "values": [{"userEnteredValue": format!("=$A2=\"{label}\"")}]});
        let rule = json!({
            "ranges": [ranges::rows_from(sheet, Row::FIRST + 1)],
            "booleanRule": {"condition": condition, "format": format},
        });
        requests.push(api::AddConditionalFormatRuleRequest { rule: Some(typed(rule)), index: Some(0) });
    }
}

/// Puts a chart over a new column of its own, so that it hides no cell.
fn add_chart(requests: &mut Requests, spreadsheet: &mut SpreadsheetState, data: &TabCommit<'_>, chart: &Chart) {
    let positions = data.plan.our_columns(data.tab.snapshot);
    // The ranges have no end, so that they take in the rows added later.
    let source = |field: &str| {
        let column = *positions.get(&data.plan.state.ordinal(field)?)?;
        Some(ranges::columns(data.plan.state.sheet, data.plan.header_row()?, Span::one(column)))
    };
    let mut sheets = spreadsheet.sheets.iter_mut();
    let host = sheets.find(|sheet| sheet.state.as_ref().is_some_and(|state| state.stream == chart.shown_on));
    let values = chart.values.iter().map(|field| source(field)).collect();
    let (Some(host), Some(labels), Some(values)) = (host, source(&chart.labels), values) else { return };

    let column = Column::FIRST + host.width;
    host.width += 1;
    requests.append_columns(host.id, 1);
    set_width(requests, host.id, column, CHART_WIDTH + CHART_MARGIN);
    let position = json!({"overlayPosition": {
        "anchorCell": {"sheetId": host.id, "rowIndex": 1, "columnIndex": column.index()},
        "offsetXPixels": CHART_MARGIN,
        "offsetYPixels": CHART_MARGIN / 2,
        "widthPixels": CHART_WIDTH,
        "heightPixels": CHART_HEIGHT,
    }});
    let embedded = json!({"spec": spec(chart, labels, values), "position": position});
    requests.push(api::AddChartRequest { chart: Some(typed(embedded)) });
}

fn spec(chart: &Chart, labels: GridRange, values: Vec<GridRange>) -> Json {
    let (kind, axis) = match chart.shape {
        Shape::Bars => ("BAR", "BOTTOM_AXIS"),
        Shape::Columns => ("COLUMN", "LEFT_AXIS"),
    };
    let series = |range| json!({"series": {"sourceRange": {"sources": [range]}}, "targetAxis": axis});
    let is_stacked = values.len() > 1;
    json!({"title": chart.title, "basicChart": {
        "chartType": kind,
        "legendPosition": if is_stacked { "BOTTOM_LEGEND" } else { "NO_LEGEND" },
        "stackedType": is_stacked.then_some("STACKED"),
        "headerCount": 1,
        "domains": [{"domain": {"sourceRange": {"sources": [labels]}}}],
        "series": values.iter().map(series).collect::<Vec<_>>(),
    }})
}

/// These requests nest deeply, and read better as JSON than as the crate's types.
fn typed<T: serde::de::DeserializeOwned>(json: Json) -> T {
    serde_json::from_value(json).expect("the JSON has the shape of Google's type")
}
