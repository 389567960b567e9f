//! Busy writers that share one spreadsheet and one account's quota must take turns, and none may starve.

use std::cell::RefCell;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use hyper::Request;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::history::History;
use super::process::{self, EPOCH, ScriptedInput};
use super::script::SourceChange;
use super::{BOOK, oracle, wire};
use crate::emulator::{Emulator, Options};
use crate::error::Result;
use crate::model::stream::{Mode, Stream, StreamOptions, Style};
use crate::net::http::{Sending, Transport};
use crate::store::Settings;

/// Google allows this many reads in a minute, and as many writes.
const QUOTA: u32 = 60;
const CALL_TIME: Duration = Duration::from_millis(300);
const FLUSH_INTERVAL: Duration = Duration::from_secs(2);
/// Each writer gets a change and a checkpoint about once a second, for longer than a flush would keep trying.
const CHECKPOINTS: usize = 400;
const KEYS_PER_WRITER: u32 = 10;
const LONGEST_WAIT: Duration = Duration::from_secs(20);

/// The emulator, behind a quota with fixed windows on the paused clock.
#[derive(Clone)]
struct Service {
    sheets: Emulator,
    start: Instant,
    usage: Arc<Mutex<Usage>>,
}

#[derive(Default)]
struct Usage {
    minute: u64,
    /// The reads and the writes of this minute.
    used: [u32; 2],
    calls: u32,
    throttled: u32,
    refused: u32,
}

impl Transport for Service {
    fn send(&self, request: Request<Bytes>, _: Duration) -> Sending {
        let Self { sheets, start, usage } = self.clone();
        Box::pin(async move {
            sleep(CALL_TIME / 2).await;
            let response = {
                let (usage, minute) = (&mut *usage.lock().unwrap(), start.elapsed().as_secs() / 60);
                if minute != usage.minute {
                    (usage.minute, usage.used) = (minute, [0, 0]);
                }
                let used = &mut usage.used[usize::from(wire::is_write(&request))];
                *used += 1;
                let response = if *used > QUOTA {
                    let window_start = (EPOCH.as_secs() + minute * 60).to_string();
                    wire::refusal(429, json!([{"metadata": {"window_start_time": window_start}}]))
                } else {
                    sheets.handle(request)
                };
                usage.calls += 1;
                usage.throttled += u32::from(response.status() == 429);
                usage.refused += u32::from(response.status() == 400);
                response
            };
            sleep(CALL_TIME / 2).await;
            Ok(response)
        })
    }
}

fn change(writer: u32, serial: u32) -> SourceChange {
    let key = format!("k{}", writer * KEYS_PER_WRITER + fastrand::u32(0..KEYS_PER_WRITER));
    let deletes = fastrand::u8(0..10) == 0;
    SourceChange { stream: 0, key, serial, version: serial, is_left_out: false, is_patch: false, deletes }
}

/// Returns how long each checkpoint waited for its release.
async fn write(service: Service, budget: u32, stream: Arc<Stream>, events: Vec<SourceChange>) -> Result<Vec<Duration>> {
    let settings = Settings::new(4_000_000, Options::unmetered().max_cells, None);
    let sheet = process::spreadsheet(
        process::flusher(Arc::new(service.clone()), budget, service.start, settings),
        FLUSH_INTERVAL,
    );
    let (sent_at, mut waits) = (RefCell::new(Vec::new()), Vec::new());
    let source = async |source: ScriptedInput<'_>| {
        for (number, event) in events.iter().enumerate() {
            sleep(Duration::from_millis(fastrand::u64(0..2_000))).await;
            source.push(&stream, event, None)?;
            source.checkpoint(number)?;
            sent_at.borrow_mut().push(Instant::now());
        }
        Ok(())
    };
    let release = |numbers: Vec<usize>| waits.extend(numbers.iter().map(|&number| sent_at.borrow()[number].elapsed()));
    process::run(&sheet, std::slice::from_ref(&stream), source, release).await?;
    Ok(waits)
}

/// `budget` is each writer's `reads_per_minute` and `writes_per_minute`.
fn check(writer_count: u32, tab_count: u32, budget: u32) {
    check_beside(Crowd::default(), writer_count, tab_count, budget);
}

/// What the first tab has besides the writers' records.
#[derive(Clone, Copy, Debug, Default)]
struct Crowd {
    rows: u32,
    /// A person sorts it this often on average.
    sorts_every: Option<Duration>,
}

/// Sorts the tab by its keys, up and down in turn.
async fn keep_sorting(sheets: Emulator, sheet: i32, interval: Duration) {
    for order in ["DESCENDING", "ASCENDING"].into_iter().cycle() {
        sleep(interval.mul_f64(0.5 + fastrand::f64())).await;
        let range = json!({"sheetId": sheet, "startRowIndex": 1});
        sheets.edit(BOOK, json!([{"sortRange": {"range": range, "sortSpecs": [{"sortOrder": order}]}}])).unwrap();
    }
}

