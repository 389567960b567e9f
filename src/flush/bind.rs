//! Finds each stream's tab: ours by its metadata, someone's by its title, or a new one.

use std::collections::BTreeMap;

use crate::commit::{Origin, notices};
use crate::error::{Error, ErrorKind, Result};
use crate::google::ranges::{self, Dimension};
use crate::google::state::{Sheet, SpreadsheetState, new_sheet_id, same_title};
use crate::model::batch::Chain;
use crate::model::cell::RowCells;
use crate::model::grid::{Column, Row, Span};
use crate::model::stream::{Mode, Stream};
use crate::plan;
use crate::store::retry::{Interrupt, Reason, Step};
use crate::store::session::{ReadRequest, Session};
use crate::tab::metadata::{self, CommitStamp, Stop, TabState};
use crate::tab::selection::Reviewed;

/// How far down a header is looked for in a tab that is not ours yet.
const HEADER_DEPTH: u32 = 30;

pub struct Binding {
    pub origin: Origin,
    pub state: TabState,
    /// This is set for a tab that has no tags yet.
    pub found: Option<Found>,
}

/// The header of a tab that we are about to make or adopt.
#[derive(Default)]
pub struct Found {
    pub header: Row,
    pub labels: RowCells,
    pub positions: BTreeMap<usize, Column>,
}

/// Refuses a tab that was made with another key, or that is stopped. A resync may lift a stop in `old_damage`.
pub fn check_tab(spreadsheet: &SpreadsheetState, stream: &Stream, old_stops: &[Stop]) -> Result<()> {
    let Some((sheet, state)) = spreadsheet.own_tab(stream) else { return Ok(()) };
    if state.key != stream.key {
        let name = |key: &[String]| {
            if key.is_empty() { "no key".to_owned() } else { format!("the key {}", key.join(",")) }
        };
        let problem = format!(
            "tab {:?} was made with {}, but stream {:?} has {}",
            sheet.title,
            name(&state.key),
            stream.name,
            name(&stream.key)
        );
        return Err(Error::new(ErrorKind::Config, problem).advise("Use the tab's key, or point `tab` at a new tab."));
    }
    if let Some(account) =
        state.accounts.iter().find(|held| !stream.accounts.is_empty() && !stream.accounts.contains(held))
    {
        let problem =
            format!("tab {:?} holds the `_account_id` {account}, which the schema no longer allows", sheet.title);
        return Err(Error::new(ErrorKind::Sheet, problem)
            .advise("Two Stripe accounts must not mix. Use that account's key, or another spreadsheet."));
    }
    let Some(stop) = &state.stop else { return Ok(()) };
    if matches!(stream.mode, Mode::Mirror | Mode::Replace) && old_stops.contains(stop) {
        return Ok(());
    }
    let remedy = match stop.notice.map(|notice| spreadsheet.sheet(notice)) {
        Some(None) => return Ok(()),
        Some(Some(notice)) => {
            format!("Mend those rows from the version history, then delete the tab {:?}.", notice.title)
        }
        None => "Mend those rows from the version history, then run `sheetsync teardown`, which keeps the data.".into(),
    };
    Err(Error::new(ErrorKind::Sheet, format!("tab {:?} needs mending: {}", sheet.title, stop.what)).advise(format!(
        "No checkpoint of stream {:?} is released until then, or until a run in mode `mirror`.\n{remedy}\n{}",
        stream.name,
        notices::resync_advice(!state.key.is_empty())
    )))
}

pub async fn bind(session: &mut Session, stream: &Stream, chains: &[Chain]) -> Step<Binding> {
    if let Some((_, state)) = session.spreadsheet.own_tab(stream) {
        return Ok(Binding { origin: Origin::Ours, state: state.clone(), found: None });
    }
    match session.spreadsheet.titled(&stream.tab).cloned() {
        Some(sheet) => adopt(session, stream, chains, &sheet).await,
        None => {
            let reviewed = Reviewed::new(stream, session.now_seconds());
            let state = TabState { reviewed, ..new_state(stream, new_sheet_id()) };
            Ok(Binding { origin: Origin::New, state, found: Some(Found::default()) })
        }
    }
}

fn new_state(stream: &Stream, sheet: i32) -> TabState {
    TabState {
        format: metadata::FORMAT,
        sheet,
        stream: stream.name.clone(),
        name: stream.tab.clone(),
        key: stream.key.clone(),
        columns: Vec::new(),
        stamp: CommitStamp::default(),
        rows_changed: None,
        accounts: Vec::new(),
        zone: stream.zone_name(),
        notations: Default::default(),
        cursor: None,
        generations: None,
        unmatched: Vec::new(),
        stop: None,
        unchecked: None,
        reviewed: None,
        archived: Default::default(),
        is_without_secrets: false,
    }
}

