//! The command line. It owns stdio and signals, and is the first user of the public API.

mod airbyte;
mod connect;
mod connector;
mod demo;
mod doctor;
mod emulator;
mod export;
mod init;
mod login;
mod output;
mod refresh;
mod report;
mod singer;
mod status;
mod stdio;
mod stripe;
mod sync;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::output::Manner;
use crate::error::{Error, ErrorKind, Result};

macro_rules! examples {
    ($($line:literal),+) => { concat!("Examples:" $(, "\n  sheetsync ", $line)+) };
}

/// Keeps tabs of a shared Google spreadsheet in step with Stripe-style records and other change streams.
#[derive(Parser)]
#[command(name = "sheetsync", version)]
#[command(after_help = examples!("demo --serve", "login", "init orders.csv", "run --once --create", "help sync"))]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Sync sample records into a built-in emulator, with no account
    #[command(after_help = examples!("demo", "demo --serve --port 8085"))]
    Demo(demo::Args),
    /// Write sheetsync.yaml for a file, a PostgreSQL table or Stripe
    #[command(after_help = examples!(
        "init orders.csv",
        "init postgres://me@localhost/shop --table orders --spreadsheet URL",
        "init stripe"
    ))]
    #[command(args = output::flags())]
    Init(init::Args),
    /// Fill tabs from a Stripe account, and keep them current
    #[command(after_help = examples!(
        "stripe --spreadsheet URL --preset finance --since 2026-01-01 --follow",
        "stripe --spreadsheet URL --streams customers,subscriptions,invoices --follow",
        "stripe --config sheets.yaml --resync"
    ))]
    #[command(args = output::flags())]
    Stripe(stripe::Args),
    /// Store a file or stdin in a tab
    #[command(after_help = examples!(
        "sync orders.csv --spreadsheet URL --mode full_cdc --key id",
        "sync plans.jsonl --spreadsheet URL --mode mirror --key id --dry-run",
        "sync report.csv --create --mode replace"
    ))]
    #[command(args = output::flags())]
    Sync(sync::Args),
    /// Print a tab's records with the cells that people added
    #[command(after_help = examples!(
        "export --config sheets.yaml --stream invoices",
        "export --config sheets.yaml --stream invoices --changes seen.json",
        "export --spreadsheet URL --stream invoices --format csv > invoices.csv"
    ))]
    #[command(arg = output::quiet_flag())]
    Export(export::Args),
    /// Keep tabs fresh from files and commands, on a schedule
    #[command(after_help = examples!("run", "run --once --create", "run --config sheets.yaml --once"))]
    #[command(args = output::flags())]
    Run(refresh::RunArgs),
    /// Refresh one scheduled tab now
    #[command(after_help = examples!("refresh orders --config sheets.yaml --cascade"))]
    #[command(args = output::flags())]
    Refresh(refresh::RefreshArgs),
    /// Show how each tab stands; exits 1 if one has failed or is overdue
    #[command(after_help = examples!("status --spreadsheet URL", "status --config sheets.yaml --json"))]
    #[command(args = output::flags())]
    Status(status::Args),
    /// Try the set-up, and what sheetsync assumes of Google; exits 1 if a sync could not work
    #[command(after_help = examples!("doctor --spreadsheet URL", "doctor --config sheets.yaml --json"))]
    #[command(args = output::flags())]
    Doctor(doctor::Args),
    /// Sign in with a Google account, for later commands to use
    #[command(after_help = examples!(
        "login --client-id ID --client-secret SECRET",
        "login --config sheets.yaml --no-browser"
    ))]
    Login(login::Args),
    /// Serve a local Sheets API on loopback
    #[command(after_help = examples!("emulator --port 8085 --latency-ms 300"))]
    Emulator(emulator::Args),
    /// Print a shell's completion script
    #[command(after_help = examples!(
        "completions bash > ~/.local/share/bash-completion/completions/sheetsync",
        "completions fish > ~/.config/fish/completions/sheetsync.fish"
    ))]
    Completions { shell: clap_complete::Shell },
    /// Act as an Airbyte destination, as `destination-sheetsync` does
    #[command(after_help = examples!(
        "airbyte spec",
        "airbyte check --config config.json",
        "airbyte write --config config.json --catalog catalog.json < messages.jsonl"
    ))]
    Airbyte(airbyte::Args),
    /// Connector verb: print the config's JSON Schema
    #[command(after_help = examples!("spec"))]
    Spec,
    /// Connector verb: test the credentials and access to the spreadsheet
    #[command(after_help = examples!("check --config sheets.yaml"))]
    Check(connector::WithConfig),
    /// Connector verb: create the tabs and headers, and the spreadsheet if none is named
    #[command(after_help = examples!("setup --config sheets.yaml --catalog catalog.json"))]
    Setup(connector::WithCatalog),
    /// Connector verb: store the sync engine's messages from stdin
    #[command(after_help = examples!("write --config sheets.yaml --catalog catalog.json < messages.jsonl"))]
    Write(connector::WithCatalog),
    /// Connector verb: remove our bookkeeping, and leave the data
    #[command(after_help = examples!("teardown --config sheets.yaml"))]
    Teardown(connector::WithConfig),
}

