//! `sheetsync sync`: a file or stdin into a tab. Everything that can be checked is checked before the first call.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::report::{self, Changelog};
use super::{connect, output, stdio};
use crate::config::create::title_for;
use crate::config::{Choices, Config};
use crate::error::{Error, ErrorKind, Result};
use crate::model::stream::{Mode, Stream};
use crate::pipeline::{Receipt, Spreadsheet, blocking};
use crate::sources::format::{self, Format, stream_name};
use crate::sources::records::{RecordSink, StreamResolver};
use crate::sources::stripe::objects::WITH_CHOSEN_IDS;
use crate::store::{Access, Settings};
use crate::text::count;

#[derive(clap::Args)]
pub struct Args {
    /// The input; stdin if it is left out or is -
    file: Option<PathBuf>,
    #[command(flatten)]
    target: connect::Target,
    /// The stream, which names the tab; by default the file's name, or the config's only stream if that name has it
    #[arg(long, value_name = "NAME")]
    stream: Option<String>,
    /// Required here or in the config
    #[arg(long)]
    mode: Option<Mode>,
    /// The fields that identify a record
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    key: Option<Vec<String>>,
    /// The field that holds a record's version
    #[arg(long, value_name = "FIELD")]
    newer_than: Option<String>,
    /// By default from the file's extension, and jsonl for stdin
    #[arg(long)]
    format: Option<Format>,
    /// Let a load delete over half of a tab, or rows that an empty input or a change feed lacks
    #[arg(long)]
    allow_mass_delete: bool,
    /// With append_only, add only the rows beyond the equal ones that the tab has
    #[arg(long)]
    skip_existing: bool,
    /// List the rows that would be added, changed and deleted, and write nothing
    #[arg(long, conflicts_with_all = ["create", "changelog"])]
    dry_run: bool,
    /// As --dry-run, and exit 1 if the tab differs from the input
    #[arg(long, conflicts_with_all = ["create", "changelog"])]
    check: bool,
    /// Append the net changes to FILE, as Debezium events
    #[arg(long, value_name = "FILE")]
    changelog: Option<PathBuf>,
    #[command(flatten)]
    csv: crate::sources::csv::Options,
}

fn open(path: Option<&Path>) -> Result<(Box<dyn Read + Send>, Option<u64>)> {
    let Some(path) = path else { return Ok((Box::new(std::io::stdin()), None)) };
    let unreadable = |cause| Error::io(ErrorKind::Config, format_args!("cannot read {}", path.display()), cause);
    let file = File::open(path).map_err(unreadable)?;
    let size = file.metadata().ok().filter(|found| found.is_file()).map(|found| found.len());
    Ok((Box::new(file), size))
}

impl Args {
    /// Returns the input's path, or `None` for stdin.
    fn path(&self) -> Option<&Path> {
        self.file.as_deref().filter(|path| path.as_os_str() != "-")
    }

    fn is_dry(&self) -> bool {
        self.dry_run || self.check
    }

    fn format(&self) -> Result<Format> {
        let format = self.format.map_or_else(|| self.path().map_or(Ok(Format::Jsonl), Format::of_file), Ok)?;
        self.csv.check(format)?;
        Ok(format)
    }

    fn choices(&self, format: Format) -> Choices {
        Choices {
            mode: self.mode,
            key: self.key.clone(),
            newer_than: self.newer_than.clone(),
            allow_mass_delete: self.allow_mass_delete,
            format,
        }
    }

    fn resolver(&self, config: &Config, format: Format) -> Result<StreamResolver> {
        let choices = self.choices(format);
        let only_configured = config.streams.keys().next().filter(|_| config.streams.len() == 1).cloned();
        let by_file = self.path().and_then(stream_name);
        if let (None, Some(stream), Some(file)) = (&self.stream, &only_configured, &by_file)
            && !format.routes()
            && self.path().is_some_and(|path| path.is_file() && !path.starts_with("/dev"))
            && !config.is_named_by_file(stream, file)
        {
            let problem = format!("the file is named {file:?}, and the config's only stream is {stream:?}");
            return Err(Error::new(ErrorKind::Config, problem).advise("Say with `--stream` which is meant."));
        }
        let fallback = only_configured.or(by_file);
        let (config, skip_existing) = (config.clone(), self.skip_existing);
        let resolve = move |name: &str| {
            let mut stream = config.command_stream(name, &choices)?;
            if skip_existing && stream.mode != Mode::AppendOnly {
                let problem =
                    format!("`--skip-existing` is for mode append_only, and stream {name:?} has mode {}", stream.mode);
                return Err(
                    Error::new(ErrorKind::Config, problem).advise("Leave it out. That mode adds no record twice.")
                );
            }
            stream.options.skip_existing |= skip_existing;
            Ok(stream)
        };
        Ok(StreamResolver { chosen: self.stream.clone(), fallback, resolve: Box::new(resolve) })
    }
}

