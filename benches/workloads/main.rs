//! Meters a sync-engine destination against the emulator, and checks each tab that it leaves. It needs GNU time.
//!
//! `cargo bench --bench workloads -- [--rows N] [--steady SECONDS] [-- COMMAND...]`

mod data;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use clap::Parser;
use serde_json::{Value as Json, json};
use sheetsync::emulator::{Emulator, Options, Server};

const BOOK: &str = "bench";

#[derive(Parser)]
struct Args {
    /// Rows in the large tab, at least 170
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(170..))]
    rows: u32,
    /// Instead, send 2,000 records a second for this long, under the real quota and 300 ms a call
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    steady: Option<u32>,
    #[arg(long, hide = true)]
    bench: bool,
    /// Another connector to meter
    #[arg(last = true)]
    command: Vec<String>,
}

/// A stream, a record's number, its version, and whether it is deleted.
type Change = (usize, u32, u32, bool);

struct Rig {
    command: Vec<String>,
    sheets: Emulator,
    _server: Server,
    folder: tempfile::TempDir,
    config: Json,
    streams: Vec<String>,
    /// By stream, each key's balance.
    expected: Vec<BTreeMap<String, String>>,
}

impl Rig {
    fn new(command: &[String], streams: usize, options: Options) -> Self {
        let budget = options.reads_per_minute.unwrap_or(6000);
        let (sheets, folder) = (Emulator::new(options), tempfile::tempdir().unwrap());
        sheets.add_spreadsheet(BOOK);
        let server = sheets.serve(0).unwrap();
        let config = json!({
            "spreadsheet_id": BOOK, "api_url": server.url(), "token_url": format!("{}/token", server.url()),
            "client_id": "id", "client_secret": "secret", "refresh_token": "refresh",
            "cache_dir": folder.path().join("cache"), "reads_per_minute": budget, "writes_per_minute": budget,
        });
        let names = ["customers".to_owned()].into_iter().chain((1..streams).map(|number| format!("stream_{number}")));
        Self {
            command: command.to_vec(),
            sheets,
            _server: server,
            folder,
            config,
            streams: names.collect(),
            expected: vec![BTreeMap::new(); streams],
        }
    }

    fn connector(&self) -> Command {
        let mut command = Command::new("time");
        command.args(["-f", "%U %S %M", "-o"]).arg(self.folder.path().join("time")).args(&self.command);
        command.args(["write", "--config", &self.config.to_string(), "--catalog", &data::catalog(&self.streams)]);
        command.stderr(File::create(self.folder.path().join("stderr")).unwrap());
        command
    }

    fn expect_success(&self, name: &str, status: ExitStatus) {
        let stderr = || fs::read_to_string(self.folder.path().join("stderr")).unwrap_or_default();
        assert!(status.success(), "{name}: the connector ended with {status}\n{}", stderr());
    }

    fn line(&mut self, (stream, number, version, deleted): Change) -> String {
        let record = data::customer(number, version);
        let key = record["id"].as_str().unwrap().to_owned();
        if deleted {
            self.expected[stream].remove(&key)
        } else {
            self.expected[stream].insert(key, record["balance"].to_string())
        };
        data::record(&self.streams[stream], number, version, deleted)
    }

    fn is_right(&self) -> bool {
        let tabs = self.sheets.tabs(BOOK);
        self.streams.iter().zip(&self.expected).all(|(stream, expected)| {
            let Some(tab) = tabs.iter().find(|tab| tab.title == *stream) else { return false };
            let column =
                |name: &str| tab.rows[0].iter().position(|cell| cell.shown.eq_ignore_ascii_case(name)).unwrap();
            let (id, balance) = (column("id"), column("balance"));
            let found: BTreeMap<_, _> = tab.rows[1..]
                .iter()
                .filter_map(|row| Some((row.get(id)?.shown.clone(), row.get(balance)?.shown.clone())))
                .collect();
            found == *expected && tab.rows.len() == expected.len() + 1
        })
    }

    fn measure(&mut self, name: &str, changes: impl Iterator<Item = Change>) {
        let path = self.folder.path().join("input");
        let mut input = BufWriter::new(File::create(&path).unwrap());
        for (count, change) in changes.enumerate() {
            let checkpoint = if count % 100 == 99 { data::checkpoint(count) } else { String::new() };
            write!(input, "{}{checkpoint}", self.line(change)).unwrap();
        }
        drop(input);
        let status = self
            .connector()
            .stdin(File::open(&path).unwrap())
            .stdout(Stdio::null())
            .status()
            .expect("GNU time is installed");
        self.expect_success(name, status);
        self.report(name);
    }

