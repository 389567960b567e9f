//! The public API, as a Rust program uses it.

use std::error::Error as _;

use pretty_assertions::assert_eq;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sheetsync::{
    CancellationToken, Credentials, ErrorKind, Result, Source, Spreadsheet, SpreadsheetBuilder, Stream, Writer,
};

use crate::support::bookkeeping::entry;
use crate::support::person::enter;
use crate::support::{SPREADSHEET, Sandbox};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    id: u32,
    item: String,
}

fn order(id: u32, item: &str) -> Order {
    Order { id, item: item.into() }
}

fn builder(sandbox: &Sandbox) -> SpreadsheetBuilder {
    let settings = ["api_url", "cache_dir", "reads_per_minute", "writes_per_minute", "flush_interval_ms"];
    let sheet = Spreadsheet::builder(SPREADSHEET, Credentials::access_token("emulator"));
    settings.into_iter().fold(sheet, |sheet, key| sheet.setting(key, sandbox.config[key].clone()))
}

async fn open(sandbox: &Sandbox) -> Spreadsheet {
    builder(sandbox).open().await.unwrap()
}

fn orders() -> Stream {
    Stream::builder("orders").full_cdc(["id"]).build().unwrap()
}

fn mirrored() -> Stream {
    Stream::builder("orders").mirror(["id"]).build().unwrap()
}

async fn store(sheet: &Spreadsheet, stream: Stream, records: &[Order]) -> Result<sheetsync::Receipt> {
    let mut writer = sheet.writer([stream]).await?;
    for record in records {
        writer.upsert("orders", record).await?;
    }
    writer.finish().await
}

#[tokio::test]
async fn a_receipt_counts_what_is_in_the_tab() {
    let sandbox = Sandbox::default();
    let mut writer = open(&sandbox).await.writer([orders()]).await.unwrap();
    for (id, item) in [(1, "tea"), (2, "jam"), (3, "oats")] {
        writer.upsert("orders", &order(id, item)).await.unwrap();
    }
    assert_eq!(writer.flush().await.unwrap().tally("orders").added, 3);
    writer.delete("orders", [1]).await.unwrap();
    writer.patch("orders", &json!({"id": 2, "item": "honey"})).await.unwrap();
    let tally = writer.flush().await.unwrap().tally("orders");
    assert_eq!((tally.added, tally.updated, tally.deleted), (0, 1, 1));
    assert_eq!(sandbox.rows("orders"), ["id,item", "3,oats", "2,honey"]);
    assert_eq!(entry(&sandbox)["format"], 2);
}

#[tokio::test]
async fn records_come_back_with_peoples_cells_and_a_task_may_do_it_all() {
    let sandbox = Sandbox::default();
    let sheet = open(&sandbox).await;
    let writing = sheet.clone();
    tokio::spawn(async move { store(&writing, orders(), &[order(1, "tea")]).await }).await.unwrap().unwrap();
    enter(&sandbox, "orders", 0, 2, json!("Remark"));
    enter(&sandbox, "orders", 1, 2, json!("urgent"));
    let first = tokio::spawn(async move { sheet.records("orders").await?.next().await });
    let record = first.await.unwrap().unwrap().unwrap();
    assert_eq!(record.deserialize::<Order>().unwrap(), order(1, "tea"));
    assert_eq!(record.peoples_cell("Remark"), Some(json!("urgent")));
}

#[tokio::test]
async fn warnings_are_in_the_receipt() {
    let sandbox = Sandbox::default();
    let sheet = open(&sandbox).await;
    store(&sheet, orders(), &[order(1, "tea"), order(2, "jam")]).await.unwrap();
    enter(&sandbox, "orders", 2, 0, json!(1));
    let receipt = store(&sheet, orders(), &[order(2, "jam")]).await.unwrap();
    assert!(receipt.warnings().iter().any(|warning| warning.message().contains("duplicate keys")), "{receipt:?}");
}

#[tokio::test]
async fn a_record_that_is_no_object_is_an_error_with_a_source_and_a_mirror_then_deletes_nothing() {
    let sandbox = Sandbox::default();
    let sheet = open(&sandbox).await;
    store(&sheet, mirrored(), &[order(1, "tea"), order(2, "jam")]).await.unwrap();
    let mut writer = sheet.writer([mirrored()]).await.unwrap();
    writer.upsert("orders", &order(1, "tea")).await.unwrap();
    let error = writer.upsert("orders", &[2]).await.unwrap_err();
    assert_eq!((error.kind(), error.source().is_some()), (ErrorKind::Record, true));
    writer.finish().await.ok();
    assert_eq!(sandbox.rows("orders"), ["id,item", "1,tea", "2,jam"]);
}

#[tokio::test]
async fn a_dry_run_counts_and_writes_nothing() {
    let sandbox = Sandbox::default();
    let sheet = builder(&sandbox).dry_run().open().await.unwrap();
    assert_eq!(store(&sheet, orders(), &[order(1, "tea")]).await.unwrap().tally("orders").added, 1);
    assert!(sandbox.emulator.take_calls().iter().all(|call| !call.is_write));
}

