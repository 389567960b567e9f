//! Puts the requests of one commit in order: the marker, the precondition, each tab's edits, and the bookkeeping.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use jiff::Timestamp;

use super::edits::{self, Origin, Pastes, TabCommit};
use super::extras::{Extra, ExtraKind, Extras};
use super::marker;
use super::notes::{self, Renewal};
use super::precondition::{Placement, Precondition};
use super::reply_check::ReplyCheck;
use super::style::{self, NewColumns};
use crate::error::{Error, ErrorKind, Result};
use crate::google::ranges;
use crate::google::requests::{NewSheet, Place, Requests};
use crate::google::state::{Sheet, SpreadsheetState, new_sheet_id};
use crate::model::cell::Value;
use crate::model::grid::{Column, Row};
use crate::model::stream::Style;
use crate::plan::Tab;
use crate::tab::metadata::{self, CommitStamp, SelfTestResult, Stage, TabState, Unchecked};
use crate::tab::rowmap::Header;
use crate::text::grouped;

/// One `batchUpdate`, ready to send.
pub struct Commit {
    pub stamp: CommitStamp,
    pub body: Bytes,
    /// How many sub-requests the body has.
    pub requests: usize,
    /// The spreadsheet once the commit has landed.
    pub spreadsheet: SpreadsheetState,
    /// The index of the request that makes the marker.
    pub marker: usize,
    pub contents: Contents,
    /// The tabs whose last status the commit forgets, for lack of room in the metadata.
    pub forgotten: BTreeSet<String>,
}

/// What the sender must know of a commit, to act on its reply or its refusal.
#[derive(Default)]
pub struct Contents {
    pub precondition: Placement,
    pub extras: Extras,
    /// The commit adds columns without their styling, since the API kept refusing our commits.
    pub lacks_styling: bool,
    pub checks: Vec<ReplyCheck>,
    /// The tabs that the commit has plans for.
    pub plans: Vec<(i32, Origin)>,
    /// The A1 ranges that the reply will show.
    pub returned: Vec<String>,
    /// The titles of the tabs into which stages are pasted, and how many cells that takes in all.
    pub pasted: (Vec<String>, u64),
}

impl Contents {
    /// Whether another try starts with a read of all the tabs concerned, which would show a rival's commit.
    pub fn is_retried_after_a_read(&self) -> bool {
        !self.plans.is_empty() && self.plans.iter().all(|(_, origin)| *origin == Origin::Ours)
    }
}

/// What keeps a commit from doing harm if the tabs have changed since they were read.
pub enum Guard {
    Precondition(Precondition),
    /// The fallback checks the reply afterwards.
    ReplyCheck,
    NotNeeded,
}

/// What every commit is built from.
pub struct Context<'a> {
    /// The spreadsheet before the commit.
    pub spreadsheet: &'a SpreadsheetState,
    pub unwanted_stages: &'a BTreeSet<i32>,
    pub stamp: CommitStamp,
    pub self_test: Option<SelfTestResult>,
    pub renewal: Option<&'a Renewal>,
    pub now: Timestamp,
    pub max_cells: u64,
    /// The API keeps refusing our commits, perhaps for a cap lower than `max_cells`.
    pub is_simplified: bool,
    /// The extras that the API has refused.
    pub omitted: &'a BTreeSet<Extra>,
}

/// A commit in the making. A feature adds its own requests, and records their effect in `spreadsheet`.
pub struct Draft<'a> {
    pub context: Context<'a>,
    pub requests: Requests,
    /// The spreadsheet as the requests so far leave it.
    pub spreadsheet: SpreadsheetState,
    marker: usize,
    contents: Contents,
}

impl<'a> Draft<'a> {
    /// Starts with the marker, and with the removal of unwanted stages.
    pub fn new(context: Context<'a>) -> Self {
        let mut requests = Requests::default();
        let mut spreadsheet = context.spreadsheet.clone();
        notes::make_room_for_marker(&mut requests, &spreadsheet);
        let marker = marker::add(&mut requests, &mut spreadsheet, &context.stamp, context.now);
        drop_stages(&mut requests, &mut spreadsheet, |stage| context.unwanted_stages.contains(&stage));
        Self { context, requests, spreadsheet, marker, contents: Contents::default() }
    }

    /// How many cells the spreadsheet can still take. That is unknown once the API keeps refusing our commits.
    pub fn free_cells(&self) -> Option<u64> {
        (!self.context.is_simplified).then(|| self.context.max_cells.saturating_sub(self.spreadsheet.cells()))
    }