    fn report(&self, name: &str) {
        let time = fs::read_to_string(self.folder.path().join("time")).unwrap();
        let [user, system, peak] =
            time.split_whitespace().map(|figure| figure.parse::<f64>().unwrap()).collect::<Vec<_>>()[..]
        else {
            panic!("{time}")
        };
        let calls: Vec<_> = self.sheets.take_calls().into_iter().filter(|call| call.path != "/token").collect();
        let (writes, refused) =
            (calls.iter().filter(|call| call.is_write).count(), calls.iter().filter(|call| call.status == 429).count());
        let wire = calls.iter().map(|call| call.wire_bytes).sum::<u64>() / 1000;
        let largest = calls.iter().map(|call| call.request_bytes).max().unwrap_or(0) / 1000;
        assert!(self.is_right(), "{name}: the tab's keys or balances are wrong");
        println!(
            "| {name} | {} | {writes} | {refused} | {wire} | {largest} | {:.2} | {:.0} |",
            calls.len(),
            user + system,
            peak / 1024.0
        );
    }

    /// Every tenth of a second: 200 records, half of them updates once there are any, and a checkpoint.
    fn steady(&mut self, seconds: u32) {
        let mut child = self.connector().stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut input, output) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()));
        let releases = std::thread::spawn(|| {
            let states = output.lines().map_while(Result::ok).filter(|line| line.contains(r#""type":"source_state""#));
            states.map(|_| Instant::now()).collect::<Vec<_>>()
        });
        let (start, mut due, mut rng) = (Instant::now(), Vec::new(), fastrand::Rng::with_seed(1));
        for tick in 0..seconds * 10 {
            let (new, old) =
                (tick * 100..tick * 100 + 100, (0..100).map(|_| rng.u32(0..tick * 100 + 100)).collect::<Vec<_>>());
            let lines: String = new.chain(old).map(|number| self.line((0, number, tick + 1, false))).collect();
            // Counted from when it was due, so that back-pressure shows as delay.
            let at = start + Duration::from_millis(100) * tick;
            std::thread::sleep(at.saturating_duration_since(Instant::now()));
            if input.write_all((lines + &data::checkpoint(tick as usize)).as_bytes()).is_err() {
                break;
            }
            due.push(at);
        }
        drop(input);
        self.expect_success("steady", child.wait().unwrap());
        let mut delays: Vec<_> =
            releases.join().unwrap().into_iter().zip(&due).map(|(released, due)| released - *due).collect();
        assert_eq!(delays.len(), due.len(), "a checkpoint was not released");
        delays.sort();
        self.report("steady");
        println!(
            "\nCheckpoint delay: median {:.2?}, 99% {:.2?}",
            delays[delays.len() / 2],
            delays[delays.len() * 99 / 100]
        );
    }
}

fn main() {
    let Args { rows, steady, command, .. } = Args::parse();
    let command = if command.is_empty() { vec![env!("CARGO_BIN_EXE_sheetsync").to_owned()] } else { command };
    println!("| Workload | Calls | Writes | 429s | Wire kB | Largest kB | CPU s | Peak MB |\n{}|", "|---".repeat(8));
    if let Some(seconds) = steady {
        return Rig::new(&command, 1, Options { latency: Duration::from_millis(300), ..Options::default() })
            .steady(seconds);
    }
    let mut rig = Rig::new(&command, 1, Options::unmetered());
    for name in ["backfill", "unchanged"] {
        rig.measure(name, (0..rows).map(|number| (0, number, 1, false)));
    }
    let mut victims: Vec<_> = (0..rows).collect();
    fastrand::Rng::with_seed(7).shuffle(&mut victims);
    for (round, name) in [(0, "poll"), (1, "poll_no_cache")] {
        let touched = victims[round as usize * 85..][..85]
            .iter()
            .enumerate()
            .map(|(at, &number)| (0, number, round + 2, at >= 60));
        rig.measure(name, touched.chain((0..15).map(|extra| (0, rows + round * 15 + extra, round + 2, false))));
        fs::remove_dir_all(rig.folder.path().join("cache")).ok();
    }
    let mut rig = Rig::new(&command, 30, Options::unmetered());
    for (version, name) in [(1, "30_tabs_create"), (2, "30_tabs_poll")] {
        rig.measure(name, (0..300).map(|at| (at / 10, at as u32 % 10, version, false)));
    }
}
