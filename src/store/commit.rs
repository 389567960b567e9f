//! Builds one atomic commit for all tabs: the marker, the journal, the edits and the bookkeeping. It sends nothing.

use std::collections::BTreeSet;

use bytes::Bytes;
use jiff::Timestamp;
use serde_json::json;

use super::book::{Book, Sheet};
use super::journal::JournalTab;
use super::looks::{self, overview};
use super::requests::{self, Lines, NewSheet, Place, Requests};
use super::{edits, notices};
use crate::error::{Error, Kind, Result};
use crate::guard::{Entry, Journal, Proof, Reach};
use crate::ledger::{self, Damage, FlushId, JournalGrid, JournalRef, Kept, Marker, Stage, Stamp, Verdict};
use crate::plan::{Plan, Tab};
use crate::rowmap::Header;
use crate::snapshot::runs;
use crate::stream::{Stream, Style};
use crate::wording::grouped;

/// Longer than a request can be stalled, so that none can land under an id that was freed.
const MARKER_SECONDS: i64 = 600;
/// Kept whatever their age, in case clocks differ; and the most, which take half of the spreadsheet's metadata.
const MARKERS: std::ops::RangeInclusive<usize> = 8..=500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Ours,
    New,
    Adopted,
}

pub struct Part<'a> {
    pub origin: Origin,
    pub tab: Tab<'a>,
    pub plan: &'a Plan,
    /// `None` for a repair.
    pub stream: Option<&'a Stream>,
    /// The tab that holds the values of the plan's placed rows.
    pub stage: Option<i32>,
}

/// What a commit does beside its plans.
#[derive(Default)]
pub struct Extras {
    pub verdict: Option<Verdict>,
    /// A tab and the harm done to it.
    pub damage: Option<(i32, String)>,
    /// A tab whose adoption is taken back.
    pub disown: Option<i32>,
    pub note: Option<(String, serde_json::Value)>,
    /// A tab and its new key.
    pub rekey: Option<(i32, Vec<String>)>,
    /// For the Overview.
    pub news: Vec<overview::News>,
    /// A stage to make, with its height and width.
    pub stage: Option<(Stage, u32, u32)>,
}

pub struct Context<'a> {
    pub book: &'a Book,
    /// Flushes and tabs whose journal is no longer needed.
    pub cleared: &'a BTreeSet<(FlushId, i32)>,
    pub unwanted_stages: &'a BTreeSet<i32>,
    pub sequence: u64,
    pub now: Timestamp,
    pub max_cells: u64,
    /// The API keeps refusing our commits, perhaps for a cap lower than `max_cells`.
    pub bare: bool,
}

impl Context<'_> {
    /// The cap for what a commit can do without.
    fn room_for_extras(&self) -> u64 {
        if self.bare { 0 } else { self.max_cells }
    }
}

pub struct Commit {
    pub stamp: Stamp,
    pub body: Bytes,
    /// The spreadsheet once the commit has landed.
    pub book: Book,
    pub journal: Journal,
    /// `None` if the spreadsheet has no room for one.
    pub journal_tab: Option<JournalTab>,
    pub returns_cells: bool,
}

pub fn build(context: &Context<'_>, parts: &[Part<'_>], extras: &Extras) -> Result<Commit> {
    build_in(Requests::default(), context, parts, extras)
}

