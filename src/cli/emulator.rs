//! `sheetsync emulator`: serves the local Sheets API until it is stopped.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;

use super::stdio;
use crate::emulator::{Emulator, Fault, Options, Server};
use crate::error::{Error, ErrorKind, Result};

#[derive(clap::Args)]
pub struct Args {
    /// The port on 127.0.0.1; 0 takes a free one
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// The id of a blank spreadsheet to start with
    #[arg(long, value_name = "ID", default_value = "demo")]
    spreadsheet: String,
    /// The cell cap of each spreadsheet
    #[arg(long, value_name = "N", default_value_t = Options::default().max_cells)]
    max_cells: u64,
    /// The read quota; 0 for none
    #[arg(long, value_name = "N", default_value_t = 60)]
    reads_per_minute: u32,
    /// The write quota; 0 for none
    #[arg(long, value_name = "N", default_value_t = 60)]
    writes_per_minute: u32,
    /// A delay for every call
    #[arg(long, value_name = "MS", default_value_t = 0)]
    latency_ms: u64,
    /// A JSON list of faults to play, in order
    #[arg(long, value_name = "FILE")]
    faults: Option<PathBuf>,
}

pub fn serve(emulator: &Emulator, port: u16) -> Result<Server> {
    emulator.serve(port).map_err(|cause| {
        Error::new(ErrorKind::Io, format!("cannot listen on 127.0.0.1:{port}: {cause}"))
            .advise("Choose another `--port`.")
    })
}

pub fn config_for(server: &Server, spreadsheet: &str) -> serde_json::Value {
    json!({"api_url": server.url(), "access_token": "emulator", "spreadsheet_id": spreadsheet})
}

pub async fn run(args: Args) -> Result<()> {
    let stopped = stdio::stop_signal()?;
    let emulator = Emulator::new(Options {
        max_cells: args.max_cells,
        reads_per_minute: Some(args.reads_per_minute).filter(|&quota| quota > 0),
        writes_per_minute: Some(args.writes_per_minute).filter(|&quota| quota > 0),
        latency: Duration::from_millis(args.latency_ms),
        ..Options::default()
    });
    emulator.add_spreadsheet(&args.spreadsheet);
    if let Some(path) = &args.faults {
        let unusable = |cause: &dyn std::fmt::Display| {
            Error::new(ErrorKind::Config, format!("--faults {}: {cause}", path.display()))
        };
        let file = std::fs::read(path).map_err(|cause| unusable(&cause))?;
        let faults: Vec<Fault> = serde_json::from_slice(&file).map_err(|cause| unusable(&cause))?;
        faults.into_iter().for_each(|fault| emulator.inject(fault));
    }
    let server = serve(&emulator, args.port)?;
    tracing::info!("see the tabs at {}/ and pass this as --config:", server.url());
    stdio::print([config_for(&server, &args.spreadsheet).to_string()])?;
    stopped.cancelled().await;
    Ok(())
}