    /// Changes a tab's state and keeps its stamp, since no row has changed.
    pub fn update_tab(&mut self, sheet: i32, change: impl FnOnce(&mut TabState)) {
        if let Some(Sheet { state: Some(state), state_id: Some(id), .. }) = self.spreadsheet.sheet_mut(sheet) {
            change(state);
            self.requests.update_metadata(*id, &metadata::encode(state));
        }
    }

    /// Adds a visible tab that holds `rows`, under `title` or the nearest one that is free. Returns its id.
    pub fn add_tab(&mut self, title: &str, rows: &[Vec<Value>], frozen_rows: u32) -> i32 {
        let (id, title) = (new_sheet_id(), self.spreadsheet.free_title(title));
        let (height, width) = (rows.len() as u32 + frozen_rows, rows[0].len() as u32);
        self.requests.add_sheet(&NewSheet { id, title: &title, height, width, frozen_rows, hidden: false });
        self.requests.values(id, Row::FIRST, Column::FIRST, rows);
        self.spreadsheet.put(Sheet { id, title, height, width, ..Sheet::default() });
        id
    }

    pub fn add_stage(&mut self, stage: Stage, (height, width): (u32, u32)) -> Result<()> {
        let (id, title) = (stage.sheet, metadata::new_hidden_title());
        self.requests.add_sheet(&NewSheet { id, title: &title, height, width, frozen_rows: 0, hidden: true });
        self.spreadsheet.put(Sheet { id, title, height, width, ..Sheet::default() });
        self.spreadsheet.metadata.stages.push(stage);
        check_cap(&self.context, &self.spreadsheet)
    }

    pub fn drop_stage(&mut self, sheet: i32) {
        drop_stages(&mut self.requests, &mut self.spreadsheet, |stage| stage == sheet);
    }

    /// Fails if the requests so far take the spreadsheet past its cap.
    pub fn check_cap(&self) -> Result<()> {
        check_cap(&self.context, &self.spreadsheet)
    }

    /// Adds an extra's requests, unless the API has refused it.
    pub fn add_extra(&mut self, extra: Extra, add: impl FnOnce(&mut Requests, &mut SpreadsheetState)) {
        let first = self.requests.len();
        if !self.context.omitted.contains(&extra) {
            add(&mut self.requests, &mut self.spreadsheet);
        }
        self.contents.extras.extend((first < self.requests.len()).then_some((first..self.requests.len(), extra)));
    }

    /// `staged` has the scratch tabs that were filled ahead, by the digest of their comparison.
    pub fn add_precondition(&mut self, guard: &Guard, staged: &BTreeMap<u64, i32>) {
        let Guard::Precondition(precondition) = guard else { return };
        // A comparison deletes its scratch tab, even one that was filled as a stage.
        for &scratch in staged.values() {
            self.spreadsheet.metadata.stages.retain(|stage| stage.sheet != scratch);
            self.spreadsheet.remove(scratch);
        }
        self.contents.precondition = precondition.write(&mut self.requests, staged);
    }