pub fn build_in<'a>(
    mut requests: Requests,
    context: &Context<'_>,
    parts: &[Part<'a>],
    extras: &Extras,
) -> Result<Commit> {
    let stamp = Stamp { sequence: context.sequence, flush: ledger::new_flush_id() };
    let mut book = context.book.clone();
    book.ledger.notes.extend(extras.note.clone());
    mark(&mut requests, &mut book, &stamp, context.now, extras.verdict.clone());
    drop_cleared_journals(&mut requests, &mut book, context.cleared);
    drop_stages(&mut requests, &mut book, |stage| context.unwanted_stages.contains(&stage));
    if let Some((stage, height, width)) = extras.stage.clone() {
        let title = format!("{}{}", ledger::HIDDEN_TAB, ledger::new_flush_id());
        requests.add_sheet(&NewSheet { id: stage.sheet, title: &title, height, width, frozen_rows: 0, hidden: true });
        book.put(Sheet { id: stage.sheet, title, height, width, ..Sheet::default() });
        book.ledger.stages.push(stage);
    }
    for part in parts {
        let (id, (height, width)) = (part.plan.state.sheet, part.plan.size(part.tab.snapshot));
        let known = book.sheet(id).cloned().unwrap_or_default();
        book.put(Sheet { id, title: part.tab.snapshot.title.clone(), height, width, ..known });
    }
    // A repair must be tried whatever it takes.
    if extras.verdict.is_none() {
        check_cap(context, &book)?;
    }

    let (journal, journal_tab) = choose_journal(context, &book, parts, extras, &stamp.flush);
    journal_tab.iter().for_each(|tab| tab.create(&mut requests));
    if !journal.entries.is_empty() {
        let kept = journal_tab
            .as_ref()
            .map_or_else(|| Kept::Here(ledger::encode(&journal.brief())), |tab| Kept::Tab(tab.grid));
        let tabs = journal.entries.iter().map(|entry| entry.sheet).collect();
        book.ledger.journals.push(JournalRef { flush: stamp.flush.clone(), tabs, kept });
    }
    let mut returned: Vec<_> = journal_tab.iter().filter_map(|tab| tab.evidence()).collect();
    let styled = |part: &Part<'a>| part.stream.filter(|stream| stream.style == Style::Rich && !context.bare);
    let has_room = book.cells()
        + journal_tab.as_ref().map_or(0, |tab| tab.grid.cells())
        + overview::LEAST_CELLS
        + 2 * parts.len() as u64
        <= context.max_cells;
    if has_room && parts.iter().any(|part| part.origin == Origin::New && styled(part).is_some()) {
        overview::create(&mut requests, &mut book);
    }
    let mut news = extras.news.clone();
    for part in parts {
        let (id, plan, snapshot) = (part.plan.state.sheet, part.plan, part.tab.snapshot);
        if part.origin == Origin::New {
            let (height, width) = plan.size(snapshot);
            let frozen_rows = styled(part).is_some().into();
            requests.add_sheet(&NewSheet { id, title: &snapshot.title, height, width, frozen_rows, hidden: false });
        } else {
            edits::grow(&mut requests, id, plan);
        }
        let entry = journal.entries.iter().enumerate().find(|(_, entry)| entry.sheet == id);
        let copies = entry.and_then(|(at, entry)| Some((journal_tab.as_ref()?, entry.copies()?, at)));
        let needs_twin = snapshot.filtered && !snapshot.is_beyond_twins;
        copies
            .iter()
            .for_each(|(tab, copies, at)| tab.copy(&mut requests, id, needs_twin, copies.before(), tab.places[*at].0));
        edits::write(&mut requests, id, plan, snapshot, part.stage);
        drop_stages(&mut requests, &mut book, |stage| Some(stage) == part.stage);
        copies
            .iter()
            .for_each(|(tab, copies, at)| tab.copy(&mut requests, id, needs_twin, copies.after(), tab.places[*at].1));
        if let Some((_, Entry { proof: Proof::Outcome(outcome), .. })) = entry {
            returned.extend(runs(outcome.rows_to_return()).iter().map(|rows| requests::a1_rows(&snapshot.title, rows)));
        }
        if let Some(stream) = styled(part).filter(|_| !plan.preliminary) {
            looks::dress_new_columns(&mut requests, &mut book, part, stream);
            news.push((stream.name.clone(), Ok(Some(plan.end.saturating_sub(plan.header.first_data_row()).into()))));
        }
        // The deletes may have to shrink before there is room for new tags.
        record_state(&mut requests, &mut book, part, &stamp, extras, context.room_for_extras());
        tag(&mut requests, &mut book, part);
        edits::rearrange(&mut requests, id, plan);
        notices::keep_rescued(&mut requests, &mut book, &snapshot.title, &plan.rescued, context.now);
    }
    overview::update(&mut requests, &mut book, &news, context.now, context.max_cells);
    if let Some((sheet, key)) = &extras.rekey {
        super::rekey::apply(&mut requests, &mut book, *sheet, key, &stamp);
    }
    if let Some(sheet) = extras.disown {
        disown(&mut requests, &mut book, sheet);
    }
    let mut ledger_id = book.ledger_id;
    book.ledger.sequence = stamp.sequence;
    let new_id = ledger_id.is_none().then(|| book.ledger.new_tag_id());
    match new_id {
        Some(id) => requests.create_metadata(
            *ledger_id.insert(id),
            ledger::BOOK,
            ledger::encode(&book.ledger),
            Place::Spreadsheet,
        ),
        None => ledger_id.into_iter().for_each(|id| requests.update_metadata(id, &ledger::encode(&book.ledger))),
    }
    book.ledger_id = ledger_id;
    Ok(Commit {
        stamp,
        body: requests.finish(&returned),
        book,
        journal,
        journal_tab,
        returns_cells: !returned.is_empty(),
    })
}

