//! Gives each field of a batch a column, and keeps each column's kind. New columns are inserted, so they never take
//! a person's.

use std::collections::BTreeMap;

use super::columns::{Columns, sent_fields, wanted_fields};
use super::edits::{Edit, FormatRange, Plan, Tab};
use super::header;
use crate::error::{Error, ErrorKind, Result};
use crate::model::batch::{Chain, Intent};
use crate::model::cell::{Cell, CellKind, EMPTY_ROW, RowCells, Value};
use crate::model::grid::{Column, Row, Span};
use crate::model::notation::{Notation, Unit};
use crate::model::stream::Stream;
use crate::tab::metadata::{self, ColumnState, TAB_CHARACTERS, TabState};
use crate::tab::records::normalize_header;
use crate::tab::snapshot::Snapshot;

/// Adds to `plan` the columns, header cells and number formats that the batch needs.
pub fn plan_columns(
    stream: &Stream,
    intent: Intent,
    tab: Tab<'_>,
    chains: &[Chain],
    header: Row,
    plan: &mut Plan,
) -> Result<Columns> {
    let mut planner = ColumnPlanner {
        stream,
        tab,
        header,
        replaces: intent == Intent::Replace,
        keeps_old_rows: tab.map.keys_end() > header + 1 && intent != Intent::Replace,
        positions: tab.snapshot.positions.clone(),
        added: Span::with_len(first_free_column(tab.snapshot), 0),
        plan,
    };
    planner.record_zone_and_accounts()?;
    let wanted = wanted_fields(stream, chains);
    check_count(wanted.len())?;
    if !tab.state.unmatched.is_empty() && sent_fields(chains).next().is_some() {
        planner.adopt_unmatched_headers(wanted.iter().map(|(field, _)| *field));
    }
    for (field, kind) in wanted {
        let ordinal = planner.find_or_add(field);
        if let Some(kind) = kind {
            planner.check_key_kind(ordinal, kind)?;
            planner.check_units(ordinal, kind)?;
            planner.update_kind(ordinal, kind);
        }
    }
    planner.insert_added();
    planner.label_blank_headers();
    remember(stream, &planner.positions, header, planner.plan);
    check_room(&planner.plan.state)?;
    Ok(Columns::new(&planner.plan.state, &planner.positions))
}

struct ColumnPlanner<'a> {
    stream: &'a Stream,
    tab: Tab<'a>,
    header: Row,
    /// Every cell of ours is rewritten.
    replaces: bool,
    /// The tab has rows that new ones must agree with. Under `replace` none is left.
    keeps_old_rows: bool,
    /// Where each of our columns is, by its ordinal.
    positions: BTreeMap<usize, Column>,
    /// The columns that this plan starts to use.
    added: Span<Column>,
    plan: &'a mut Plan,
}