    /// Counts the cells that all the plans will take, and fails if that passes the cap.
    pub fn reserve_cells(&mut self, parts: &[TabCommit<'_>]) -> Result<()> {
        for part in parts {
            let id = part.plan.state.sheet;
            let (height, width) = part.plan.size(part.tab.snapshot);
            let known = self.spreadsheet.sheet(id).cloned().unwrap_or_default();
            self.spreadsheet.put(Sheet { id, title: part.tab.snapshot.title.clone(), height, width, ..known });
        }
        check_cap(&self.context, &self.spreadsheet)
    }

    pub fn is_styled(&self, part: &TabCommit<'_>) -> bool {
        part.stream.options.style == Style::Rich && !self.context.is_simplified
    }

    /// Carries out one tab's plan.
    pub fn add_plan(&mut self, part: &TabCommit<'_>, guard: &Guard) {
        let TabCommit { plan, tab: Tab { snapshot, .. }, .. } = *part;
        let id = plan.state.sheet;
        let is_styled = self.is_styled(part);
        if part.origin == Origin::New {
            let ((height, width), frozen_rows) = (plan.size(snapshot), is_styled.into());
            self.requests.add_sheet(&NewSheet {
                id,
                title: &snapshot.title,
                height,
                width,
                frozen_rows,
                hidden: false,
            });
        } else {
            edits::grow(&mut self.requests, plan, snapshot);
        }

        let extra = |kind| Extra::new(kind, &snapshot.title);
        let rows_are_visible = matches!(guard, Guard::Precondition(precondition) if !precondition.bypasses_filter(id));
        self.add_extra(extra(ExtraKind::TableRange), |requests, _| edits::shorten_table(requests, plan));
        edits::write(&mut self.requests, plan, snapshot, Pastes { stage: part.stage, rows_are_visible });
        self.add_extra(extra(ExtraKind::TableRange), |requests, _| edits::resize_table(requests, plan));
        self.add_extra(extra(ExtraKind::FilterRange), |requests, _| edits::widen_filter(requests, plan));
        style::format_amounts(&mut self.requests, plan);
        part.stage.into_iter().for_each(|stage| self.drop_stage(stage));
        if let Some(new) = NewColumns::of(part).filter(|_| is_styled && plan.stores_changes()) {
            self.add_extra(extra(ExtraKind::HeaderFormat), |requests, _| new.format_headers(requests));
            self.add_extra(extra(ExtraKind::Widths), |requests, _| new.set_widths(requests));
            self.add_extra(extra(ExtraKind::EditWarnings), |requests, _| new.warn_on_edit(requests));
            self.add_extra(extra(ExtraKind::NamedRanges), |requests, spreadsheet| new.name(requests, spreadsheet));
            self.add_extra(extra(ExtraKind::Colours), |requests, _| new.colour(requests));
            self.add_extra(extra(ExtraKind::Links), |requests, spreadsheet| new.link(requests, spreadsheet));
        }

        self.add_extra(extra(ExtraKind::Editable), |requests, _| style::restyle(requests, plan, snapshot));

        let is_checked = matches!(guard, Guard::ReplyCheck) && part.origin != Origin::New;
        let check = is_checked.then(|| ReplyCheck::new(part.tab, plan, part.stage.is_some())).flatten();
        let unchecked = check.as_ref().map(|check| Unchecked {
            since: self.context.now.as_second(),
            what: check.doubt(),
            cursor: part.tab.state.cursor.clone(),
        });
        let rows_changed = (!plan.writes_by_position()).then(|| part.tab.state.last_change());
        let state = TabState { stamp: self.context.stamp.clone(), rows_changed, unchecked, ..plan.state.clone() };
        record_state(&mut self.requests, &mut self.spreadsheet, part, state);
        tag(&mut self.requests, &mut self.spreadsheet, part);
        edits::rearrange(&mut self.requests, plan, snapshot);
        self.list_plan(part, check);
    }

    fn list_plan(&mut self, part: &TabCommit<'_>, check: Option<ReplyCheck>) {
        let (plan, title, contents) = (part.plan, &part.tab.snapshot.title, &mut self.contents);
        contents.plans.push((plan.state.sheet, part.origin));
        contents.lacks_styling |=
            self.context.is_simplified && part.stream.options.style == Style::Rich && !plan.tags.is_empty();
        contents.returned.extend(part.tail.iter().map(|&rows| ranges::a1_rows(title, rows)));
        contents.returned.extend(check.iter().flat_map(ReplyCheck::a1_ranges));
        contents.checks.extend(check);
        if part.stage.is_some() {
            contents.pasted.0.push(title.clone());
            contents.pasted.1 += (plan.placed.len() * plan.state.columns.len()) as u64;
        }
    }

    /// Adds the charts of the plans' streams. A chart needs the tab of its data, so this follows all the plans.
    pub fn add_charts(&mut self, parts: &[TabCommit<'_>]) {
        let styled: Vec<_> = parts.iter().filter(|part| self.is_styled(part) && part.plan.stores_changes()).collect();
        if let Some(first) = styled.first() {
            self.add_extra(Extra::new(ExtraKind::Charts, &first.tab.snapshot.title), |requests, spreadsheet| {
                style::decorate(requests, spreadsheet, &styled);
            });
        }
    }

    /// Brings the notes within their budget, and stores the spreadsheet's entry.
    pub fn finish(self) -> Result<Commit> {
        let Self { context, mut requests, mut spreadsheet, marker, contents } = self;
        if let Some(renewal) = context.renewal {
            notes::renew(&mut requests, &mut spreadsheet, renewal, context.now);
        }
        let forgotten = notes::fit(&mut requests, &mut spreadsheet, context.now);
        notes::check(&spreadsheet)?;

        // Without a current list of the tabs, one that a rival has made would look deleted.
        let unlisted = if spreadsheet.listed_at.is_some() { 0 } else { spreadsheet.metadata.tabs };
        spreadsheet.metadata.tabs = spreadsheet.tabs().count().max(unlisted);
        spreadsheet.metadata.sequence = context.stamp.sequence;
        spreadsheet.metadata.self_test = context.self_test;
        match spreadsheet.metadata_id {
            Some(id) => requests.update_metadata(id, &metadata::encode(&spreadsheet.metadata)),
            None => {
                let id = *spreadsheet.metadata_id.insert(spreadsheet.metadata.new_tag_id());
                requests.create_metadata(
                    id,
                    metadata::SPREADSHEET,
                    metadata::encode(&spreadsheet.metadata),
                    Place::Spreadsheet,
                );
            }
        }
        Ok(Commit {
            stamp: context.stamp,
            requests: requests.len(),
            body: requests.finish(&contents.returned),
            spreadsheet,
            marker,
            contents,
            forgotten,
        })
    }
}

fn drop_stages(requests: &mut Requests, spreadsheet: &mut SpreadsheetState, is_done: impl Fn(i32) -> bool) {
    for stage in spreadsheet.metadata.stages.extract_if(.., |stage| is_done(stage.sheet)) {
        requests.delete_sheet(stage.sheet);
        spreadsheet.sheets.retain(|sheet| sheet.id != stage.sheet);
    }
}

/// A spreadsheet that is over the cap already may still shrink, or stay as large as it is.
fn check_cap(context: &Context<'_>, after: &SpreadsheetState) -> Result<()> {
    let held = context.spreadsheet.cells();
    let wanted = after.cells();
    if wanted <= held.max(context.max_cells) {
        return Ok(());
    }
    let grown =
        after.sheets.iter().filter(|sheet| sheet.cells() > context.spreadsheet.sheet(sheet.id).map_or(0, Sheet::cells));
    let sizes = grown
        .map(|sheet| format!("{:?} to {} rows by {} columns", sheet.title, grouped(sheet.height.into()), sheet.width));
    let [held, added, wanted, cap] = [held, wanted - held, wanted, context.max_cells].map(grouped);
    let sums = format!("{held} cells + {added} more = {wanted}, over the cap of {cap} (`max_cells`)");
    Err(Error::new(
        ErrorKind::Sheet,
        format!("growing tab {} would take the spreadsheet from {sums}", crate::text::list_truncated(sizes)),
    )
    .advise(
        "Empty cells count too. Delete unused rows, columns and tabs, send fewer fields, or use another spreadsheet.",
    ))
}

/// Marks a column as that of the field with this ordinal.
pub fn tag_column(
    requests: &mut Requests,
    spreadsheet: &mut SpreadsheetState,
    tab: i32,
    column: Column,
    ordinal: usize,
) {
    let (id, value) = (spreadsheet.metadata.new_tag_id(), metadata::column_tag(tab, ordinal));
    requests.create_metadata(id, metadata::COLUMN, value, Place::Column(tab, column));
}

fn tag(requests: &mut Requests, spreadsheet: &mut SpreadsheetState, part: &TabCommit<'_>) {
    let id = part.plan.state.sheet;
    let adopted = part.tab.snapshot.positions.iter().filter(|_| part.origin == Origin::Adopted);
    for (ordinal, position) in
        adopted.map(|(&ordinal, &position)| (ordinal, position)).chain(part.plan.tags.iter().copied())
    {
        tag_column(requests, spreadsheet, id, position, ordinal);
    }
    if let (Header::Untagged(_), Some(row)) = (part.plan.header, part.plan.header_row()) {
        if part.origin == Origin::Ours {
            requests.delete_metadata(ranges::by_lookup(ranges::on_tab(id, metadata::HEADER, None)));
        }

        requests.create_metadata(
            spreadsheet.metadata.new_tag_id(),
            metadata::HEADER,
            metadata::header_tag(id),
            Place::Row(id, row),
        );
    }
}

fn record_state(
    requests: &mut Requests,
    spreadsheet: &mut SpreadsheetState,
    part: &TabCommit<'_>,
    mut state: TabState,
) {
    let mut sheet = spreadsheet.sheet(state.sheet).cloned().unwrap_or_default();
    state.stop.take_if(|stop| stop.notice.is_some_and(|notice| spreadsheet.sheet(notice).is_none()));
    // A resync has mended the tab, so its notice goes.
    let old_notice = part.tab.state.stop.as_ref().and_then(|stop| stop.notice);
    if let Some(notice) = old_notice.filter(|&notice| state.stop.is_none() && spreadsheet.sheet(notice).is_some()) {
        requests.delete_sheet(notice);
        spreadsheet.remove(notice);
    }
    match sheet.state_id {
        Some(id) => requests.update_metadata(id, &metadata::encode(&state)),
        None => {
            let id = *sheet.state_id.insert(spreadsheet.metadata.new_tag_id());
            requests.create_metadata(id, metadata::TAB, metadata::encode(&state), Place::Tab(state.sheet));
        }
    }
    spreadsheet.put(Sheet { state: Some(state), ..sheet });
}