/// Expired markers go first, to make room for the new one.
fn mark(requests: &mut Requests, book: &mut Book, stamp: &Stamp, now: Timestamp, verdict: Option<Verdict>) {
    let expired = book.markers.iter().take_while(|marker| marker.at < now.as_second() - MARKER_SECONDS).count();
    let kept = (book.markers.len() - expired).clamp(*MARKERS.start(), *MARKERS.end());
    for marker in book.markers.drain(..book.markers.len().saturating_sub(kept)) {
        requests.delete_metadata(&requests::by_id(marker.id));
    }
    let marker =
        Marker { id: ledger::marker_id(stamp.sequence), at: now.as_second(), flush: stamp.flush.clone(), verdict };
    requests.create_metadata(marker.id, ledger::MARKER, marker.encode(), Place::Spreadsheet);
    book.markers.push(marker);
}

fn drop_cleared_journals(requests: &mut Requests, book: &mut Book, cleared: &BTreeSet<(FlushId, i32)>) {
    book.ledger.journals.retain_mut(|journal| {
        journal.tabs.retain(|&tab| !cleared.contains(&(journal.flush.clone(), tab)));
        if let Some(grid) = journal.grid().filter(|_| journal.tabs.is_empty()) {
            requests.delete_sheet(grid.sheet);
        }
        !journal.tabs.is_empty()
    });
}

fn drop_stages(requests: &mut Requests, book: &mut Book, is_done: impl Fn(i32) -> bool) {
    for stage in book.ledger.stages.extract_if(.., |stage| is_done(stage.sheet)) {
        requests.delete_sheet(stage.sheet);
        book.sheets.retain(|sheet| sheet.id != stage.sheet);
    }
}

/// A spreadsheet that is over the cap already may still shrink, or stay as large as it is.
fn check_cap(context: &Context<'_>, after: &Book) -> Result<()> {
    let (held, wanted) = (context.book.cells(), after.cells());
    if wanted <= held.max(context.max_cells) {
        return Ok(());
    }
    let grown =
        after.sheets.iter().filter(|sheet| sheet.cells() > context.book.sheet(sheet.id).map_or(0, Sheet::cells));
    let sizes = grown
        .map(|sheet| format!("{:?} to {} rows by {} columns", sheet.title, grouped(sheet.height.into()), sheet.width));
    let [held, added, wanted, cap] = [held, wanted - held, wanted, context.max_cells].map(grouped);
    let sums = format!("{held} cells + {added} more = {wanted}, over the cap of {cap} (`max_cells`)");
    Err(Error::new(
        Kind::Sheet,
        format!("growing tab {} would take the spreadsheet from {sums}", crate::wording::some_of(sizes)),
    )
    .advise(
        "Empty cells count too. Delete unused rows, columns and tabs, send fewer fields, or use another spreadsheet.",
    ))
}

/// Copies where they fit, else a journal of outcomes where that fits.
fn choose_journal(
    context: &Context<'_>,
    book: &Book,
    parts: &[Part<'_>],
    extras: &Extras,
    flush: &str,
) -> (Journal, Option<JournalTab>) {
    let kept: u64 = book.ledger.journals.iter().filter_map(JournalRef::grid).map(JournalGrid::cells).sum();
    let removed: u64 =
        parts.iter().map(|part| part.plan.removed.len() as u64 * u64::from(part.plan.size(part.tab.snapshot).1)).sum();
    let rescued: u64 = parts.iter().map(|part| notices::most_cells(&part.plan.rescued)).sum();
    let room = context.room_for_extras().saturating_sub(book.cells() + kept + removed + rescued);
    let cells = |part: &Part<'_>| book.sheet(part.plan.state.sheet).map_or(0, Sheet::cells);
    let reach = |part: &Part<'_>| if part.tab.snapshot.is_beyond_twins { Reach::Visible } else { Reach::All };
    let journal_with = |copies: bool| {
        let entry = |part: &Part<'_>| {
            let undoes = extras.verdict.as_ref().map(|verdict| verdict.flush.clone());
            Some(Entry {
                undoes,
                adopts: part.origin == Origin::Adopted,
                ..Entry::of(part.tab, part.plan, if copies { reach(part) } else { Reach::Nothing })?
            })
        };
        let entries = parts.iter().filter(|part| part.origin != Origin::New).filter_map(entry).collect();
        let journal = Journal { format: ledger::FORMAT, entries };
        let widest = parts.iter().map(|part| part.plan.size(part.tab.snapshot).1).max().unwrap_or(0);
        let tab = JournalTab::new(&journal, flush, widest);
        let twins = parts.iter().filter(|part| copies && part.tab.snapshot.filtered && reach(part) == Reach::All);
        let twin = twins.map(|part| cells(part) + removed).max().unwrap_or(0);
        let fits = tab.grid.cells() + twin <= room;
        let tab = (fits && !journal.entries.is_empty()).then_some(tab);
        (journal, tab)
    };
    Some(journal_with(true)).filter(|(_, tab)| tab.is_some()).unwrap_or_else(|| journal_with(false))
}

