//! `sheetsync demo`: the main job with no account, over HTTP through the real clients into the emulator.

use std::io::Cursor;
use std::path::{Path, PathBuf};

use serde_json::{Value as Json, json};
use tokio_util::sync::CancellationToken;

use super::{connector, emulator, report, stdio};
use crate::config::Config;
use crate::demo::StripeApi;
use crate::emulator::{Emulator, Options};
use crate::error::{Error, ErrorKind, Result};
use crate::finance::Finance;
use crate::flush::Flushed;
use crate::pipeline::{RunOptions, blocking};
use crate::sources::protocol::engine::Engine;
use crate::store::Access;
use crate::text::count;
use crate::write_back::Consent;

const SPREADSHEET: &str = "demo";
const EDITED: &str = "email";
const TYPED: &str = "invoices@example.com";
const MAX_ROWS_SHOWN: usize = 25;
const PRINTED_REPORTS: [&str; 4] = ["Summary", "Checks", "MRR", "Receivables"];

#[derive(clap::Args)]
pub struct Args {
    /// Sync-engine messages, one a line, in place of the made-up Stripe account
    file: Option<PathBuf>,
    /// The streams of FILE; without it, each is keyed by `id` and `_account_id` as far as its first record has them
    #[arg(long, value_name = "JSON|FILE", requires = "file")]
    catalog: Option<String>,
    /// Keep the emulator up afterwards, to browse the tabs
    #[arg(long)]
    serve: bool,
    /// The port on 127.0.0.1; 0 takes a free one
    #[arg(long, default_value_t = 0)]
    port: u16,
}

pub async fn run(args: Args) -> Result<()> {
    let sheets = Emulator::new(Options::unmetered());
    sheets.add_spreadsheet(SPREADSHEET);
    let server = emulator::serve(&sheets, args.port)?;
    let cache = tempfile::tempdir().ok();
    let mut config = emulator::config_for(&server, SPREADSHEET);
    config["cache_dir"] = json!(cache.as_ref().map(|folder| folder.path().to_string_lossy()));
    (config["reads_per_minute"], config["writes_per_minute"]) = (json!(1_000_000), json!(1_000_000));

    stdio::print([format!("Syncing into the built-in Sheets emulator at {}.", server.url())])?;
    let titles = match &args.file {
        Some(path) => {
            let config = Config::load(Some(&config.to_string()))?;
            sync_messages(&sheets, &config, path, args.catalog.as_deref()).await?
        }
        None => sync_finance(&sheets, config).await?,
    };
    print_tabs(&sheets, &titles)?;
    if args.serve {
        let stopped = stdio::stop_signal()?;
        stdio::print([format!("\nBrowse the tabs at {}/ and stop with Ctrl-C.", server.url())])?;
        stopped.cancelled().await;
    }
    Ok(())
}

/// Counts the calls that the emulator has had since this was last asked.
fn take_calls(sheets: &Emulator) -> String {
    let calls = sheets.take_calls();
    let writes = calls.iter().filter(|call| call.is_write).count();
    format!("{}, {}", count(calls.len() - writes, "read"), count(writes, "write"))
}

fn print_tabs(sheets: &Emulator, titles: &[String]) -> Result<()> {
    for tab in sheets.tabs(SPREADSHEET).iter().filter(|tab| titles.contains(&tab.title)) {
        let rows: Vec<Vec<_>> =
            tab.rows.iter().map(|row| row.iter().map(|cell| cell.shown.as_str()).collect()).collect();
        let more = rows.len().checked_sub(MAX_ROWS_SHOWN + 1).filter(|&more| more > 0);
        stdio::print([format!("\nTab {:?}, {}", tab.title, count(rows.len() - 1, "row"))])?;
        stdio::print(report::table(&rows[..rows.len().min(MAX_ROWS_SHOWN + 1)]))?;
        stdio::print(more.map(|more| format!("  (and {more} more)")))?;
    }
    Ok(())
}

/// `config` names the emulator's spreadsheet. This returns the titles of the reports to print.
async fn sync_finance(sheets: &Emulator, mut config: Json) -> Result<Vec<String>> {
    let stripe = StripeApi::start().await;
    let stripe = stripe.map_err(|cause| Error::new(ErrorKind::Io, format!("cannot listen on 127.0.0.1: {cause}")))?;
    (config["stripe_url"], config["stripe_api_key"]) = (json!(stripe.url), json!("rk_test_demo"));
    config["preset"] = json!("close");
    config["streams"] = json!({"customers": {"editable": [EDITED]}});
    let config = Config::load(Some(&config.to_string()))?;

    catch_up(sheets, &config, "`sheetsync stripe --preset close` reads a made-up account.").await?;
    // The blank tab that every new spreadsheet has would only be in the way.
    sheets
        .edit(SPREADSHEET, json!([{"deleteSheet": {"sheetId": 0}}]))
        .map_err(|why| Error::new(ErrorKind::Sheet, why))?;
    catch_up(sheets, &config, &format!("{} The command runs again.", stripe.carry_on())).await?;
    let customer = type_address(sheets)?;
    let heading = format!("Someone types {TYPED} in the editable column `{EDITED}` of the tab \"customers\".");
    catch_up(sheets, &config, &heading).await?;
    stdio::print([format!(
        "  The account's {customer} now has the {EDITED} {}.",
        stripe.customer_field(&customer, EDITED)
    )])?;
    Ok(PRINTED_REPORTS.map(String::from).into())
}