pub async fn run(args: Args) -> Result<()> {
    let config = args.target.config()?;
    let planned = args.format().and_then(|format| {
        let resolver = args.resolver(&config, format)?;
        Ok((format, known_streams(&config, &resolver, format)?, resolver))
    });
    let absent = || open(args.path().filter(|path| !path.exists())).err();
    let (format, streams, resolver) = planned.map_err(|error| error.and(absent()).and(args.target.lacks(&config)))?;
    if args.check {
        check_comparable(streams.iter().map(|stream| stream.mode))?;
    }
    let (sheet, receipt) = sync(&args, &config, format, resolver, streams).await?;
    // The input may have named the streams, so their modes are known only now.
    let choices = args.choices(format);
    let mode = |(name, _)| Ok(config.command_stream(name, &choices)?.mode);
    let modes = receipt.tallies().map(mode).collect::<Result<Vec<_>>>()?;
    if args.check {
        check_comparable(modes.iter().copied())?;
    }
    report::summarise(&sheet, &receipt)?;
    let mirrors = receipt.tallies.values().zip(modes).filter(|(_, mode)| *mode == Mode::Mirror);
    let stale = mirrors.map(|(tally, _)| tally.stale).sum();
    warn_of_stale(stale);
    let differences = stale + receipt.planned.len() as u64;
    verdict(receipt.was_cancelled(), args.check.then_some(differences))
}

fn check_comparable(mut modes: impl Iterator<Item = Mode>) -> Result<()> {
    if modes.any(|mode| mode == Mode::AppendOnly) {
        let problem = "`--check` compares rows by key or position, and append_only has neither";
        return Err(Error::new(ErrorKind::Config, problem).advise("Use `--dry-run`."));
    }
    Ok(())
}

/// Returns the streams that are known before the input is read, and checks the settings of those that it may name.
fn known_streams(config: &Config, resolver: &StreamResolver, format: Format) -> Result<Vec<Stream>> {
    if resolver.chosen.is_some() || !format.routes() {
        let stream = (resolver.resolve)(resolver.default_name()?)?;
        // The key of such a stream is settled only by its first record.
        let is_settled = format != Format::Stripe || !WITH_CHOSEN_IDS.contains(&stream.name.as_str());
        return Ok(is_settled.then_some(stream).into_iter().collect());
    }
    if config.streams.is_empty() {
        // The input names the streams, so the flags are tried on one that stands for them all.
        (resolver.resolve)("each stream")?;
    }
    for name in config.streams.keys() {
        (resolver.resolve)(name)?;
    }
    Ok(Vec::new())
}

/// Runs the input through the pipeline, with a progress bar and the changelog.
async fn sync(
    args: &Args,
    config: &Config,
    format: Format,
    resolver: StreamResolver,
    streams: Vec<Stream>,
) -> Result<(Spreadsheet, Receipt)> {
    let (input, size) = match open(args.path()) {
        Err(error) if !args.is_dry() => {
            connect::report_early_failure(config, &streams, &error).await;
            return Err(error.and(args.target.lacks(config)));
        }
        opened => opened?,
    };
    let changelog = args.changelog.as_deref().map(Changelog::open).transpose()?;
    let signal = stdio::stop_signal()?;
    let access = match changelog {
        Some(changelog) => Access::WriteAndLog(Arc::new(move |stream, changes| changelog.record(stream, changes))),
        None if args.is_dry() => Access::DryRun,
        None => Access::Write,
    };
    let title = title_for(&streams).or_else(|| resolver.fallback.clone()).unwrap_or_else(|| "Synced records".into());
    output::show_progress("connecting");
    let sheet = args.target.open(config, Settings { access, ..config.store_settings() }, &title, &streams).await?;

    let input = BufReader::with_capacity(1 << 16, output::metered(input, size));
    let csv = args.csv.clone();
    let source = blocking(streams, move |sink| {
        let mut records = RecordSink::new(sink, resolver);
        format::read(format, input, &csv, &mut records)?;
        records.complete()
    });
    let receipt = sheet.run_with(source, signal, report::with_progress(size.is_none() && !args.is_dry())).await?;
    Ok((sheet, receipt))
}

/// Warns of the records that a mirror left alone because the tab's were newer.
fn warn_of_stale(stale: u64) {
    if stale > 0 {
        tracing::warn!(
            "the tab has a higher version than the input for {}, which mirror leaves; run it without `newer_than` to overwrite",
            count(stale, "record")
        );
    }
}

/// Decides how the command exits. `differences` is given only under `--check`.
fn verdict(was_cancelled: bool, differences: Option<u64>) -> Result<()> {
    match (was_cancelled, differences) {
        (true, _) => Err(Error::stopped("the end of the input")
            .advise("What was read is stored, but mirror has deleted nothing and replace has changed nothing.")),
        (_, Some(rows @ 1..)) => Err(Error::new(
            ErrorKind::Sheet,
            format!("the spreadsheet differs from the input in {}", count(rows, "row")),
        )
        .advise("Run the same command without `--check` to put that right.")),
        _ => Ok(()),
    }
}