/// Takes over a tab that someone else made, if it is empty or its header names the stream's key.
async fn adopt(session: &mut Session, stream: &Stream, chains: &[Chain], sheet: &Sheet) -> Step<Binding> {
    let refuse = |why: String| {
        Error::new(ErrorKind::Sheet, format!("stream {:?} cannot use the tab {:?}: {why}", stream.name, sheet.title))
            .advise(format!(
                "Rename that tab, or set `streams.{}.tab` to another title. It was not changed.",
                stream.name
            ))
    };
    if let Some(other) = &sheet.state {
        return Err(refuse(format!("it holds stream {:?}", other.stream)).into());
    }
    let mut top = session.read_tab(sheet.id, ReadRequest::for_first_rows(HEADER_DEPTH.min(sheet.height))).await?;
    if !top.positions.is_empty() || top.tagged_header.is_some() {
        return Err(find_lost_state(session, sheet).await);
    }
    if let Some(adoption) = plan::adopt(stream, chains, &top) {
        let (columns, positions): (Vec<_>, Vec<_>) = adoption.columns.into_iter().unzip();
        let labels = top.rows.remove(&adoption.header).unwrap_or_default();
        let found = Found { header: adoption.header, labels, positions: positions.into_iter().enumerate().collect() };
        let state = TabState { unmatched: adoption.unmatched, columns, ..new_state(stream, sheet.id) };
        return Ok(Binding { origin: Origin::Adopted, state, found: Some(found) });
    }
    let is_empty = top.rows.values().flat_map(RowCells::cells).all(|(_, cell)| cell.value.is_blank()) && {
        let whole = session.read_values(vec![ranges::by_range(ranges::whole_tab(sheet.id))], Dimension::Rows).await?;
        whole.value_ranges.iter().all(|found| found.value_range.values.is_empty())
    };
    if !is_empty {
        let lacking = if stream.key.is_empty() {
            "any of its fields".into()
        } else {
            format!("its key ({})", stream.key.join(", "))
        };
        return Err(refuse(format!("it is not empty, and no header in it names {lacking}")).into());
    }
    Ok(Binding { origin: Origin::Adopted, state: new_state(stream, sheet.id), found: Some(Found::default()) })
}

/// A tab that has our tags is ours, though the list of tabs did not show its state. Adopting it again would forget its
/// renamed columns, its deletes and its cursor.
async fn find_lost_state(session: &mut Session, sheet: &Sheet) -> Interrupt {
    let is_lost = |session: &Session| session.spreadsheet.sheet(sheet.id).is_some_and(|sheet| sheet.state.is_none());
    if is_lost(session)
        && let Err(error) = session.fetch_metadata().await
    {
        return error.into();
    }
    if !is_lost(session) {
        return Reason::TabListIsStale.into();
    }
    let problem =
        format!("tab {:?} has sheetsync's marks on its columns, but Google shows none of its bookkeeping", sheet.title);
    Error::new(ErrorKind::Sheet, problem)
        .advise("It was not changed. Try again. If this persists, run `sheetsync teardown`, which keeps the data, and then sync again.")
        .into()
}

/// How far down a tab is looked at, to see whether anyone uses it.
const SAMPLED_ROWS: u32 = 30;

/// Warns, once, if the URL names a tab that is not ours and that none of the streams wants.
pub async fn warn_if_unused(session: &mut Session, streams: Vec<&Stream>) {
    let Some((stream, id)) = streams.first().and_then(|first| Some((first, session.settings.gid.take()?))) else {
        return;
    };
    let spreadsheet = &session.spreadsheet;
    let Some(sheet) = spreadsheet.sheet(id) else { return };
    let is_ours = sheet.state.is_some()
        || spreadsheet.metadata.removed_tab == Some(id)
        || spreadsheet.metadata.overview.as_ref().is_some_and(|overview| overview.sheet == id);
    if is_ours || streams.iter().any(|stream| same_title(&stream.tab, &sheet.title)) {
        return;
    }
    // Nearly every URL names the first tab. That is worth a word only when we start a tab beside one that has data.
    if id == 0 {
        let starts_tab = streams.iter().any(|stream| spreadsheet.own_tab(stream).is_none());
        if !starts_tab || is_blank(session, id).await {
            return;
        }
    }
    let used = spreadsheet.own_tab(stream).map_or(&stream.tab, |(sheet, _)| &sheet.title);
    tracing::warn!(
        "the URL's gid names the tab {:?}, and is ignored: stream {:?} goes to the tab {used:?}. To fill the other one, set `streams.{}.tab` to its title",
        sheet.title,
        stream.name,
        stream.name
    );
}

/// A tab that cannot be read counts as used, which costs only a warning.
async fn is_blank(session: &Session, sheet: i32) -> bool {
    let top = ranges::by_range(ranges::rows(sheet, Span::<Row>::first(SAMPLED_ROWS)));
    let read = session.read_values(vec![top], Dimension::Rows).await;
    read.is_ok_and(|read| read.value_ranges.iter().all(|found| found.value_range.values.is_empty()))
}
