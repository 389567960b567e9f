//! Paged reads, with pages of a few rows and a person who edits the tab before any one of them.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use hyper::Request;
use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};

use super::Flusher;
use crate::convert::{Fields, RecordConverter};
use crate::emulator::{Emulator, Options};
use crate::error::Warnings;
use crate::google::{Client, Connection};
use crate::model::batch::Batch;
use crate::model::stream::{Mode, Stream, StreamOptions, Style};
use crate::net::http::{Sending, Transport};
use crate::store::{Settings, Store};

const BOOK: &str = "book";
const ROWS: u32 = 30;
const PAGE_BYTES: usize = 4000;

struct Wire {
    sheets: Emulator,
    /// How many more reads pass before a person makes these edits.
    edit: Mutex<Option<(usize, Json)>>,
    largest_reply: AtomicUsize,
}

impl Transport for Wire {
    fn send(&self, request: Request<Bytes>, _: Duration) -> Sending {
        // A replace that changes nothing ends with its read of the baseline, and an edit before that one is after it.
        let baseline = self.sheets.tabs(BOOK).into_iter().find(|tab| tab.title == crate::baseline::TITLE);
        let reads_baseline =
            baseline.is_some_and(|tab| String::from_utf8_lossy(request.body()).contains(&tab.id.to_string()));
        if request.uri().path().ends_with("ByDataFilter") && !reads_baseline {
            let mut edit = self.edit.lock().unwrap();
            if let Some((_, requests)) = edit.take_if(|(reads, _)| *reads == 0) {
                self.sheets.edit(BOOK, requests).unwrap();
            }
            edit.iter_mut().for_each(|(reads, _)| *reads -= 1);
        }
        let reply = self.sheets.handle(request);
        self.largest_reply.fetch_max(reply.body().len(), Ordering::Relaxed);
        Box::pin(std::future::ready(Ok(reply)))
    }
}

impl Wire {
    fn new() -> Arc<Self> {
        let sheets = Emulator::new(Options::unmetered());
        sheets.add_spreadsheet(BOOK);
        Arc::new(Self { sheets, edit: Mutex::default(), largest_reply: AtomicUsize::new(0) })
    }

    async fn replace(self: &Arc<Self>, key: &[&str], records: impl Iterator<Item = Json>) {
        let connection = Connection::emulated(100_000);
        let settings = Settings { page_bytes: PAGE_BYTES, ..Settings::new(4_000_000, 1_000_000, None) };
        let store = Store::new(Client::new(connection, self.clone()), BOOK.into(), settings, crate::migrate::run);
        let key = key.iter().map(|&field| field.into()).collect();
        let stream = Arc::new(Stream {
            options: StreamOptions { style: Style::Plain, ..StreamOptions::default() },
            ..Stream::new("s", Mode::Replace, key)
        });
        let (mut batch, mut converter) =
            (Batch::new(stream.clone()), RecordConverter::new(stream, &Warnings::default()));
        records.for_each(|it| batch.push(converter.upsert(&Fields::parse(&it.to_string()).unwrap()).unwrap()));
        Flusher::new(store, None).flush(vec![batch]).await.unwrap();
    }

    fn tab(&self) -> crate::emulator::Tab {
        self.sheets.tabs(BOOK).into_iter().find(|tab| tab.title == "s").unwrap()
    }

    fn sheet(&self) -> i32 {
        self.tab().id
    }

    /// The cells under these headers, row by row.
    fn rows(&self, headers: [&str; 2]) -> Vec<[String; 2]> {
        let rows = self.tab().rows;
        let columns = headers.map(|header| rows[0].iter().position(|cell| cell.shown == header).unwrap());
        let rows = rows[1..].iter().filter(|row| !row.is_empty());
        rows.map(|row| columns.map(|column| row.get(column).map(|cell| cell.shown.clone()).unwrap_or_default()))
            .collect()
    }
}

fn sort(sheet: i32, column: u32, rows: std::ops::Range<u32>) -> Json {
    let range = json!({"sheetId": sheet, "startRowIndex": rows.start, "endRowIndex": rows.end});
    json!([{"sortRange": {"range": range, "sortSpecs": [{"dimensionIndex": column, "sortOrder": "DESCENDING"}]}}])
}

fn move_line(sheet: i32, dimension: &str, from: u32, to: u32) -> Json {
    let source = json!({"sheetId": sheet, "dimension": dimension, "startIndex": from, "endIndex": from + 1});
    json!([{"moveDimension": {"source": source, "destinationIndex": to}}])
}

#[tokio::test(start_paused = true)]
async fn notes_stay_with_their_records_whichever_page_an_edit_comes_before() {
    let edits: [fn(i32) -> Json; 4] = [
        |sheet| sort(sheet, 0, 1..ROWS + 1),
        |sheet| move_line(sheet, "ROWS", 1, ROWS),
        |sheet| move_line(sheet, "COLUMNS", 1, 4),
        |sheet| move_line(sheet, "COLUMNS", 2, 4),
    ];
    let record = |id: u32| json!({"id": id, "name": format!("n{id}")});
    let text = |text: String| json!({"userEnteredValue": {"stringValue": text}});
    for edit in edits {
        for reads in 0.. {
            let wire = Wire::new();
            wire.replace(&["id"], (0..ROWS).map(record)).await;
            let notes = (0..ROWS).map(|id| [format!("about {id}"), "other".into()]);
            let rows: Vec<_> = [["Notes", "More"].map(String::from)].into_iter().chain(notes).collect();
            let rows: Vec<_> = rows.into_iter().map(|row| json!({"values": row.map(text)})).collect();
            let start = json!({"sheetId": wire.sheet(), "columnIndex": 2});
            let widen = json!({"appendDimension": {"sheetId": wire.sheet(), "dimension": "COLUMNS", "length": 2}});
            let write = json!({"updateCells": {"start": start, "rows": rows, "fields": "userEnteredValue"}});
            wire.sheets.edit(BOOK, json!([widen, write])).unwrap();

            *wire.edit.lock().unwrap() = Some((reads, edit(wire.sheet())));
            let order = || (0..ROWS).map(|at| at * 7 % ROWS);
            wire.replace(&["id"], order().map(record)).await;
            let expected: Vec<_> = order().map(|id| [format!("n{id}"), format!("about {id}")]).collect();
            assert_eq!(wire.rows(["name", "Notes"]), expected, "with the edit before read {reads}");
            if wire.edit.lock().unwrap().is_some() {
                assert!(reads > 5, "only {reads} reads");
                assert!(wire.largest_reply.load(Ordering::Relaxed) < 2 * PAGE_BYTES);
                break;
            }
        }
    }
}

/// The row map holds only the first column of such a tab, and here that cannot show a sort.
#[tokio::test(start_paused = true)]
async fn a_tab_without_a_key_loses_no_record_to_a_sort_between_pages() {
    let records = || (0..ROWS).map(|number| json!({"day": "Monday", "number": number, "memo": "x".repeat(20)}));
    for reads in 0.. {
        let wire = Wire::new();
        wire.replace(&[], records()).await;
        *wire.edit.lock().unwrap() = Some((reads, sort(wire.sheet(), 1, 1..ROWS + 1)));
        wire.replace(&[], records()).await;
        let numbers: Vec<u32> = wire.rows(["number", "day"]).iter().map(|row| row[0].parse().unwrap()).collect();
        assert_eq!(numbers, Vec::from_iter(0..ROWS), "with the sort before read {reads}");
        if wire.edit.lock().unwrap().is_some() {
            assert!(reads > 5, "only {reads} reads");
            break;
        }
    }
}