impl ColumnPlanner<'_> {
    fn record_zone_and_accounts(&mut self) -> Result<()> {
        let old = self.tab.state;
        self.plan.state.zone = self.stream.zone_name();
        if !self.stream.accounts.is_empty() {
            self.plan.state.accounts.clone_from(&self.stream.accounts);
        }
        if let Some(zone) = old.other_zone(self.stream).filter(|_| self.keeps_old_rows) {
            return Err(mixed_units(format!("its times are on the clock of {zone}"), &format!("timezone: {zone}")));
        }
        Ok(())
    }

    /// A tab that was adopted before its fields were known has headers that the first records may match.
    fn adopt_unmatched_headers<'f>(&mut self, fields: impl Iterator<Item = &'f str>) {
        let old = self.tab.state;
        let may_match = |field: &&str| {
            old.ordinal(field).is_none() && old.unmatched.contains(&normalize_header(self.stream.label(field)))
        };
        let fields: Vec<_> = fields.filter(may_match).collect();
        let matches = header::match_headers(self.stream, &fields, self.tab.snapshot, self.header);
        for (state, position) in matches.into_iter().flatten() {
            self.tag(self.plan.state.columns.len(), position);
            self.plan.state.columns.push(state);
        }
        self.plan.state.unmatched.clear();
    }

    fn tag(&mut self, ordinal: usize, position: Column) {
        self.positions.insert(ordinal, position);
        self.plan.tags.push((ordinal, position));
    }

    /// Returns the field's ordinal. A field that is new, or whose column was deleted, gets the next free column.
    fn find_or_add(&mut self, field: &str) -> usize {
        let ordinal = self.plan.state.ordinal(field).unwrap_or_else(|| {
            self.plan.state.columns.push(ColumnState(field.into(), None));
            self.plan.state.columns.len() - 1
        });
        if self.positions.contains_key(&ordinal) {
            return ordinal;
        }
        if ordinal < self.tab.state.columns.len() {
            self.plan.warnings.push(format!(
                "the column of field {field:?} was deleted, so it is added again; older rows stay blank there until a resync"
            ));
            self.plan.state.columns[ordinal].1 = None;
        }
        self.tag(ordinal, self.added.end);
        self.added.end = self.added.end + 1;
        ordinal
    }

    /// Refuses keys that turn from dates into something else or back, since no row would match them.
    fn check_key_kind(&self, ordinal: usize, sent: CellKind) -> Result<()> {
        match &self.plan.state.columns[ordinal] {
            ColumnState(field, Some(held))
                if ordinal < self.stream.key.len() && is_temporal(*held) != is_temporal(sent) =>
            {
                Err(key_changes_type(field, *held))
            }
            _ => Ok(()),
        }
    }

    /// Refuses to mix major and minor units of money in one column.
    fn check_units(&self, ordinal: usize, sent: CellKind) -> Result<()> {
        let ColumnState(field, held) = &self.plan.state.columns[ordinal];
        let position = self.positions[&ordinal];
        let holds_amounts = || {
            held.is_some_and(|held| held != CellKind::Text)
                || self
                    .tab
                    .snapshot
                    .below(self.header)
                    .any(|(_, cells)| matches!(cells.value(position), Value::Number(_)))
        };
        if !(self.plan.state.columns[ordinal].changes_unit(sent)
            && self.keeps_old_rows
            && !self.added.contains(position)
            && holds_amounts())
        {
            return Ok(());
        }
        let (old, setting) = match (held, sent) {
            (None, _) => ("unknown", "money: minor"),
            (_, CellKind::Money) => ("minor", "money: minor"),
            _ => ("major", "money: major"),
        };
        Err(mixed_units(format!("column {field:?} holds amounts in {old} units"), setting))
    }

    /// Times stay in one form unless every cell is rewritten. Other kinds widen to text, or follow `types`.
    fn update_kind(&mut self, ordinal: usize, sent: CellKind) {
        let changes_unit = self.plan.state.columns[ordinal].changes_unit(sent);
        let ColumnState(field, held) = &mut self.plan.state.columns[ordinal];
        let takes_sent_kind = match *held {
            None => true,
            Some(_) if self.replaces => true,
            Some(_) if sent == CellKind::Money || (changes_unit && !self.keeps_old_rows) => true,
            Some(CellKind::Money) => false,
            Some(held) if is_temporal(held) || is_temporal(sent) => false,
            Some(_) => sent == CellKind::Text || self.stream.types.contains_key(field),
        };
        if !takes_sent_kind || *held == Some(sent) {
            return;
        }
        let old_format = held.replace(sent).and_then(CellKind::format);
        if sent.format() != old_format {
            let top = self.plan.as_planned(self.header) + 1;
            self.plan.formats.push(FormatRange {
                column: self.positions[&ordinal],
                top,
                end: None,
                format: sent.format(),
            });
        }
    }

    /// Our first columns in a tab use the empty ones that its grid has. Later ones are always inserted.
    fn insert_added(&mut self) {
        let reusable = if self.tab.state.columns.is_empty() { self.tab.snapshot.width } else { 0 };
        let first_inserted = Column::FIRST + reusable;
        self.plan.new_columns = Span::new(self.added.start.max(first_inserted), self.added.end.max(first_inserted));
    }

    fn label_blank_headers(&mut self) {
        let labels = self.tab.snapshot.rows.get(&self.header).unwrap_or(&EMPTY_ROW);
        let label = |ordinal: usize| Value::text(self.stream.label(&self.plan.state.columns[ordinal].0));
        let blank = self.positions.iter().filter(|(_, position)| labels.value(**position).is_blank());
        let mut values: Vec<_> = blank.map(|(&ordinal, &position)| (position, label(ordinal))).collect();
        values.sort_by_key(|(position, _)| *position);
        if !values.is_empty() {
            self.plan.edits.push(Edit { row: self.plan.as_planned(self.header), values, ..Edit::default() });
        }
    }
}