/// Sends the orders after its cursor up to `last`. It then ends, or fails.
struct Feed {
    stream: Stream,
    last: u32,
    fails: bool,
}

impl Source for Feed {
    fn streams(&self) -> Vec<Stream> {
        vec![self.stream.clone()]
    }

    async fn read(&mut self, out: &mut Writer) -> Result<()> {
        let stored = out.cursor("orders").await?.and_then(|cursor| cursor.as_u64()).unwrap_or(0);
        for id in stored as u32 + 1..=self.last {
            out.upsert("orders", &order(id, "tea")).await?;
            out.set_cursor("orders", id).await?;
        }
        if self.fails { Err(sheetsync::Error::new(ErrorKind::Input, "the feed is down")) } else { Ok(()) }
    }
}

#[tokio::test]
async fn a_source_resumes_from_its_cursor_in_another_process() {
    let sandbox = Sandbox::default();
    for (last, added) in [(2, 2), (2, 0), (5, 3)] {
        let (sheet, feed) = (open(&sandbox).await, Feed { stream: orders(), last, fails: false });
        let run = tokio::spawn(async move { sheet.run(feed, CancellationToken::new()).await });
        let tally = run.await.unwrap().unwrap().tally("orders");
        assert_eq!((tally.added, tally.unchanged), (added, 0));
    }
}

/// Sends one order, and then cancels its own run and waits.
struct Stalled(CancellationToken);

impl Source for Stalled {
    fn streams(&self) -> Vec<Stream> {
        vec![mirrored()]
    }

    async fn read(&mut self, out: &mut Writer) -> Result<()> {
        out.upsert("orders", &order(1, "tea")).await?;
        self.0.cancel();
        std::future::pending().await
    }
}

#[tokio::test]
async fn a_cancelled_mirror_stores_what_was_sent_and_deletes_nothing() {
    let sandbox = Sandbox::default();
    let (sheet, stop) = (open(&sandbox).await, CancellationToken::new());
    store(&sheet, mirrored(), &[order(7, "jam")]).await.unwrap();
    assert!(sheet.run(Stalled(stop.clone()), stop).await.unwrap().was_cancelled());
    assert_eq!(sandbox.rows("orders"), ["id,item", "7,jam", "1,tea"]);
}

#[tokio::test]
async fn a_full_load_takes_no_cursor_and_a_replace_no_delete() {
    let sandbox = Sandbox::default();
    let (sheet, replaced) = (open(&sandbox).await, Stream::builder("orders").replace(["id"]).build().unwrap());
    store(&sheet, replaced.clone(), &[order(1, "tea"), order(2, "jam")]).await.unwrap();
    for stream in [mirrored(), replaced.clone()] {
        let resumed = sheet.run(Feed { stream, last: 1, fails: false }, CancellationToken::new()).await;
        assert_eq!(resumed.unwrap_err().kind(), ErrorKind::Config);
    }
    let mut writer = sheet.writer([replaced]).await.unwrap();
    assert_eq!(writer.delete("orders", [1]).await.unwrap_err().kind(), ErrorKind::Config);
    writer.finish().await.unwrap();
    assert_eq!(sandbox.rows("orders"), ["id,item", "1,tea", "2,jam"]);
}

#[tokio::test]
async fn appends_that_a_cursor_covers_outlast_a_failure_and_an_old_handle_sees_the_new_cursor() {
    let sandbox = Sandbox::default();
    let (old, other) = (open(&sandbox).await, open(&sandbox).await);
    for (sheet, last, fails) in [(&old, 1, true), (&other, 2, false), (&old, 3, false)] {
        let stream = Stream::builder("orders").append_only().build().unwrap();
        assert_eq!(sheet.run(Feed { stream, last, fails }, CancellationToken::new()).await.is_err(), fails);
        assert_eq!(sandbox.rows("orders").len(), 1 + last as usize);
    }
}

#[tokio::test]
async fn each_new_exclude_is_applied_and_a_misspelt_one_is_in_its_own_receipt() {
    let sandbox = Sandbox::default();
    let sheet = open(&sandbox).await;
    let excluding =
        |field| Stream::builder("orders").full_cdc(["id"]).option("exclude", json!([field])).build().unwrap();
    store(&sheet, orders(), &[order(1, "tea")]).await.unwrap();
    let receipt = store(&sheet, excluding("colour"), &[order(2, "jam")]).await.unwrap();
    assert!(receipt.warnings().iter().any(|warning| warning.message().contains("colour")), "{receipt:?}");
    store(&sheet, excluding("item"), &[]).await.unwrap();
    assert_eq!(sandbox.rows("orders"), ["id,item", "1", "2"]);
}

#[test]
fn a_stream_needs_a_mode_and_known_options() {
    let errors = [Stream::builder("s"), Stream::builder("s").append_only().option("wehre", "x")];
    let messages = errors.map(|stream| stream.build().unwrap_err().message().to_owned());
    assert!(messages[0].contains("a mode is required") && messages[1].contains("wehre"), "{messages:?}");
}
