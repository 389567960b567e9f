//! `sheetsync export`: a tab's records, with people's cells, on stdout.

use std::io::IsTerminal;
use std::path::PathBuf;

use super::{connect, output, stdio};
use crate::error::{Error, ErrorKind, Result};
use crate::export::{Changes, CsvLines, Record};
use crate::store::Access;
use crate::text::count;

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
            .and(config.client_and_id().err())
    })?;
    let (tab, exclude) = config.exported(stream)?;
    let sheet = config.spreadsheet(Access::DryRun)?;
    output::show_progress("reading the tab");
    let mut changes = args.changes.map(|path| Changes::open(path, sheet.id())).transpose()?;
    let mut records = sheet.records_of(stream, tab, exclude.clone()).await?;
    let mut names = records.export.headers();
    if let Some(changes) = &mut changes {
        changes.claim(records.export.tab())?;
        // Finding a renamed column takes a pass of its own.
        if let Some(mut search) = changes.names.search(&names) {
            while let Some(record) = records.next().await? {
                changes.names.look_at(&record, &mut search);
            }
            changes.names.settle(search)?;
            records = sheet.records_of(stream, tab, exclude).await?;
        }
        names = changes.names.register_all(&names);
    }

    if std::io::stdout().is_terminal() {
        // The records themselves show the progress.
        output::end_progress();
    }
    let csv = (args.format == Format::Csv).then(|| records.export.csv_lines(names));
    stdio::print(csv.as_ref().map(CsvLines::header))?;
    let follows_changes = changes.is_some();
    let mut print = |mut record: Record| match &csv {
        _ if changes.as_mut().is_some_and(|changes| !changes.differs(&mut record)) => Ok(()),
        Some(csv) => stdio::queue(&csv.line(&record)?),
        None => stdio::queue(&serde_json::to_string(&record).expect("a record is JSON")),
    };
    for read in 1_u64.. {
        let Some(record) = records.next().await? else { break };
        print(record)?;
        if read % 1000 == 0 {
            output::show_progress(format!("{} read", count(read, "record")));
        }
    }
    if follows_changes {
        records.departed().await?.into_iter().try_for_each(print)?;
    }
    stdio::print([""; 0])?;
    changes.map_or(Ok(()), Changes::save)
}
