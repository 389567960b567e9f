//! When reports are computed, on clocks that the test moves.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use hyper::Request;
use jiff::Timestamp;

use super::{MIN_PAUSE, Refreshed, Reports, Sources};
use crate::emulator::{Emulator, Options};
use crate::finance::reports::Output;
use crate::finance::{Preset, Tabs};
use crate::flush::Flusher;
use crate::google::{Client, Connection};
use crate::model::stream::{Mode, Stream};
use crate::net::http::{Sending, Transport};
use crate::store::{Settings, Store};

struct Wire(Emulator);

impl Transport for Wire {
    fn send(&self, request: Request<Bytes>, _: Duration) -> Sending {
        Box::pin(std::future::ready(Ok(self.0.handle(request))))
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_day_is_a_change_and_waits_for_the_pause_to_end() {
    let sheets = Emulator::new(Options::unmetered());
    sheets.add_spreadsheet("book");
    let connection = Connection::emulated(100_000);
    let now = Arc::new(Mutex::new(Timestamp::UNIX_EPOCH));
    let shown = now.clone();
    let clock = Arc::new(move || *shown.lock().unwrap());
    let settings = Settings { clock, ..Settings::new(4_000_000, 1_000_000, None) };
    let client = Client::new(connection, Arc::new(Wire(sheets)));
    let mut flusher = Flusher::new(Store::new(client, "book".into(), settings, crate::migrate::run), None);
    flusher.store.reload().await.unwrap();
    let stream = |name: &str| Stream::new(name, Mode::FullCdc, vec!["id".into()]);
    let outputs = Output::all(Preset::Finance, |name| Ok(stream(name)), &[]).unwrap();
    let mut reports = Reports::new(outputs, Tabs(vec![("invoices", Arc::new(stream("invoices")))]), Vec::new(), None);

    for (time, pause, is_computed) in [
        ("2026-06-29T12:00:00Z", Duration::ZERO, true),
        ("2026-06-29T23:59:00Z", MIN_PAUSE, false),
        ("2026-06-30T00:00:00Z", Duration::ZERO, true),
        ("2026-07-01T00:00:00Z", MIN_PAUSE / 2, false),
        ("2026-07-01T00:03:00Z", MIN_PAUSE / 2, true),
    ] {
        *now.lock().unwrap() = time.parse().unwrap();
        tokio::time::advance(pause).await;
        let refreshed = reports.refresh(&mut flusher, &Sources::default()).await.unwrap();
        assert_eq!(matches!(refreshed, Refreshed::Stored(it) if !it.is_empty()), is_computed, "{time}");
    }
}
