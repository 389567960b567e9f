//! The calls to one spreadsheet, and what they last showed of it. A failed read is never taken for an empty tab.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use google_sheets4::api::{self, DataFilter};
use jiff::Timestamp;
use serde::Serialize;
use tokio::time::Instant;

use super::retry::{Interrupt, Reason, Step};
use super::settings::Settings;
use crate::error::{ErrorKind, Result};
use crate::google::ranges::{self, Dimension};
use crate::google::reply::{self, SpreadsheetReply, Values};
use crate::google::state::SpreadsheetState;
use crate::google::{Call, Client, Written, requests};
use crate::model::grid::{Row, Span};
use crate::tab::snapshot::{Snapshot, TabFilter};

/// How old the list of tabs may be when a tab is made or adopted.
const TAB_LIST_TTL: Duration = Duration::from_secs(20);
/// How long a write that depends on no read may wait for the budget.
const MAX_WRITE_DELAY: Duration = Duration::from_secs(120);

pub struct Session {
    pub client: Client,
    pub settings: Settings,
    pub spreadsheet: SpreadsheetState,
    /// This is cleared for the rest of a flush once the API has refused to set a filter again.
    pub can_lift_filters: bool,
    /// The tabs and rows of records that look like a header, since their key spells the key field's name.
    pub false_headers: BTreeSet<(i32, Row)>,
    /// How many paged reads have had to start again during this flush.
    pub interrupted_reads: u32,
    id: String,
    /// The tabs must be listed again before `spreadsheet` is used.
    is_stale: bool,
}

/// What one read asks of a tab.
#[derive(Clone, Default)]
pub struct ReadRequest {
    /// Whole rows, in ascending order.
    pub rows: Vec<Span<Row>>,
    /// The last range goes on to the end of the grid, however far that is by now.
    pub to_last_row: bool,
    /// Data filters for the key columns, if those are read whole.
    pub key_columns: Vec<DataFilter>,
    /// About what a row takes in the reply, if more is known than its number of columns.
    pub row_bytes: Option<usize>,
}

impl ReadRequest {
    pub fn for_rows(rows: Vec<Span<Row>>) -> Self {
        Self { rows, ..Self::default() }
    }

    pub fn for_first_rows(count: u32) -> Self {
        Self::for_rows(vec![Span::first(count)])
    }

    pub fn has_key_columns(&self) -> bool {
        !self.key_columns.is_empty()
    }

    fn filters(&self, sheet: i32) -> impl Iterator<Item = DataFilter> {
        let spans = self.rows.iter().map(move |rows| match self.rows.last() {
            Some(last) if self.to_last_row && last == rows => ranges::rows_from(sheet, rows.start),
            _ => ranges::rows(sheet, *rows),
        });
        spans.map(ranges::by_range).chain(self.key_columns.iter().cloned())
    }

    /// The rows that a reply shows whole, for a grid of `height` rows.
    pub fn whole_rows(&self, height: u32) -> Vec<Span<Row>> {
        let mut rows = self.rows.clone();
        if let Some(last) = rows.last_mut().filter(|_| self.to_last_row) {
            last.end = Row::FIRST + height;
        }
        rows
    }
}