/// Edits the first customer as a person would, and returns its id.
fn type_address(sheets: &Emulator) -> Result<String> {
    let tab =
        sheets.tabs(SPREADSHEET).into_iter().find(|tab| tab.title == "customers").expect("the preset has that tab");
    let column = tab.rows[0].iter().position(|cell| cell.shown == EDITED);
    let start = json!({"sheetId": tab.id, "rowIndex": 1, "columnIndex": column});
    let rows = json!([{"values": [{"userEnteredValue": {"stringValue": TYPED}}]}]);
    let request = json!([{"updateCells": {"start": start, "rows": rows, "fields": "userEnteredValue"}}]);
    sheets.edit(SPREADSHEET, request).map_err(|why| Error::new(ErrorKind::Sheet, why))?;
    Ok(tab.rows[1][0].shown.clone())
}

async fn catch_up(sheets: &Emulator, config: &Config, heading: &str) -> Result<()> {
    stdio::print([format!("\n{heading}")])?;
    let streams = config.stripe_streams(&[], false)?;
    let reports = config.reports(&streams)?.expect("the demo's config has a preset");
    let finance = Finance::new(streams, config.stripe_scope()?, None, reports).writing_back(Consent::NotGiven);
    let receipt = config.spreadsheet(Access::Write)?.run(finance, CancellationToken::new()).await?;
    let changed = receipt.tallies().filter(|(_, it)| it.added + it.updated + it.deleted + it.edits.applied > 0);
    stdio::print(changed.map(|(stream, tally)| format!("  {stream:<21} {tally}")))?;
    stdio::print([format!("  Google Sheets calls: {}", take_calls(sheets))])
}

/// Returns the titles of the tabs that it has filled.
async fn sync_messages(sheets: &Emulator, config: &Config, path: &Path, catalog: Option<&str>) -> Result<Vec<String>> {
    let unreadable = |cause| Error::new(ErrorKind::Config, format!("cannot read {}: {cause}", path.display()));
    let messages = std::fs::read(path).map_err(unreadable)?;
    let catalog = config.catalog(&catalog.map_or_else(|| guess_catalog(&messages), Into::into))?;
    let streams = connector::streams(&catalog);

    let catalog_tabs: Vec<_> = streams.iter().map(|stream| stream.tab.clone()).collect();
    let source = blocking(streams, |sink| Engine::new(catalog).read(Cursor::new(messages), sink, |_| Ok(())));
    let mut flushes = 0;
    let sheets = sheets.clone();
    let narrate = move |flushed: &Flushed, checkpoints: &[String]| {
        if flushed.is_empty() {
            return Ok(());
        }
        flushes += 1;
        let (calls, released) = (take_calls(&sheets), count(checkpoints.len(), "checkpoint"));
        let lines = flushed.iter().map(|it| format!("  {:<15} {}", it.stream, it.tally));
        stdio::print([format!("\nFlush {flushes}: {calls}, {released} released")].into_iter().chain(lines))
    };
    let options =
        RunOptions { observer: Some(Box::new(narrate)), flushes_at_checkpoints: true, ..RunOptions::default() };
    config.spreadsheet(Access::Write)?.run_with(source, CancellationToken::new(), options).await?;

    Ok(catalog_tabs)
}

fn guess_catalog(messages: &[u8]) -> String {
    let mut streams = indexmap::IndexMap::new();
    let text = encoding_rs::UTF_8.decode(messages).0;
    for message in text.lines().filter_map(|line| serde_json::from_str::<Json>(line).ok()) {
        let Some(name) = message["record"]["stream"].as_str() else { continue };
        let has = |field: &&str| !message["record"]["data"][field].is_null();
        let key: Vec<_> = ["id", "_account_id"].into_iter().take_while(has).map(|field| [field]).collect();
        let stream = json!({"name": name, "primary_key": key, "newer_than_field": Some("_updated_at").filter(has)});
        streams.entry(name.to_owned()).or_insert(json!({"stream": stream}));
    }
    json!({"streams": streams.into_values().collect::<Vec<_>>()}).to_string()
}
