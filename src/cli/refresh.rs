//! Refreshed tabs: `run` and `refresh`. These are the only commands that ever start a source.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::connect::Target;
use super::{output, report, stdio};
use crate::config::create::title_for;
use crate::config::{Config, Jobs};
use crate::error::{Error, ErrorKind, Result};
use crate::pipeline::Spreadsheet;
use crate::schedule::lease::Leases;
use crate::schedule::run_loop;
use crate::schedule::runner::{Outcome, Runner, stopped};
use crate::store::{Access, Settings};
use crate::write_back::Consent;

#[derive(clap::Args)]
pub struct Overrides {
    /// Accept a changed key, or a change to or from append_only, on a tab that has rows
    #[arg(long)]
    allow_mode_change: bool,
    /// Let mirror delete over half of a tab
    #[arg(long)]
    allow_mass_delete: bool,
    #[command(flatten)]
    edits: HeldEdits,
}

#[derive(clap::Args)]
pub struct HeldEdits {
    /// Send the edits that are held because they look like an accident
    #[arg(long)]
    allow_mass_edit: bool,
    /// Send no edit, and move those that are not applied yet to the tab Removed
    #[arg(long, conflicts_with = "allow_mass_edit")]
    discard_edits: bool,
}

impl HeldEdits {
    pub fn consent(&self) -> Consent {
        match (self.allow_mass_edit, self.discard_edits) {
            (true, _) => Consent::Send,
            (_, true) => Consent::Discard,
            _ => Consent::NotGiven,
        }
    }
}

#[derive(clap::Args)]
pub struct RunArgs {
    #[command(flatten)]
    target: Target,
    /// Do what is due and exit, for cron, CI or Airflow
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    overrides: Overrides,
}

#[derive(clap::Args)]
pub struct RefreshArgs {
    /// The stream
    name: String,
    #[command(flatten)]
    target: Target,
    /// Refresh its dependencies first
    #[arg(long)]
    cascade: bool,
    /// Read the whole source, whatever its cursor says
    #[arg(long)]
    full: bool,
    /// Run the source, list the rows that would change, and write nothing
    #[arg(long, conflicts_with = "create")]
    dry_run: bool,
    #[command(flatten)]
    overrides: Overrides,
}

async fn start(target: &Target, overrides: &Overrides, access: Access) -> Result<Runner> {
    let config = target.config()?;
    if config.preset.is_some() {
        tracing::warn!(
            "`preset` applies only to `sheetsync stripe`, so this makes none of its tabs or reports. To keep those \
             current, run that command with `--follow`, or from cron"
        );
    }
    let mut all = config.jobs().map_err(|error| error.and(target.lacks(&config)))?;
    all.jobs.iter_mut().for_each(|job| job.stream.options.allow_mass_delete |= overrides.allow_mass_delete);
    let cancel = stdio::stop_signal()?;

    let leases = Leases::new(config.cache_dir());
    let renewing = leases.clone();
    let renewal = Arc::new(move |note: &_, now| renewing.renewed(note, now));
    let settings = Settings { access, renewal: Some(renewal), ..config.store_settings() };
    let streams: Vec<_> = all.jobs.iter().map(|job| job.stream.clone()).collect();
    output::show_progress("refreshing what is due");
    let sheet = target.open(&config, settings, &title_for(&streams).unwrap_or_default(), &streams).await;
    let stripe_lacks = || config.reads_stripe().then(|| config.stripe_streams(&[], false).err()).flatten();
    let sheet = sheet.map_err(|error| error.and(stripe_lacks()))?;
    target.remember(&config, &sheet);
    Ok(Runner {
        cancel,
        consent: overrides.edits.consent(),
        allow_mode_change: overrides.allow_mode_change,
        ..runner(all, config, sheet, leases)
    })
}

/// A runner that no signal stops, and that has no consent to any change.
pub fn runner(all: Jobs, config: Config, sheet: Spreadsheet, leases: Leases) -> Runner {
    let (storing, cancel) = (Mutex::new(()), CancellationToken::new());
    Runner {
        config,
        all,
        sheet,
        storing,
        leases,
        allow_mode_change: false,
        consent: Consent::NotGiven,
        is_full: false,
        cancel,
        on_success: report::summarise_briefly,
        on_flush: report::count_flush,
    }
}

pub async fn run(args: RunArgs) -> Result<()> {
    if !args.once && args.overrides.edits.consent() != Consent::NotGiven {
        return Err(Error::new(
            ErrorKind::Config,
            "`--allow-mass-edit` and `--discard-edits` would apply to every later edit",
        )
        .advise("Pass them to `sheetsync refresh STREAM`, or add `--once`."));
    }
    let runner = start(&args.target, &args.overrides, Access::Write).await?;
    for entry in runner.all.entries.iter().filter(|entry| entry.cadence.is_none() && entry.depends_on.is_empty()) {
        tracing::info!("{:?} has no `refresh`, so only `sheetsync refresh` fills it", entry.name);
    }
    tokio::task::LocalSet::new().run_until(run_loop::run(runner, args.once)).await
}

pub async fn refresh(args: RefreshArgs) -> Result<()> {
    let access = if args.dry_run { Access::DryRun } else { Access::Write };
    let runner = Runner { is_full: args.full, ..start(&args.target, &args.overrides, access).await? };
    let target = runner.all.position(&args.name)?;
    let mut dependencies = BTreeSet::new();
    for (at, entry) in runner.all.entries.iter().enumerate().rev() {
        if at == target || dependencies.contains(&at) {
            dependencies.extend(&entry.depends_on);
        }
    }
    runner.wait_for(&dependencies).await?;
    let mut unsent = None;
    for at in dependencies.into_iter().filter(|_| args.cascade).chain([target]) {
        let name = &runner.all.entries[at].name;
        output::show_progress(format!("refreshing {name}"));
        let outcome = match args.dry_run {
            true => preview(&runner, at).await,
            false => Ok(runner.refresh(at, None, runner.sheet.turn().await).await),
        };
        let failure = match outcome {
            Ok(Outcome::Done) => continue,
            Ok(Outcome::Unsent(error)) => {
                unsent.replace(error).iter().for_each(|earlier| tracing::warn!("{earlier}"));
                continue;
            }
            Ok(Outcome::Failed(error)) | Err(error) => error,
            Ok(Outcome::Stopped) => stopped(),
            Ok(Outcome::Elsewhere) => {
                Error::new(ErrorKind::Unavailable, format!("{name:?} is already being refreshed by another process"))
                    .advise("Try again when `sheetsync status` no longer shows it running.")
            }
        };
        if *name != args.name {
            tracing::warn!("{:?} is held back, since it depends on {name:?}", args.name);
        }
        return Err(failure);
    }
    runner.sheet.session().await.heartbeat().await;
    unsent.map_or(Ok(()), Err)
}

async fn preview(runner: &Runner, index: usize) -> Result<Outcome> {
    let Some(receipt) = runner.preview(index).await? else { return Ok(Outcome::Stopped) };
    report::summarise(&runner.sheet, &receipt)?;
    Ok(Outcome::Done)
}
