//! Google does not promise a tab's own metadata in every reply. A store must then read again, and keep its tab.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use hyper::Request;
use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};
use tokio::time::Instant;

use super::{BOOK, process, wire};
use crate::convert::{Fields, RecordConverter};
use crate::emulator::{Emulator, Options};
use crate::error::Warnings;
use crate::model::batch::Batch;
use crate::model::change::Op;
use crate::model::stream::{Mode, Stream};
use crate::net::http::{Sending, Transport};
use crate::store::Settings;

/// Says from a call's path, and from how many reads came before it, whether its reply lacks the tabs' metadata.
type Omits = fn(&str, usize) -> bool;

struct Terse {
    sheets: Emulator,
    omits: Omits,
    reads: AtomicUsize,
}

impl Transport for Terse {
    fn send(&self, request: Request<Bytes>, _: Duration) -> Sending {
        let omits =
            !wire::is_write(&request) && (self.omits)(request.uri().path(), self.reads.fetch_add(1, Ordering::Relaxed));
        let response = self.sheets.handle(request).map(|body| {
            let mut reply: Json = serde_json::from_slice(&body).unwrap();
            for sheet in reply.get_mut("sheets").and_then(Json::as_array_mut).into_iter().flatten().filter(|_| omits) {
                sheet.as_object_mut().unwrap().remove("developerMetadata");
            }
            reply.to_string().into()
        });
        Box::pin(async { Ok(response) })
    }
}

/// Stores a name under the key `a`, in a process of its own.
async fn put(sheets: &Emulator, omits: Omits, name: &str) {
    let wire = Arc::new(Terse { sheets: sheets.clone(), omits, reads: AtomicUsize::new(0) });
    let mut flusher = process::flusher(wire, 1000, Instant::now(), Settings::new(1_000_000, 1_000_000, None));
    let stream = Arc::new(Stream::new("s", Mode::FullCdc, vec!["id".into()]));
    let record = json!({"id": "a", "name": name}).to_string();
    let mut batch = Batch::new(stream.clone());
    batch.push(
        RecordConverter::new(stream, &Warnings::default()).change(Op::Put, &Fields::parse(&record).unwrap()).unwrap(),
    );
    flusher.flush(vec![batch]).await.unwrap();
}

#[test]
fn a_reply_without_a_tabs_metadata_does_not_make_it_be_adopted_again() {
    let cases: [Omits; 4] = [
        |path, _| path.ends_with(":getByDataFilter"),
        |_, read| read == 0,
        |_, read| read < 2,
        |_, read| (1..4).contains(&read),
    ];
    for omits in cases {
        process::on_paused_clock(async {
            let sheets = Emulator::new(Options::unmetered());
            sheets.add_spreadsheet(BOOK);
            put(&sheets, |_, _| false, "old").await;
            // Adopting the tab would not recognise this label, and would add a second column of names.
            let start =
                json!({"sheetId": sheets.tabs(BOOK).iter().find(|tab| tab.title == "s").unwrap().id, "columnIndex": 1});
            let rows = json!([{"values": [{"userEnteredValue": {"stringValue": "Customer"}}]}]);
            sheets
                .edit(BOOK, json!([{"updateCells": {"start": start, "rows": rows, "fields": "userEnteredValue"}}]))
                .unwrap();
            put(&sheets, omits, "new").await;
            let tab = sheets.tabs(BOOK).into_iter().find(|tab| tab.title == "s").unwrap();
            let shown: Vec<_> = tab.rows.iter().flatten().map(|cell| cell.shown.as_str()).collect();
            assert_eq!(shown, ["id", "Customer", "a", "new"]);
        });
    }
}
