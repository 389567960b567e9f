//! Follows a Stripe-style feed of events into a tab, and resumes from a cursor that is stored with the rows.
//!
//! `cargo run --example stripe_feed` runs it against the built-in emulator.

use serde::Serialize;
use sheetsync::emulator::{Emulator, Options};
use sheetsync::{CancellationToken, Credentials, Result, Source, Spreadsheet, Stream, Writer};

#[derive(Serialize)]
struct Customer {
    id: &'static str,
    email: &'static str,
    /// The time of the event, which lets a late one lose to a newer one.
    updated: u64,
}

enum Event {
    Saved(Customer),
    Deleted(Customer),
}

/// In place of an API, this feed has its events in memory.
struct Feed<'a> {
    stream: Stream,
    events: &'a [Event],
}

impl Source for Feed<'_> {
    fn streams(&self) -> Vec<Stream> {
        vec![self.stream.clone()]
    }

    async fn read(&mut self, out: &mut Writer) -> Result<()> {
        let name = self.stream.name();
        let stored = out.cursor(name).await?.and_then(|cursor| cursor.as_u64()).unwrap_or(0);
        for (number, event) in (1..).zip(self.events).filter(|(number, _)| *number > stored) {
            match event {
                Event::Saved(customer) => out.upsert(name, customer).await?,
                Event::Deleted(customer) => out.delete_record(name, customer).await?,
            }
            out.set_cursor(name, number).await?;
        }
        Ok(())
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let google = Emulator::new(Options::unmetered());
    google.add_spreadsheet("demo");
    let (server, cache) = (google.serve(0)?, tempfile::tempdir()?);

    // With Google, this is `Spreadsheet::open(url, Credentials::from_env()?)`.
    let sheet = Spreadsheet::builder("demo", Credentials::access_token("emulator"))
        .setting("api_url", server.url())
        .setting("cache_dir", cache.path().to_str())
        .open()
        .await?;
    let stream = Stream::builder("customers").full_cdc(["id"]).newer_than("updated").build()?;
    let events = [
        Event::Saved(Customer { id: "cus_1", email: "billing@one.example", updated: 100 }),
        Event::Saved(Customer { id: "cus_2", email: "billing@two.example", updated: 110 }),
        Event::Deleted(Customer { id: "cus_1", email: "billing@one.example", updated: 130 }),
        Event::Saved(Customer { id: "cus_2", email: "accounts@two.example", updated: 140 }),
        // This event comes late, and does not bring the deleted customer back.
        Event::Saved(Customer { id: "cus_1", email: "late@one.example", updated: 120 }),
    ];

    // Each run starts after the events that the one before it has stored.
    for available in [2, 4, 5] {
        let feed = Feed { stream: stream.clone(), events: &events[..available] };
        let receipt = sheet.run(feed, CancellationToken::new()).await?;
        println!("after event {available}: {}", receipt.tally("customers"));
    }

    let mut records = sheet.records("customers").await?;
    while let Some(record) = records.next().await? {
        println!("{}", record.deserialize::<serde_json::Value>()?);
    }
    Ok(())
}
