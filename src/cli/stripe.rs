//! `sheetsync stripe`: from an API key to tabs.

use std::time::Duration;

use super::refresh::HeldEdits;
use super::{connect, output, report, stdio};
use crate::config::Preset;
use crate::config::create::STRIPE_TITLE;
use crate::error::{Error, Result, invalid};
use crate::finance::{Finance, derived};
use crate::pipeline::Receipt;
use crate::plan::{Difference, Tally};
use crate::sources::stripe::Scope;
use crate::sources::stripe::objects::VERSION;
use crate::sources::stripe::pull::Pull;
use crate::store::{Access, Settings};
use crate::write_back;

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
    #[command(flatten)]
    edits: HeldEdits,
    /// Print the rows that would change, and write nothing
    #[arg(long, conflicts_with_all = ["follow", "create"])]
    dry_run: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let mut config = args.target.config()?;
    config.preset = args.preset.or(config.preset);
    config.since = args.since.or(config.since);
    config.stripe_account = args.stripe_account.or(config.stripe_account);
    let streams = config.stripe_streams(&args.streams, args.allow_mass_delete);
    let streams = streams.map_err(|error| error.and(args.target.lacks(&config)))?;
    for (name, mode) in config.stripe_namesakes().filter(|_| args.streams.is_empty()) {
        tracing::info!(
            "stream {name:?} is not read from Stripe, since its mode is {mode}. If it is Stripe's, remove `streams.{name}.mode`"
        );
    }
    if streams.is_empty() {
        return Err(invalid("streams", "leaves no stream to read from Stripe").advise("Name some with `--streams`."));
    }
    let stored: Vec<_> = streams.iter().map(|it| it.stream.clone()).collect();
    let edited: Vec<_> = stored.iter().filter(|stream| !stream.editable.is_empty()).collect();
    if let Some(stream) = edited.iter().find(|stream| config.has_write_back(&stream.name)) {
        return Err(invalid(
            &format!("streams.{}.write_back", stream.name),
            "names a command, which `stripe` never starts",
        )
        .advise("Give the stream a `source`, and use `run` or `refresh`. Without `write_back`, edits go to Stripe."));
    }
    let scope = Scope { resync: args.resync, ..config.stripe_scope()? };
    let follow = args.follow.then(|| Duration::from_secs(args.poll));
    let (names, reports) =
        (streams.iter().map(|it| (it.stream.name.clone(), Tally::default())).collect(), config.reports(&streams)?);
    let signal = stdio::stop_signal()?;
    let access = if args.dry_run { Access::DryRun } else { Access::Write };
    output::show_progress("reading Stripe");
    let sheet =
        args.target.open(&config, Settings { access, ..config.store_settings() }, STRIPE_TITLE, &stored).await?;

    let options = report::with_progress(args.follow);
    let consent = args.edits.consent();
    let outcome = match reports {
        Some(reports) => {
            sheet.run_with(Finance::new(streams, scope, follow, reports).writing_back(consent), signal, options).await
        }
        None => {
            let pull = Pull::new(streams, scope, follow, derived::enricher).writing_back(Some(consent));
            sheet.run_with(pull, signal, options).await
        }
    };
    // A stream that had no change is listed too.
    let mut receipt = outcome?;
    let stored = std::mem::replace(&mut receipt.tallies, names);
    receipt.tallies.extend(stored);
    drop_restamped(&mut receipt);
    let mut sent = Ok(());
    for stream in &edited {
        sent = sent.and(write_back::conclude(&sheet, stream, &mut receipt).await);
    }
    report::summarise(&sheet, &receipt)?;
    if receipt.was_cancelled() && !args.follow {
        return Err(Error::stopped("it had caught up").advise("What was read is stored. Run it again to carry on."));
    }
    if args.follow { Ok(()) } else { sent }
}

/// A listing gives every record a new version, which is no difference to the reader of a dry run.
fn drop_restamped(receipt: &mut Receipt) {
    let is_restamped = |(_, Difference { before, after, .. }): &mut (String, Difference)| {
        let (Some(before), Some(after)) = (before, after) else { return false };
        after.iter().all(|(field, value)| field == VERSION || before.get(field) == Some(value))
    };
    for (stream, _) in receipt.planned.extract_if(.., is_restamped) {
        let tally = receipt.tallies.entry(stream).or_default();
        (tally.updated, tally.unchanged) = (tally.updated.saturating_sub(1), tally.unchanged + 1);
    }
}
