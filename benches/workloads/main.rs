//! Meters sheetsync against the emulator, and checks each tab that it leaves. It needs GNU time.
//!
//! `cargo bench --bench workloads -- [--rows N] [--steady SECONDS | --features [--wide] [--only WORD]] [-- COMMAND...]`

mod data;
mod engine;
mod features;
mod orders;
mod rig;
#[path = "../../tests/it/support/stripe.rs"]
mod stripe;

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use sheetsync::emulator::Options;

#[derive(Parser)]
struct Args {
    /// Rows in the large tab
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(100..))]
    rows: u32,
    /// Instead, send 2,000 records a second for this long, under the real quota and 300 ms a call
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    steady: Option<u32>,
    /// Instead, meter each feature through each interface. PostgreSQL is left out unless PGHOST is set
    #[arg(long)]
    features: bool,
    /// Give the features records of 60 fields, not 5
    #[arg(long)]
    wide: bool,
    /// Meter only the features whose name has this word
    #[arg(long, value_name = "WORD", default_value = "")]
    only: String,
    /// Be the program that uses the library, with this config and this file of records
    #[arg(long, hide = true, num_args = 2)]
    library: Vec<PathBuf>,
    #[arg(long, hide = true)]
    bench: bool,
    /// Another connector to meter
    #[arg(last = true)]
    command: Vec<String>,
}

fn main() {
    let Args { rows, steady, features, wide, only, library, command, .. } = Args::parse();
    if let [config, records] = &library[..] {
        return features::use_library(config, records).unwrap();
    }
    let command = if command.is_empty() { vec![env!("CARGO_BIN_EXE_sheetsync").to_owned()] } else { command };
    rig::Rig::print_header();
    match steady {
        Some(seconds) => {
            let options = Options { latency: Duration::from_millis(300), ..Options::default() };
            engine::Engine::new(&command, 1, options).steady(seconds);
        }
        None if features => features::run(&command[0], orders::Orders { rows, is_wide: wide, round: 0 }, &only),
        None => engine::run(&command, rows.max(170)),
    }
}
