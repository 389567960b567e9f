//! Runs a program under GNU time against an emulator of its own, and prints what it cost.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use serde_json::{Value as Json, json};
use sheetsync::emulator::{Emulator, Options, Server, Tab};

pub const BOOK: &str = "bench";

pub struct Rig {
    sheets: Emulator,
    _server: Server,
    folder: tempfile::TempDir,
    pub config: Json,
}

impl Rig {
    pub fn new(options: Options) -> Self {
        let budget = options.reads_per_minute.unwrap_or(6000);
        let (sheets, folder) = (Emulator::new(options), tempfile::tempdir().unwrap());
        sheets.add_spreadsheet(BOOK);
        let server = sheets.serve(0).unwrap();
        let config = json!({
            "spreadsheet_id": BOOK, "api_url": server.url(), "token_url": format!("{}/token", server.url()),
            "client_id": "id", "client_secret": "secret", "refresh_token": "refresh",
            "cache_dir": folder.path().join("cache"), "reads_per_minute": budget, "writes_per_minute": budget,
        });
        Self { sheets, _server: server, folder, config }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn tab(&self, title: &str) -> Tab {
        self.sheets.tabs(BOOK).into_iter().find(|tab| tab.title == title).unwrap_or_else(|| panic!("no tab {title:?}"))
    }

    /// Makes a person's edit.
    pub fn edit(&self, requests: Json) {
        self.sheets.edit(BOOK, requests).unwrap();
    }

    pub fn timed(&self, program: &[String]) -> Command {
        let mut command = Command::new("time");
        command.args(["-f", "%U %S %M", "-o"]).arg(self.path("time")).args(program);
        command.current_dir(self.folder.path()).stderr(File::create(self.path("stderr")).unwrap());
        command
    }

    pub fn print_header() {
        println!(
            "| Workload | Calls | Writes | 429s | Wire kB | Largest kB | CPU s | Peak MB |\n{}|",
            "|---".repeat(8)
        );
    }

    /// Prints the figures of the program that has just ended, and of the calls since the last report.
    pub fn report(&self, name: &str, status: ExitStatus) {
        let read = |name| fs::read_to_string(self.path(name)).unwrap_or_default();
        assert!(status.success(), "{name}: the program ended with {status}\n{}", read("stderr"));
        let figures: Vec<f64> = read("time").split_whitespace().map(|figure| figure.parse().unwrap()).collect();
        let calls: Vec<_> = self.sheets.take_calls().into_iter().filter(|call| call.path != "/token").collect();
        let (writes, refused) =
            (calls.iter().filter(|call| call.is_write).count(), calls.iter().filter(|call| call.status == 429).count());
        let wire = calls.iter().map(|call| call.wire_bytes).sum::<u64>() / 1000;
        let largest = calls.iter().map(|call| call.request_bytes).max().unwrap_or(0) / 1000;
        let (cpu, peak) = (figures[0] + figures[1], figures[2] / 1024.0);
        println!("| {name} | {} | {writes} | {refused} | {wire} | {largest} | {cpu:.2} | {peak:.0} |", calls.len());
    }
}

/// The column with this header, whatever its letter case.
pub fn column(tab: &Tab, header: &str) -> usize {
    tab.rows[0].iter().position(|cell| cell.shown.eq_ignore_ascii_case(header)).unwrap()
}