impl Command {
    async fn run(self) -> Result<()> {
        match self {
            Self::Demo(args) => demo::run(args).await,
            Self::Init(args) => init::run(args).await,
            Self::Stripe(args) => stripe::run(args).await,
            Self::Sync(args) => sync::run(args).await,
            Self::Export(args) => export::run(args).await,
            Self::Run(args) => refresh::run(args).await,
            Self::Refresh(args) => refresh::refresh(args).await,
            Self::Status(args) => status::run(args).await,
            Self::Doctor(args) => doctor::run(args).await,
            Self::Emulator(args) => emulator::run(args).await,
            Self::Login(args) => login::run(args).await,
            Self::Completions { shell } => completions(shell),
            Self::Airbyte(args) => airbyte::run(args).await,
            Self::Spec => connector::spec(),
            Self::Check(args) => connector::check(args).await,
            Self::Setup(args) => connector::setup(args).await,
            Self::Write(args) => connector::write(args).await,
            Self::Teardown(args) => connector::teardown(args).await,
        }
    }
}

fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "sheetsync", &mut script);
    stdio::print([String::from_utf8_lossy(&script).trim_end()])
}

/// Runs the `sheetsync` command with the process's arguments.
pub fn main() -> ExitCode {
    let mut cli = Cli::command();
    let given = cli.try_get_matches_from_mut(std::env::args_os()).unwrap_or_else(|error| refuse(&error));
    let (name, flags) = given.subcommand().expect("a command is required");
    Manner::of(cli.find_subcommand(name).expect("it was just parsed"), flags).adopt();
    match Cli::from_arg_matches(&given).unwrap_or_else(|error| refuse(&error)).command {
        Command::Airbyte(args) => finish_as_airbyte(args),
        command => finish(command.run()),
    }
}

/// A script that asks for JSON gets it for a wrong call too.
fn refuse(error: &clap::Error) -> ! {
    if error.use_stderr() && std::env::args_os().any(|word| word == "--json") {
        Manner { is_json: true, ..Manner::default() }.adopt();
        output::logged(tracing::Level::ERROR, error.to_string().trim_start_matches("error: ").trim_end().into());
        output::conclude(false).ok();
    }
    error.exit()
}

/// Runs the `destination-sheetsync` command with the process's arguments.
pub fn airbyte_main() -> ExitCode {
    finish_as_airbyte(airbyte::Args::parse())
}

fn finish_as_airbyte(args: airbyte::Args) -> ExitCode {
    // The first logger that is set stays.
    airbyte::log_as_messages();
    finish(airbyte::run(args))
}

/// Runs the `target-sheetsync` command with the process's arguments.
pub fn singer_main() -> ExitCode {
    finish(singer::run(singer::Args::parse()))
}

fn finish(command: impl Future<Output = Result<()>>) -> ExitCode {
    stdio::log_to_stderr();
    let outcome = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let outcome = runtime.block_on(command);
            runtime.shutdown_background();
            outcome
        }
        Err(cause) => Err(Error::new(ErrorKind::Io, format!("cannot start: {cause}"))),
    };
    output::end_progress();
    let fail = |error: Error| {
        tracing::error!("{}", output::advised(&error));
        ExitCode::from(error.exit_code())
    };
    let failure = outcome.err().map(fail);
    let unprinted = output::conclude(failure.is_none()).err().map(fail);
    failure.or(unprinted).unwrap_or(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_example_in_the_help_parses() {
        let cli = Cli::command();
        let helps = cli.get_subcommands().chain([&cli]).filter_map(|command| command.get_after_help());
        let examples: Vec<_> = helps.map(ToString::to_string).collect();
        assert!(!examples.is_empty());
        for line in examples.iter().flat_map(|help| help.lines().skip(1)) {
            let words = line.split_whitespace().take_while(|word| !["<", ">", "|"].contains(word));
            let problem = Cli::try_parse_from(words).err().filter(clap::Error::use_stderr);
            assert!(problem.is_none(), "{line}: {problem:?}");
        }
    }
}
