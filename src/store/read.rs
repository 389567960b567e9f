//! The reads. A failed one fails its step, and is never taken for an empty tab.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use serde_json::{Value as Json, json};
use tokio::time::Instant;

use super::book::Book;
use super::reply::{self, Spreadsheet, Values};
use super::{Halt, Step, Store, requests};
use crate::error::{Kind, Result};
use crate::snapshot::Snapshot;

const LARGE_REPLY_BYTES: usize = 500_000;

impl Store {
    /// Lists every tab, and reads our bookkeeping.
    pub(super) async fn survey(&mut self) -> Result<()> {
        let asked_at = Instant::now();
        self.book = Book::surveyed(&self.outline(reply::outline_fields()).await?, asked_at)?;
        self.needs_survey = false;
        Ok(())
    }

    pub(super) async fn outline(&self, fields: String) -> Result<Spreadsheet> {
        reply::parse(&self.client.read(&self.call("", Some(fields), None)).await?)
    }

    /// A 400 means that a tab has gone or shrunk since the survey.
    async fn post(&mut self, suffix: &'static str, fields: Option<String>, body: &Json) -> Step<Bytes> {
        match self.client.read(&self.call(suffix, fields, Some(body.to_string().into()))).await {
            Err(error) if error.kind == Kind::Rejected => Err(Halt::Setback(super::send::Setback::Refused(error))),
            Ok(reply) if reply.len() > LARGE_REPLY_BYTES => {
                // Kept beside the parsed reply, it would raise the peak.
                self.spent_body = Bytes::new();
                Ok(reply)
            }
            other => Ok(other?),
        }
    }

    /// Whole rows of several tabs and the bookkeeping, all at one moment.
    pub(super) async fn read_rows(&mut self, wanted: &BTreeMap<i32, Vec<Range<u32>>>) -> Step<BTreeMap<i32, Snapshot>> {
        let ranges =
            wanted.iter().flat_map(|(&sheet, ranges)| ranges.iter().map(move |rows| requests::rows(sheet, rows)));
        let filters: Vec<_> = ranges.map(|range| json!({"gridRange": range})).collect();
        if filters.is_empty() {
            return Ok(BTreeMap::new());
        }
        let asked_at = Instant::now();
        let body = json!({"dataFilters": filters, "includeGridData": true});
        let reply: Spreadsheet =
            reply::parse(&self.post(":getByDataFilter", Some(reply::grid_fields()), &body).await?)?;
        self.book.absorb(&reply, asked_at)?;
        let asked = reply.sheets.into_iter().filter_map(|sheet| Some((wanted.get(&sheet.id())?, sheet)));
        let mut snapshots: BTreeMap<_, _> =
            asked.map(|(ranges, sheet)| (sheet.id(), sheet.into_snapshot(ranges))).collect();
        if snapshots.len() < wanted.len() {
            return Err(self.survey_again());
        }
        for snapshot in snapshots.values_mut() {
            let cells = u64::from(snapshot.height) * u64::from(snapshot.width);
            snapshot.is_beyond_twins = snapshot.filtered && cells > self.settings.most_twin_cells;
            snapshot.filtered |= self.bare;
        }
        Ok(snapshots)
    }

    pub(super) async fn read_top(&mut self, sheet: i32, rows: u32) -> Step<Snapshot> {
        self.read_tab(sheet, std::iter::once(0..rows).collect()).await
    }

    pub(super) async fn read_tab(&mut self, sheet: i32, rows: Vec<Range<u32>>) -> Step<Snapshot> {
        self.read_rows(&BTreeMap::from([(sheet, rows)])).await?.remove(&sheet).ok_or(Halt::Again)
    }

    /// Entered values alone, at a tenth of the size. `major` is `ROWS` or `COLUMNS`.
    pub(super) async fn read_values(&mut self, filters: Vec<Json>, major: &str) -> Step<Values> {
        let body = json!({
            "dataFilters": filters,
            "majorDimension": major,
            "valueRenderOption": "FORMULA",
            "dateTimeRenderOption": "SERIAL_NUMBER",
        });
        Ok(reply::parse(&self.post("/values:batchGetByDataFilter", None, &body).await?)?)
    }

    pub(super) fn survey_again(&mut self) -> Halt {
        self.needs_survey = true;
        Halt::Again
    }
}
