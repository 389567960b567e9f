//! Checks that a stream may use its tab.

use std::collections::BTreeSet;

use super::KeyChange;
use crate::commit::notices;
use crate::error::{Error, ErrorKind, Result};
use crate::google::ranges::{self, Dimension};
use crate::google::state::{SpreadsheetState, same_title};
use crate::model::batch::Intent;
use crate::model::grid::{Row, Span};
use crate::model::stream::Stream;
use crate::removed;
use crate::selection::hidden::Hidden;
use crate::status::overview;
use crate::store::Transaction;
use crate::tab::metadata::{Stop, TabState};

/// Refuses a tab that was made with another key, by another kind of source, or for another account.
pub fn check_identity(spreadsheet: &SpreadsheetState, stream: &Stream) -> Result<()> {
    let Some((sheet, state)) = spreadsheet.own_tab(stream) else { return Ok(()) };
    if let Some(change) = KeyChange::find(spreadsheet, stream) {
        return Err(change.refusal().advise("Use the tab's key, or point `tab` at a new tab."));
    }
    super::ownership::check_tab(stream, state)
        .and_then(|()| Hidden::new(stream, state).check_spelling())
        .map_err(|error| error.at(format_args!("tab {:?}", sheet.title)))?;
    if let Some(account) =
        state.accounts.iter().find(|held| !stream.accounts.is_empty() && !stream.accounts.contains(held))
    {
        let problem =
            format!("tab {:?} holds the `_account_id` {account}, which the schema no longer allows", sheet.title);
        return Err(Error::new(ErrorKind::Sheet, problem)
            .advise("Two accounts must not mix. Use that account's key, or another spreadsheet."));
    }
    Ok(())
}

/// Refuses a tab that is stopped. A full load may lift a stop that is among `old_stops`.
pub fn check_stop(spreadsheet: &SpreadsheetState, stream: &Stream, intent: Intent, old_stops: &[Stop]) -> Result<()> {
    let Some((sheet, state @ TabState { stop: Some(stop), .. })) = spreadsheet.own_tab(stream) else { return Ok(()) };
    if intent.is_full_load() && old_stops.contains(stop) {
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
        notices::mending_advice(!state.key.is_empty())
    )))
}

/// How far down a tab is looked at, to see whether anyone uses it.
const SAMPLED_ROWS: u32 = 30;

/// Warns if the URL names, by its `gid`, a tab that is not ours and that none of the streams wants. Streams find their
/// tabs by title, which whoever pasted the URL may not expect.
pub async fn warn_of_unused_gid(tx: &Transaction<'_>, id: i32, streams: &[&Stream]) {
    let Some(stream) = streams.first() else { return };
    let spreadsheet = tx.known();
    let Some(sheet) = spreadsheet.sheet(id) else { return };
    let is_ours =
        sheet.state.is_some() || [removed::sheet_id(spreadsheet), overview::sheet_id(spreadsheet)].contains(&Some(id));
    if is_ours || streams.iter().any(|stream| same_title(&stream.tab, &sheet.title)) {
        return;
    }
    // Nearly every URL names the first tab. That is worth a word only when we start a tab beside one that has data.
    if id == 0 {
        let starts_tab = streams.iter().any(|stream| spreadsheet.own_tab(stream).is_none());
        if !starts_tab || is_blank(tx, id).await {
            return;
        }
    }
    let used = spreadsheet.own_tab(stream).map_or(&stream.tab, |(sheet, _)| &sheet.title);
    tx.warnings().warn(format!(
        "the URL's gid names the tab {:?}, and is ignored: stream {:?} goes to the tab {used:?}. To fill the other one, set `streams.{}.tab` to its title",
        sheet.title,
        stream.name,
        stream.name
    ));
}

/// A tab that cannot be read counts as used, which costs only a warning.
async fn is_blank(tx: &Transaction<'_>, sheet: i32) -> bool {
    let top = ranges::by_range(ranges::rows(sheet, Span::<Row>::first(SAMPLED_ROWS)));
    let read = tx.read_values(vec![top], Dimension::Rows).await;
    read.is_ok_and(|read| read.is_blank())
}

/// Notices a tab that has gone with its source's cursor. A new tab would lack the rows that the cursor covers.
#[derive(Default)]
pub struct Cursors {
    /// The streams whose tab has held a cursor.
    streams: BTreeSet<String>,
}

impl Cursors {
    pub fn remember(&mut self, spreadsheet: &SpreadsheetState, stream: &Stream) {
        if stream.refreshed_at.is_none() && spreadsheet.cursor(stream).is_some() {
            self.streams.insert(stream.name.clone());
        }
    }

    pub fn forget(&mut self, stream: &Stream) {
        self.streams.remove(&stream.name);
    }

    pub fn check(&mut self, spreadsheet: &SpreadsheetState, stream: &Stream) -> Result<()> {
        if spreadsheet.cursor(stream).is_some() || !self.streams.remove(&stream.name) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::CursorLost, format!("tab {:?} has gone, and its cursor with it", stream.tab)))
    }
}
