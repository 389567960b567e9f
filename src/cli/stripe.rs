//! `sheetsync stripe`: from an API key to tabs.

use std::time::Duration;

use super::{connect, report, stdio};
use crate::config::Preset;
use crate::error::{Error, ErrorKind, Result};
use crate::pipeline::{End, FlushPolicy};
use crate::sources::stripe::Scope;
use crate::sources::stripe::pull::{Pull, pull};
use crate::store::{Access, Flushed};
use crate::text::count;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: connect::Target,
    /// By default the Stripe streams that the config names, or else customers,subscriptions,invoices
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    streams: Vec<String>,
    /// Choose the streams, the columns and the reports for a purpose
    #[arg(long)]
    preset: Option<Preset>,
    /// Leave out dated records from before a day, such as 2026-01-01 or "12 months ago"
    #[arg(long, value_name = "DAY")]
    since: Option<String>,
    /// Read a connected account, or one of the key's organization
    #[arg(long, value_name = "ACCT")]
    stripe_account: Option<String>,
    /// Keep following changes until stopped
    #[arg(long)]
    follow: bool,
    /// The pause between polls under --follow
    #[arg(long, value_name = "SECONDS", default_value_t = 15, requires = "follow")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=86_400))]
    poll: u64,
    /// List everything again, mend edited cells, convert to new units, and delete the rows that Stripe lacks
    #[arg(long)]
    resync: bool,
    /// Let a resync delete over half of a tab
    #[arg(long)]
    allow_mass_delete: bool,
    /// Print the rows that would change, and write nothing
    #[arg(long, conflicts_with_all = ["follow", "create"])]
    dry_run: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let mut config = args.target.config()?;
    config.preset = args.preset.or(config.preset);
    config.since = args.since.or(config.since);
    config.stripe_account = args.stripe_account.or(config.stripe_account);
    let request = Pull {
        streams: config.stripe_streams(&args.streams, args.allow_mass_delete)?,
        scope: Scope { resync: args.resync, ..config.stripe_scope()? },
        follow: args.follow.then(|| Duration::from_secs(args.poll)),
        policy: FlushPolicy { at_end_only: args.dry_run, ..config.flush_policy() },
        rejects: config.rejects(),
    };
    let mut finance = config.finance(&request.streams)?;

    let signal = stdio::stop_signal()?;
    let access = if args.dry_run { Access::DryRun } else { Access::Write };
    let mut store = args.target.store(&config).await?.with_access(access);
    let mut planned = args.dry_run.then(Flushed::new);
    let progress = if args.follow { indicatif::ProgressBar::hidden() } else { report::progress(None) };
    let mut records = 0;
    let stored = |report: &Flushed| {
        records += report.iter().map(|stored| stored.tally.records()).sum::<u64>();
        let latest = report.last().map(|stored| format!(", lately {}", stored.stream)).unwrap_or_default();
        progress.set_message(format!("{} stored{latest}", count(records, "record")));
        if args.follow {
            report::log_flush(report);
        }
        planned.iter_mut().for_each(|planned| planned.extend_from_slice(report));
        Ok(())
    };
    let outcome = pull(&mut store, request, signal, stored, &mut finance).await;
    progress.finish_and_clear();
    let summary = outcome?;
    if summary.end == End::Complete {
        store.heartbeat().await;
    }
    report::summarise(&store, &summary, planned.as_ref(), args.json)?;
    if summary.end == End::Interrupted && !args.follow {
        return Err(Error::new(ErrorKind::Io, "stopped by a signal before it had caught up")
            .advise("What was read is stored. Run it again to carry on."));
    }
    Ok(())
}