async fn fill(service: &Service, stream: &Arc<Stream>, history: &mut History, rows: u32) {
    let settings = Settings::new(9_000_000, Options::unmetered().max_cells, None);
    let flusher = process::flusher(Arc::new(service.clone()), QUOTA, service.start, settings);
    let source = async |source: ScriptedInput<'_>| {
        for number in 0..rows {
            let event = SourceChange { key: format!("old{number}"), deletes: false, ..change(0, 0) };
            history.send(&event);
            history.acknowledge(&event, 0);
            source.push(stream, &event, None)?;
        }
        Ok(())
    };
    process::run(&process::spreadsheet(flusher, FLUSH_INTERVAL), std::slice::from_ref(stream), source, drop)
        .await
        .unwrap();
    sleep(Duration::from_secs(60)).await;
}

fn check_beside(crowd: Crowd, writer_count: u32, tab_count: u32, budget: u32) {
    for seed in super::seeds(0..1) {
        fastrand::seed(seed);
        process::on_paused_clock(play(crowd, writer_count, tab_count, budget));
    }
}

async fn play(crowd: Crowd, writer_count: u32, tab_count: u32, budget: u32) {
    let service = Service { sheets: Emulator::new(Options::unmetered()), start: Instant::now(), usage: Arc::default() };
    service.sheets.add_spreadsheet(BOOK);
    let stream = |tab| Stream {
        options: StreamOptions { style: Style::Plain, ..StreamOptions::default() },
        ..Stream::new(format!("t{tab}"), Mode::FullCdc, vec!["id".into()])
    };
    let mut tabs: Vec<_> = (0..tab_count).map(|tab| (Arc::new(stream(tab)), History::default())).collect();
    if crowd.rows > 0 {
        let (stream, history) = &mut tabs[0];
        fill(&service, stream, history, crowd.rows).await;
        let sheet = service.sheets.tabs(BOOK).iter().find(|tab| tab.title == stream.tab).unwrap().id;
        crowd
            .sorts_every
            .map(|interval| tokio::task::spawn_local(keep_sorting(service.sheets.clone(), sheet, interval)));
    }
    let mut writers = Vec::new();
    for writer in 0..writer_count {
        let (stream, history) = &mut tabs[(writer % tab_count) as usize];
        let events: Vec<_> = (0..CHECKPOINTS as u32).map(|serial| change(writer, serial)).collect();
        for event in &events {
            history.send(event);
            history.acknowledge(event, 0);
        }
        writers.push(tokio::task::spawn_local(write(service.clone(), budget, stream.clone(), events)));
    }
    let mut waits = Vec::new();
    for writer in writers {
        waits.extend(writer.await.unwrap().unwrap_or_else(|error| panic!("a writer failed: {error}")));
    }

    waits.sort_unstable();
    let [median, p99, worst] = [50, 99, 100].map(|percent| waits[(waits.len() * percent).div_ceil(100) - 1]);
    let Usage { calls, throttled, refused, .. } = *service.usage.lock().unwrap();
    println!(
        "{writer_count} writers on {tab_count} tab(s) at {budget} a minute, {crowd:?}: median {median:.1?}, 99% {p99:.1?}, \
         worst {worst:.1?}; {calls} calls, {throttled} throttled, {refused} refused"
    );
    assert_eq!(waits.len(), writer_count as usize * CHECKPOINTS);
    for (stream, history) in &tabs {
        assert_eq!(oracle::check(&service.sheets.tabs(BOOK), stream, history), Ok(()));
    }
    assert!(p99 <= LONGEST_WAIT, "1% of checkpoints waited {p99:.1?} or longer");
}

#[test]
fn four_writers_with_a_quarter_of_the_quota_each_on_their_own_tabs() {
    check(4, 4, 15);
}

#[test]
fn four_writers_with_a_quarter_of_the_quota_each_on_one_tab() {
    check(4, 1, 15);
}

#[test]
fn four_writers_that_each_expect_the_whole_quota_on_their_own_tabs() {
    check(4, 4, 60);
}

#[test]
fn four_writers_that_each_expect_the_whole_quota_on_one_tab() {
    check(4, 1, 60);
}

#[test]
fn three_writers_with_a_third_of_the_quota_each_on_their_own_tabs() {
    check(3, 3, 20);
}

#[test]
fn three_writers_with_a_third_of_the_quota_each_on_one_tab() {
    check(3, 1, 20);
}

#[test]
fn one_writer_beside_a_person_who_keeps_sorting() {
    for seconds in [2, 3, 5] {
        check_beside(Crowd { rows: 100, sorts_every: Some(Duration::from_secs(seconds)) }, 1, 1, 60);
    }
}

#[test]
#[ignore = "needs a release build"]
fn writers_and_a_person_who_sorts_on_a_large_tab() {
    check_beside(Crowd { rows: 30_000, sorts_every: None }, 4, 1, 60);
    check_beside(Crowd { rows: 30_000, sorts_every: Some(Duration::from_secs(3)) }, 1, 1, 60);
}