fn is_temporal(kind: CellKind) -> bool {
    matches!(kind, CellKind::Time | CellKind::Date)
}

fn first_free_column(snapshot: &Snapshot) -> Column {
    let is_used = |(_, cell): &(Column, &Cell)| !cell.value.is_blank() || cell.spilled || cell.note().is_some();
    let used = snapshot.rows.values().flat_map(RowCells::cells).filter(is_used).map(|(column, _)| column);
    used.chain(snapshot.positions.values().copied()).max().map_or(Column::FIRST, |last| last + 1)
}

fn mixed_units(held: String, setting: &str) -> Error {
    Error::new(ErrorKind::Config, format!("{held}, and new rows would not be"))
        .advise(format!("Keep `{setting}`, reload the tab once in mode `replace`, or point `tab` at a new tab."))
}

/// Refuses, before each is looked up among the others, more columns than their tags alone have room for.
fn check_count(columns: usize) -> Result<()> {
    if columns * metadata::COLUMN.len() <= metadata::TAB_CHARACTERS {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Sheet, format!("a tab has too little metadata to mark {columns} columns as ours"))
        .advise("Send fewer fields, or fields with shorter names."))
}

fn check_room(state: &TabState) -> Result<()> {
    let needed = state.characters();
    let allowed = metadata::TAB_CHARACTERS;
    if needed <= allowed {
        return Ok(());
    }
    let problem = format!(
        "marking its {} columns as ours takes {needed} characters of metadata, and a tab has {allowed}",
        state.columns.len()
    );
    Err(Error::new(ErrorKind::Sheet, problem).advise("Send fewer fields, or fields with shorter names."))
}

fn key_changes_type(field: &str, held: CellKind) -> Error {
    let (holds, wanted) = match held {
        CellKind::Time => ("times", "time"),
        CellKind::Date => ("dates", "date"),
        CellKind::Number | CellKind::Money => ("numbers", "number"),
        CellKind::Text | CellKind::Bool => ("text", "text"),
    };
    Error::new(
        ErrorKind::Sheet,
        format!("the key column {field:?} holds {holds}, which the input's keys would not match"),
    )
    .advise(format!("Set `types: {{{field}: {wanted}}}` for the stream, or point `tab` at a new tab."))
}

/// A format is set only when the unit changes, so a person's later choice stands.
pub fn remember(stream: &Stream, positions: &BTreeMap<usize, Column>, header: Row, plan: &mut Plan) {
    for (field, notation) in &stream.notations {
        let Some(ordinal) = plan.state.ordinal(field) else { continue };
        let Some(&column) = positions.get(&ordinal) else { continue };
        let old = plan.state.notations.remove(field).unwrap_or_default();
        if *notation != Notation::default() {
            plan.state.notations.insert(field.clone(), notation.clone());
        }
        let old_unit = old.unit.filter(|_| !plan.tags.iter().any(|(tagged, _)| *tagged == ordinal));
        let has_own_format = plan.state.columns[ordinal].1.and_then(CellKind::format).is_some();
        if notation.unit != old_unit && !has_own_format {
            let top = plan.as_planned(header) + 1;
            plan.formats.push(FormatRange { column, top, end: None, format: notation.unit.as_ref().map(Unit::format) });
        }
    }
    if !plan.state.notations.is_empty() && plan.state.characters() > TAB_CHARACTERS {
        plan.state.notations.clear();
        plan.warnings.push("the tab has too many columns to remember their decimal marks and date orders".into());
    }
}
