//! Puts the requests of one commit in order: the marker, the precondition, each tab's edits, and the bookkeeping.

use std::collections::BTreeSet;

use bytes::Bytes;
use google_sheets4::api::SheetProperties;

use super::edits::{self, Pastes};
use super::extras::{Extra, ExtraKind, Extras};
use super::inputs::{Bookkeeping, Context, Guard, News, Origin, TabCommit};
use super::precondition::Placement;
use super::reply_check::ReplyCheck;
use super::style::{self, NewColumns};
use super::{marker, notes, notices, rekey, tab_state};
use crate::error::{Error, ErrorKind, Result};
use crate::google::ranges;
use crate::google::requests::{NewSheet, Place, Requests};
use crate::google::state::{Sheet, SpreadsheetState};
use crate::model::grid::Span;
use crate::model::stream::Style;
use crate::plan::Tab;
use crate::removed::restore;
use crate::status::overview;
use crate::tab::metadata::{self, CommitStamp, TabState, Unchecked};
use crate::text::grouped;

pub struct Commit {
    pub stamp: CommitStamp,
    pub body: Bytes,
    /// How many sub-requests it has.
    pub requests: usize,
    /// The spreadsheet once the commit has landed.
    pub spreadsheet: SpreadsheetState,
    /// The index of the request that makes the marker.
    pub marker: usize,
    pub precondition: Placement,
    pub extras: Extras,
    /// It adds columns without their styling, since the API kept refusing our commits.
    pub lacks_styling: bool,
    pub checks: Vec<ReplyCheck>,
    /// The tabs that it has plans for.
    pub sheets: Vec<i32>,
    /// Whether a read of rows comes before the next try, and will show a rival's commit.
    pub follows_read: bool,
    pub returns_cells: bool,
    /// The tabs whose last status it forgets, for lack of room in the metadata.
    pub forgotten: BTreeSet<String>,
}

/// A commit in the making, with the spreadsheet as its requests so far leave it.
struct Builder<'a> {
    context: &'a Context<'a>,
    requests: Requests,
    spreadsheet: SpreadsheetState,
    marker: usize,
    extras: Extras,
}

/// Builds a commit that changes only bookkeeping and our own tabs, and so needs no guard.
pub fn build(context: &Context<'_>, bookkeeping: &Bookkeeping) -> Result<Commit> {
    let mut builder = Builder::new(context);
    let Builder { requests, spreadsheet, .. } = &mut builder;
    spreadsheet.metadata.notes.extend(bookkeeping.note.clone());
    if let Some((stage, height, width)) = bookkeeping.stage.clone() {
        let title = metadata::new_hidden_title();
        requests.add_sheet(&NewSheet { id: stage.sheet, title: &title, height, width, frozen_rows: 0, hidden: true });
        spreadsheet.put(Sheet { id: stage.sheet, title, height, width, ..Sheet::default() });
        spreadsheet.metadata.stages.push(stage);
        check_cap(context, spreadsheet)?;
    }
    if bookkeeping.clears_journals {
        clear_journals(requests, spreadsheet, &bookkeeping.shown_journals);
    }
    for &sheet in &bookkeeping.checked {
        tab_state::change_state(requests, spreadsheet, sheet, |state| state.unchecked = None);
    }
    if let Some((sheet, reviewed)) = &bookkeeping.reviewed {
        tab_state::change_state(requests, spreadsheet, *sheet, |state| state.reviewed.clone_from(reviewed));
    }
    bookkeeping.stops.iter().for_each(|stop| tab_state::record_stop(requests, spreadsheet, stop, context));
    if let Some((sheet, key)) = &bookkeeping.rekey {
        rekey::apply(requests, spreadsheet, *sheet, key, &context.stamp);
    }
    let forgotten = builder.add_news(&bookkeeping.news)?;
    Ok(Commit { forgotten, ..builder.finish(&[]) })
}