fn tag(requests: &mut Requests, book: &mut Book, part: &Part<'_>) {
    let id = part.plan.state.sheet;
    let adopted = part.tab.snapshot.positions.iter().filter(|_| part.origin == Origin::Adopted);
    for (ordinal, position) in
        adopted.map(|(&ordinal, &position)| (ordinal, position)).chain(part.plan.tags.iter().copied())
    {
        let place = Place::Line(id, Lines::Columns, position);
        requests.create_metadata(book.ledger.new_tag_id(), ledger::COLUMN, ledger::column_tag(id, ordinal), place);
    }
    if let Header::Untagged(row) = part.plan.header {
        if part.origin == Origin::Ours {
            requests.delete_metadata(&on_tab(ledger::HEADER, id));
        }
        let row = if part.plan.preliminary { row } else { part.plan.as_planned(row) };
        requests.create_metadata(
            book.ledger.new_tag_id(),
            ledger::HEADER,
            ledger::header_tag(id),
            Place::Line(id, Lines::Rows, row),
        );
    }
}

fn on_tab(key: &str, sheet: i32) -> serde_json::Value {
    json!({"developerMetadataLookup": {"metadataKey": key, "metadataLocation": {"sheetId": sheet}}})
}

fn record_state(
    requests: &mut Requests,
    book: &mut Book,
    part: &Part<'_>,
    stamp: &Stamp,
    extras: &Extras,
    max_cells: u64,
) {
    let mut state = part.plan.state.clone();
    let mut sheet = book.sheet(state.sheet).cloned().unwrap_or_default();
    state.stamp = stamp.clone();
    state.damage.take_if(|damage| damage.notice.is_some_and(|notice| book.sheet(notice).is_none()));
    if let Some((_, what)) = extras.damage.as_ref().filter(|(id, _)| *id == sheet.id) {
        let notice =
            (book.cells() + 2 <= max_cells).then(|| notices::report_damage(requests, book, &sheet.title, what));
        state.damage = Some(Damage { what: what.chars().take(Damage::MOST_CHARACTERS).collect(), notice });
    }
    let mut save = |id: &mut Option<i32>, key: &str, value: String| match *id {
        Some(id) => requests.update_metadata(id, &value),
        None => requests.create_metadata(*id.insert(book.ledger.new_tag_id()), key, value, Place::Tab(state.sheet)),
    };
    // A person's copy of one of our tabs brings the original's deletes along.
    let inherited = (part.origin == Origin::Adopted && sheet.deletes_id.is_some()).then_some(part.tab.deletes);
    if let Some(deletes) = part.plan.deletes.as_ref().or(inherited) {
        save(&mut sheet.deletes_id, ledger::DELETES, deletes.encode());
        sheet.deletes = deletes.clone();
    }
    save(&mut sheet.state_id, ledger::TAB, ledger::encode(&state));
    book.put(Sheet { state: Some(state), ..sheet });
}

fn disown(requests: &mut Requests, book: &mut Book, id: i32) {
    [ledger::TAB, ledger::DELETES, ledger::HEADER, ledger::COLUMN]
        .iter()
        .for_each(|key| requests.delete_metadata(&on_tab(key, id)));
    if let Some(Sheet { title, height, width, .. }) = book.sheet(id).cloned() {
        book.put(Sheet { id, title, height, width, ..Sheet::default() });
    }
}
