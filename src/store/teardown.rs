//! The two commands that write without a marker: checking access, and leaving a spreadsheet for good.

use bytes::Bytes;
use google_sheets4::api::{DeleteProtectedRangeRequest, DeveloperMetadata};
use serde_json::Value as Json;

use super::retry::{Interrupt, Retry, Step};
use super::workbook::Workbook;
use crate::commit::style;
use crate::error::{ErrorKind, Result};
use crate::google::reply::{self, SpreadsheetReply};
use crate::google::requests::Requests;
use crate::google::{Written, ranges};
use crate::model::cell::Value;
use crate::model::grid::{Column, Row};
use crate::tab::metadata;

const WRITE_TRIES: u32 = 6;

pub async fn check_access(workbook: &mut Workbook) -> Result<()> {
    workbook.session.fetch_metadata().await?;
    let mut requests = Requests::default();
    requests.delete_metadata(ranges::by_key("sheetsync.never-set"));
    let body = requests.finish(&[]);
    workbook.retrying(Retry::up_to(WRITE_TRIES), async |workbook| send(workbook, body.clone()).await).await
}

pub async fn teardown(workbook: &mut Workbook) -> Result<()> {
    // A journal that shows a race is made visible first. Bookkeeping that cannot be read is what teardown is for.
    let caught_up = workbook.catch_up_with_retries().await;
    let found = workbook.session.get_spreadsheet(reply::TEARDOWN_FIELDS.into()).await?;
    match caught_up {
        Err(error) if entry(&found).is_some_and(metadata::is_newer) || error.kind != ErrorKind::Sheet => {
            return Err(error);
        }
        _ => {}
    }
    workbook.session.spreadsheet.tabs().for_each(|state| workbook.maps.forget_cached(&state.name));
    let mut overview = workbook.session.spreadsheet.metadata.overview.as_ref().map(|overview| overview.sheet);
    let mut first_read = Some(found);
    let mut has_been_refused = false;
    // Deleting a tab or a warning twice is refused, so each try removes only what a new read still finds.
    let remove = async |workbook: &mut Workbook| {
        let found = match first_read.take() {
            Some(found) => found,
            None => workbook.session.get_spreadsheet(reply::TEARDOWN_FIELDS.into()).await?,
        };
        match send(workbook, removals(&found, overview).finish(&[])).await {
            // An earlier try may have landed late, or someone may have protected the Overview.
            Err(Interrupt::Failed(error)) if error.kind == ErrorKind::Rejected && !has_been_refused => {
                (has_been_refused, overview) = (true, None);
                Err(Interrupt::Transient(error))
            }
            outcome => outcome,
        }
    };
    workbook.retrying(Retry::up_to(WRITE_TRIES), remove).await
}

fn entry(found: &SpreadsheetReply) -> Option<&str> {
    let is_ours = |entry: &&DeveloperMetadata| entry.metadata_key.as_deref() == Some(metadata::SPREADSHEET);
    found.developer_metadata.iter().find(is_ours)?.metadata_value.as_deref()
}

/// The hidden tabs that the spreadsheet's entry lists. It is read loosely, since the rest of it may be damaged.
fn hidden_tabs(found: &SpreadsheetReply) -> Vec<i64> {
    let entry: Json = entry(found).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    let sheets = |list: &str, pointer: &'static str| {
        entry[list].as_array().into_iter().flatten().filter_map(move |item| item.pointer(pointer)?.as_i64())
    };
    sheets("stages", "/sheet").chain(sheets("journals", "/kept/tab/sheet")).collect()
}

fn removals(found: &SpreadsheetReply, overview: Option<i32>) -> Requests {
    let mut requests = Requests::default();
    if let Some(overview) = overview.filter(|&id| found.sheets.iter().any(|sheet| sheet.id() == id)) {
        let notice = Value::text("No longer updated: this sync was torn down.");
        requests.values(overview, Row::FIRST, Column::FIRST, [[&notice]]);
    }
    let hidden_tabs = hidden_tabs(found);
    for key in metadata::KEYS {
        requests.delete_metadata(ranges::by_key(key));
    }
    for sheet in &found.sheets {
        for warning in
            sheet.protected_ranges.iter().filter(|range| range.description.as_deref() == Some(style::WARNING))
        {
            requests.push(DeleteProtectedRangeRequest { protected_range_id: warning.protected_range_id });
        }
        let title = sheet.properties.title.as_deref().unwrap_or("");
        let is_as_made = sheet.properties.hidden == Some(true) && metadata::is_hidden_tab(title);
        if is_as_made && hidden_tabs.contains(&sheet.id().into()) {
            requests.delete_sheet(sheet.id());
        }
    }
    requests
}

async fn send(workbook: &Workbook, body: Bytes) -> Step<()> {
    match workbook.session.write_repeatable(body).await? {
        Written::Applied(_) => Ok(()),
        Written::Refused(error) => Err(Interrupt::Failed(error)),
        Written::NotApplied(error) | Written::Unknown { error, .. } => Err(Interrupt::Transient(error)),
    }
}