/// Builds the commit that carries out each tab's plan.
pub fn build_plans(context: &Context<'_>, parts: &[TabCommit<'_>], guard: Guard<'_>) -> Result<Commit> {
    let mut builder = Builder::new(context);
    let precondition = builder.add_precondition(guard);
    restore::mark_entries(&mut builder.requests, &mut builder.spreadsheet, parts, context.now);
    builder.resize_tabs(parts)?;
    builder.add_overview(parts);
    let mut news = Vec::new();
    let mut checks = Vec::new();
    let mut returned = Vec::new();
    for part in parts {
        let is_checked = matches!(guard, Guard::ReplyCheck) && part.origin != Origin::New;
        let check = is_checked.then(|| ReplyCheck::new(part.tab, part.plan, part.stage.is_some())).flatten();
        builder.add_part(part, guard, check.as_ref());
        if builder.is_styled(part) && part.plan.stores_changes() {
            let rows = Span::new(part.plan.header.first_data_row(), part.plan.end).len();
            news.push((part.plan.state.name.clone(), Ok(Some(rows.into()))));
        }
        returned.extend(part.tail.iter().map(|&rows| ranges::a1_rows(&part.tab.snapshot.title, rows)));
        returned.extend(check.iter().flat_map(ReplyCheck::a1_ranges));
        checks.extend(check);
    }
    let styled: Vec<_> = parts.iter().filter(|part| builder.is_styled(part) && part.plan.stores_changes()).collect();
    if let Some(first) = styled.first() {
        builder.add_extra(Extra::new(ExtraKind::Charts, &first.tab.snapshot.title), |requests, spreadsheet| {
            style::decorate(requests, spreadsheet, &styled);
        });
    }
    let forgotten = builder.add_news(&news)?;
    let lacks_styling = context.skips_optional_requests
        && parts.iter().any(|part| part.stream.options.style == Style::Rich && !part.plan.tags.is_empty());
    let follows_read = !parts.is_empty() && parts.iter().all(|part| part.origin == Origin::Ours);
    let sheets = parts.iter().map(|part| part.plan.state.sheet).collect();
    Ok(Commit { precondition, lacks_styling, checks, sheets, follows_read, forgotten, ..builder.finish(&returned) })
}

impl<'a> Builder<'a> {
    fn new(context: &'a Context<'a>) -> Self {
        let mut requests = Requests::default();
        let mut spreadsheet = context.spreadsheet.clone();
        notes::make_room_for_marker(&mut requests, &spreadsheet);
        let marker = marker::add(&mut requests, &mut spreadsheet, &context.stamp, context.now);
        drop_stages(&mut requests, &mut spreadsheet, |stage| context.unwanted_stages.contains(&stage));
        Self { context, requests, spreadsheet, marker, extras: Extras::new() }
    }

    fn add_precondition(&mut self, guard: Guard<'_>) -> Placement {
        let Guard::Precondition(precondition, staged) = guard else { return Placement::default() };
        // A comparison deletes its scratch tab, even one that was filled as a stage.
        for &scratch in staged.values() {
            self.spreadsheet.metadata.stages.retain(|stage| stage.sheet != scratch);
            self.spreadsheet.remove(scratch);
        }
        precondition.write(&mut self.requests, staged)
    }

