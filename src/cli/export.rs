//! `sheetsync export`: a tab's records, with people's cells, on stdout.

use std::path::PathBuf;

use super::{connect, stdio};
use crate::error::{Error, ErrorKind, Result};
use crate::export::{Changes, CsvLines};
use crate::store::Access;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// One JSON object for each record, with people's cells under _sheet
    #[value(alias = "json")]
    Jsonl,
    /// One column for each field and for each of people's columns
    Csv,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    named: connect::Named,
    /// The stream whose tab is printed; by default the config's only stream
    #[arg(long, value_name = "NAME")]
    stream: Option<String>,
    #[arg(long, default_value = "jsonl")]
    format: Format,
    /// Print only rows where people's cells differ from the last export that kept FILE, and then replace FILE
    #[arg(long, value_name = "FILE")]
    changes: Option<PathBuf>,
}

pub async fn run(args: Args) -> Result<()> {
    let config = args.named.config()?;
    let only_configured = config.streams.keys().next().filter(|_| config.streams.len() == 1);
    let stream = args.stream.as_ref().or(only_configured).ok_or_else(|| {
        Error::new(ErrorKind::Config, "no stream is named")
            .advise("Pass `--stream`, with a stream or the title of its tab.")
    })?;
    let (tab, exclude) = config.exported(stream)?;
    let sheet = config.spreadsheet(Access::DryRun)?;
    let mut changes = args.changes.map(|path| Changes::open(path, sheet.id())).transpose()?;
    let mut records = sheet.records_of(stream, tab, exclude).await?;

    changes.iter_mut().try_for_each(|changes| changes.claim(records.export.tab()))?;
    let csv = (args.format == Format::Csv).then(|| records.export.csv_lines());
    stdio::print(csv.as_ref().map(CsvLines::header))?;
    while let Some(record) = records.next().await? {
        if changes.as_mut().is_none_or(|changes| changes.differs(&record)) {
            stdio::queue(&match &csv {
                Some(csv) => csv.line(&record, sheet.warnings()),
                None => serde_json::to_string(&record).expect("a record is JSON"),
            })?;
        }
    }
    stdio::print([""; 0])?;
    changes.map_or(Ok(()), Changes::save)
}
