//! The two commands that write without a marker: checking access, and leaving a spreadsheet for good.

use serde_json::Value as Json;

use crate::baseline;
use crate::commit::style;
use crate::error::{ErrorKind, Result};
use crate::google::ranges;
use crate::google::reply::{self, SpreadsheetReply};
use crate::google::requests::Requests;
use crate::migrate;
use crate::model::cell::Value;
use crate::model::grid::{Column, Row};
use crate::status::overview;
use crate::store::{Interrupt, Retry, Store, transact};
use crate::tab::metadata;

const WRITE_TRIES: u32 = 6;

/// Proves read and write access, and changes nothing.
pub async fn check_access(store: &mut Store) -> Result<()> {
    store.mark_stale();
    store.list_if_stale().await?;
    let mut requests = Requests::default();
    requests.delete_metadata(ranges::by_key("sheetsync.never-set"));
    let body = requests.finish(&[]);
    transact!(store.begin(), Retry::up_to(WRITE_TRIES), |tx| {
        tx.send_idempotent(body.clone()).await.map_err(refusal_is_final)
    })
    .await
}

/// Removes our metadata, hidden tabs and edit warnings. The data and the named ranges stay.
pub async fn teardown(store: &mut Store) -> Result<()> {
    // A migration first shows any tab that holds overwritten rows. Bookkeeping that cannot be read is what teardown is for.
    let caught_up = store.reload().await;
    let mut overview = overview::sheet_id(store.known());
    let mut has_been_refused = false;
    // Deleting a tab or a warning twice is refused, so each try removes only what a new read still finds.
    transact!(store.begin(), Retry::up_to(WRITE_TRIES), |tx| {
        if let Some(error) = caught_up.as_ref().err().filter(|error| error.kind != ErrorKind::Sheet) {
            return Err(error.clone().into());
        }
        let found = tx.get(reply::TEARDOWN_FIELDS.into()).await?;
        if let Some(error) = caught_up.as_ref().err().filter(|_| entry(&found).is_some_and(metadata::is_newer)) {
            return Err(error.clone().into());
        }
        tx.known().tabs().cloned().collect::<Vec<_>>().iter().for_each(|state| {
            tx.forget_map(state);
            baseline::forget(tx, state);
        });
        match tx.send_idempotent(removals(&found, overview).finish(&[])).await {
            // An earlier try may have landed late, or someone may have protected the Overview.
            Err(Interrupt::Refused(error)) if !has_been_refused => {
                (has_been_refused, overview) = (true, None);
                Err(Interrupt::Transient(error))
            }
            outcome => outcome.map_err(refusal_is_final),
        }
    })
    .await
}

fn refusal_is_final(interrupt: Interrupt) -> Interrupt {
    if let Interrupt::Refused(error) = interrupt { Interrupt::Failed(error) } else { interrupt }
}

fn entry(found: &SpreadsheetReply) -> Option<&str> {
    let is_ours = |key: &Option<String>| key.as_deref() == Some(metadata::SPREADSHEET);
    found.developer_metadata.iter().find(|entry| is_ours(&entry.metadata_key))?.metadata_value.as_deref()
}

/// The temporary tabs that the spreadsheet's entry lists.
fn temporary_tabs(entry: &Json) -> Vec<i64> {
    let stages = entry["stages"].as_array().into_iter().flatten().filter_map(|stage| stage["sheet"].as_i64());
    stages.chain(migrate::journal_tabs(entry)).collect()
}

fn removals(found: &SpreadsheetReply, overview: Option<i32>) -> Requests {
    let mut requests = Requests::default();
    if let Some(overview) = overview.filter(|&id| found.sheets.iter().any(|sheet| sheet.id() == id)) {
        let notice = Value::text("No longer updated: this sync was torn down.");
        requests.values(overview, Row::FIRST, Column::FIRST, [[&notice]]);
    }
    // The entry is read loosely, since parts of it may be damaged.
    let entry: Json = entry(found).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    let (temporary_tabs, baseline) = (temporary_tabs(&entry), baseline::hidden_tab(&entry));
    for key in metadata::KEYS.into_iter().chain([migrate::DELETES]) {
        requests.delete_metadata(ranges::by_key(key));
    }
    for sheet in &found.sheets {
        for warning in
            sheet.protected_ranges.iter().filter(|range| range.description.as_deref() == Some(style::WARNING))
        {
            requests.delete_protection(warning.protected_range_id);
        }
        let title = sheet.properties.title.as_deref().unwrap_or("");
        let is_as_made = sheet.properties.hidden == Some(true) && metadata::is_hidden_tab(title);
        let id = sheet.id().into();
        let is_baseline =
            baseline.map_or(title == baseline::TITLE && sheet.properties.hidden == Some(true), |known| known == id);
        if is_baseline || (is_as_made && temporary_tabs.contains(&id)) {
            requests.delete_sheet(sheet.id());
        }
    }
    requests
}