    fn resize_tabs(&mut self, parts: &[TabCommit<'_>]) -> Result<()> {
        for part in parts {
            let id = part.plan.state.sheet;
            let (height, width) = part.plan.size(part.tab.snapshot);
            let known = self.spreadsheet.sheet(id).cloned().unwrap_or_default();
            self.spreadsheet.put(Sheet { id, title: part.tab.snapshot.title.clone(), height, width, ..known });
        }
        check_cap(self.context, &self.spreadsheet)
    }

    fn is_styled(&self, part: &TabCommit<'_>) -> bool {
        part.stream.options.style == Style::Rich && !self.context.skips_optional_requests
    }

    /// Adds an extra's requests, unless the API has refused it.
    fn add_extra(&mut self, extra: Extra, add: impl FnOnce(&mut Requests, &mut SpreadsheetState)) {
        let first = self.requests.len();
        if !self.context.omitted.contains(&extra) {
            add(&mut self.requests, &mut self.spreadsheet);
        }
        self.extras.extend((first < self.requests.len()).then_some((first..self.requests.len(), extra)));
    }

    /// The Overview comes with the first styled tab, if there is room.
    fn add_overview(&mut self, parts: &[TabCommit<'_>]) {
        let has_room =
            self.spreadsheet.cells() + overview::MIN_CELLS + 2 * parts.len() as u64 <= self.context.max_cells;
        if has_room && parts.iter().any(|part| part.origin == Origin::New && self.is_styled(part)) {
            self.add_extra(Extra::overview(), overview::create);
        }
    }

    fn add_part(&mut self, part: &TabCommit<'_>, guard: Guard<'_>, check: Option<&ReplyCheck>) {
        let TabCommit { plan, tab: Tab { snapshot, .. }, .. } = *part;
        let id = plan.state.sheet;
        let is_styled = self.is_styled(part);
        if part.origin == Origin::New {
            let (height, width) = plan.size(snapshot);
            let frozen_rows = is_styled.into();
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
        let rows_are_visible =
            matches!(guard, Guard::Precondition(precondition, _) if !precondition.bypasses_filter(id));
        self.add_extra(extra(ExtraKind::TableRange), |requests, _| edits::shorten_table(requests, plan));
        edits::write(&mut self.requests, plan, snapshot, Pastes { stage: part.stage, rows_are_visible });
        self.add_extra(extra(ExtraKind::TableRange), |requests, _| edits::resize_table(requests, plan));
        style::format_amounts(&mut self.requests, plan);
        drop_stages(&mut self.requests, &mut self.spreadsheet, |stage| Some(stage) == part.stage);
        if let Some(new) = NewColumns::of(part).filter(|_| is_styled && plan.stores_changes()) {
            self.add_extra(extra(ExtraKind::HeaderFormat), |requests, _| new.format_headers(requests));
            self.add_extra(extra(ExtraKind::Widths), |requests, _| new.set_widths(requests));
            self.add_extra(extra(ExtraKind::EditWarnings), |requests, _| new.warn_on_edit(requests));
            self.add_extra(extra(ExtraKind::NamedRanges), |requests, spreadsheet| new.name(requests, spreadsheet));
            self.add_extra(extra(ExtraKind::Colours), |requests, _| new.colour(requests));
            self.add_extra(extra(ExtraKind::Links), |requests, spreadsheet| new.link(requests, spreadsheet));
        }
        let Self { requests, spreadsheet, context, .. } = self;
        let unchecked = check.map(|check| Unchecked {
            since: context.now.as_second(),
            what: check.doubt(),
            cursor: part.tab.state.cursor.clone(),
        });
        let rows_changed = (!plan.writes_by_position()).then(|| part.tab.state.last_change());
        // The deletes may have to shrink before there is room for new tags.
        tab_state::record_state(
            requests,
            spreadsheet,
            part,
            TabState { stamp: context.stamp.clone(), rows_changed, unchecked, ..plan.state.clone() },
        );
        tab_state::tag(requests, spreadsheet, part);
        restore::tag_labelled_columns(requests, spreadsheet, plan);
        edits::rearrange(requests, id, plan);
        notices::archive_cells(requests, spreadsheet, &snapshot.title, &plan.archived, context.now);
    }

    /// Brings the notes and the Overview up to date, within the budget. Returns the tabs that it had to forget.
    fn add_news(&mut self, news: &[News]) -> Result<BTreeSet<String>> {
        let Self { context, requests, spreadsheet, .. } = self;
        if let Some(renewal) = context.renewal {
            notes::renew(requests, spreadsheet, renewal, context.now);
        }
        overview::record(spreadsheet, news, context.now);
        let forgotten = notes::fit(requests, spreadsheet, context.now);
        notes::check(spreadsheet)?;
        let shown = overview::rows(context.spreadsheet);
        if !news.is_empty() || overview::rows(spreadsheet) != shown {
            let max_cells = context.max_cells;
            self.add_extra(Extra::overview(), |requests, spreadsheet| {
                overview::write(requests, spreadsheet, shown, max_cells);
            });
        }
        Ok(forgotten)
    }

    /// Stores the spreadsheet's metadata. The reply will show the A1 ranges in `returned`.
    fn finish(self, returned: &[String]) -> Commit {
        let Self { context, mut requests, mut spreadsheet, marker, extras } = self;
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
        Commit {
            stamp: context.stamp.clone(),
            requests: requests.len(),
            body: requests.finish(returned),
            spreadsheet,
            marker,
            precondition: Placement::default(),
            extras,
            lacks_styling: false,
            checks: Vec::new(),
            sheets: Vec::new(),
            follows_read: false,
            returns_cells: !returned.is_empty(),
            forgotten: BTreeSet::new(),
        }
    }
}

fn clear_journals(requests: &mut Requests, spreadsheet: &mut SpreadsheetState, shown: &[(i32, String)]) {
    for grid in std::mem::take(&mut spreadsheet.metadata.journals).iter().filter_map(metadata::JournalRef::grid) {
        if let Some((_, title)) = shown.iter().find(|(sheet, _)| *sheet == grid.sheet) {
            let properties = SheetProperties {
                sheet_id: Some(grid.sheet),
                title: Some(title.clone()),
                hidden: Some(false),
                ..SheetProperties::default()
            };
            requests.update_sheet(properties, &["title", "hidden"]);
        } else {
            requests.delete_sheet(grid.sheet);
            spreadsheet.remove(grid.sheet);
        }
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