impl Session {
    pub fn new(client: Client, id: String, settings: Settings) -> Self {
        Self {
            client,
            settings,
            spreadsheet: SpreadsheetState::blank(Instant::now()),
            can_lift_filters: true,
            false_headers: BTreeSet::new(),
            interrupted_reads: 0,
            id,
            is_stale: true,
        }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn now(&self) -> Timestamp {
        (self.settings.clock)()
    }

    /// The Unix time.
    pub fn now_seconds(&self) -> i64 {
        self.now().as_second()
    }

    pub fn is_stale(&self) -> bool {
        self.is_stale
    }

    pub fn mark_stale(&mut self) {
        self.is_stale = true;
    }

    /// Makes the step start again with a new list of tabs.
    pub fn restart_with_tab_list(&mut self, reason: Reason) -> Interrupt {
        self.mark_stale();
        reason.into()
    }

    pub fn has_fresh_tab_list(&self) -> bool {
        self.spreadsheet.listed_at.is_some_and(|time| time.elapsed() < TAB_LIST_TTL)
    }

    /// Lists every tab, and reads our bookkeeping.
    pub async fn fetch_metadata(&mut self) -> Result<()> {
        let reply = self.get_spreadsheet(reply::metadata_fields()).await?;
        let mut listed = SpreadsheetState::from_tab_list(&reply, Instant::now())?;
        // One reply is not enough to give up a tab that was ours. At first, only the Overview says which those were.
        let is_first_list = self.spreadsheet.sheets.is_empty();
        if reply.sheets.iter().any(|sheet| self.spreadsheet.is_state_missing(sheet))
            || (is_first_list && listed.lacks_a_synced_tab())
        {
            let reply = self.get_spreadsheet(reply::metadata_fields()).await?;
            listed = SpreadsheetState::from_tab_list(&reply, Instant::now())?;
        }
        self.spreadsheet = listed;
        self.is_stale = false;
        Ok(())
    }

    pub async fn get_spreadsheet(&self, fields: String) -> Result<SpreadsheetReply> {
        reply::parse(&self.client.read(&self.call("", Some(fields), None)).await?)
    }

    /// Reads whole rows of several tabs, and the bookkeeping, all at one moment. Returns the size of the reply too.
    pub async fn read_page(&mut self, requests: &BTreeMap<i32, ReadRequest>) -> Step<(BTreeMap<i32, Snapshot>, usize)> {
        let filters: Vec<_> = requests.iter().flat_map(|(&sheet, request)| request.filters(sheet)).collect();
        if filters.is_empty() {
            return Ok((BTreeMap::new(), 0));
        }
        let body = api::GetSpreadsheetByDataFilterRequest {
            data_filters: Some(filters),
            include_grid_data: Some(true),
            ..Default::default()
        };
        let (reply, bytes): (SpreadsheetReply, _) = {
            let json = self.post(":getByDataFilter", Some(reply::grid_fields()), &body).await?;
            (reply::parse(&json)?, json.len())
        };
        self.spreadsheet.merge(&reply, Instant::now())?;
        // Google does not promise a tab's metadata in this reply, so the list of tabs has the last word.
        if reply.sheets.iter().any(|sheet| self.spreadsheet.is_state_missing(sheet)) {
            let sequence = self.spreadsheet.metadata.sequence;
            self.fetch_metadata().await?;
            if self.spreadsheet.metadata.sequence != sequence {
                return Err(Reason::RivalCommitted.into());
            }
        }
        let mut snapshots = BTreeMap::new();
        for sheet in reply.sheets {
            let id = sheet.id();
            let [height, ..] = sheet.size();
            snapshots.extend(requests.get(&id).map(|request| (id, sheet.into_snapshot(&request.whole_rows(height)))));
        }
        for snapshot in
            snapshots.values_mut().filter(|snapshot| !self.can_lift_filters && snapshot.filter != TabFilter::None)
        {
            snapshot.filter = TabFilter::Fixed;
        }
        if snapshots.len() < requests.len() {
            return Err(self.restart_with_tab_list(Reason::TabListIsStale));
        }
        Ok((snapshots, bytes))
    }

    /// Reads entered values alone, at a tenth of the size.
    pub async fn read_values(&self, filters: Vec<DataFilter>, major: Dimension) -> Step<Values> {
        let body = api::BatchGetValuesByDataFilterRequest {
            data_filters: Some(filters),
            major_dimension: Some(major.name()),
            value_render_option: Some("FORMULA".into()),
            date_time_render_option: Some("SERIAL_NUMBER".into()),
        };
        Ok(reply::parse(&self.post("/values:batchGetByDataFilter", None, &body).await?)?)
    }

    /// The key of the metadata entry that has this id, whoever made it.
    pub async fn metadata_key(&self, id: i32) -> Result<Option<String>> {
        let body =
            requests::to_json(&api::SearchDeveloperMetadataRequest { data_filters: Some(vec![ranges::by_id(id)]) });
        let call = self.call("/developerMetadata:search", None, Some(body.to_string().into()));
        let found: api::SearchDeveloperMetadataResponse = reply::parse(&self.client.read(&call).await?)?;
        Ok(found
            .matched_developer_metadata
            .into_iter()
            .flatten()
            .find_map(|entry| entry.developer_metadata?.metadata_key))
    }

    /// Sends a `batchUpdate` once, unless the budget would delay it past `not_after`. `fields` masks the reply.
    pub async fn batch_update(&self, body: Bytes, fields: String, not_after: Instant) -> Result<Written> {
        self.client.write(&self.call(":batchUpdate", Some(fields), Some(body)), not_after).await
    }

    /// Sends a `batchUpdate` that has no marker, since it does no harm if it lands twice or late.
    pub async fn write_repeatable(&self, body: Bytes) -> Result<Written> {
        self.batch_update(body, "spreadsheetId".into(), Instant::now() + MAX_WRITE_DELAY).await
    }

    /// A read that gets a 400 has named a tab that has gone or shrunk since the tabs were listed.
    pub async fn post(&self, suffix: &'static str, fields: Option<String>, body: &impl Serialize) -> Step<Bytes> {
        let body = requests::to_json(body);
        match self.client.read(&self.call(suffix, fields, Some(body.to_string().into()))).await {
            Err(error) if error.kind == ErrorKind::Rejected => Err(Interrupt::Refused(error)),
            other => Ok(other?),
        }
    }

    fn call(&self, suffix: &'static str, fields: Option<String>, body: Option<Bytes>) -> Call {
        Call { spreadsheet: self.id.clone(), suffix, fields, body }
    }
}
