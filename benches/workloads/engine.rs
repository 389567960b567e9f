//! The workloads of a sync-engine destination, which any such connector can be given.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use sheetsync::emulator::Options;

use crate::data;
use crate::rig::{Rig, column};

/// A stream, a record's number, its version, and whether it is deleted.
type Change = (usize, u32, u32, bool);

pub struct Engine {
    command: Vec<String>,
    rig: Rig,
    streams: Vec<String>,
    /// By stream, each key's balance.
    expected: Vec<BTreeMap<String, String>>,
}

impl Engine {
    pub fn new(command: &[String], streams: usize, options: Options) -> Self {
        let names = ["customers".to_owned()].into_iter().chain((1..streams).map(|number| format!("stream_{number}")));
        let expected = vec![BTreeMap::new(); streams];
        Self { command: command.to_vec(), rig: Rig::new(options), streams: names.collect(), expected }
    }

    fn connector(&self) -> Command {
        let mut command = self.rig.timed(&self.command);
        command.args(["write", "--config", &self.rig.config.to_string(), "--catalog", &data::catalog(&self.streams)]);
        command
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

    fn report(&self, name: &str, status: ExitStatus) {
        self.rig.report(name, status);
        for (stream, expected) in self.streams.iter().zip(&self.expected) {
            let tab = self.rig.tab(stream);
            let (id, balance) = (column(&tab, "id"), column(&tab, "balance"));
            let found: BTreeMap<_, _> = tab.rows[1..]
                .iter()
                .filter_map(|row| Some((row.get(id)?.shown.clone(), row.get(balance)?.shown.clone())))
                .collect();
            assert!(found == *expected && tab.rows.len() == expected.len() + 1, "{name}: tab {stream} is wrong");
        }
    }

    fn measure(&mut self, name: &str, changes: impl Iterator<Item = Change>) {
        let path = self.rig.path("input");
        let mut input = BufWriter::new(File::create(&path).unwrap());
        for (count, change) in changes.enumerate() {
            let checkpoint = if count % 100 == 99 { data::checkpoint(count) } else { String::new() };
            write!(input, "{}{checkpoint}", self.line(change)).unwrap();
        }
        drop(input);
        let status = self.connector().stdin(File::open(&path).unwrap()).stdout(Stdio::null()).status();
        self.report(name, status.expect("GNU time is installed"));
    }

    /// Every tenth of a second: 200 records, half of them updates once there are any, and a checkpoint.
    pub fn steady(&mut self, seconds: u32) {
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
        self.report("steady", child.wait().unwrap());
        let mut delays: Vec<_> =
            releases.join().unwrap().into_iter().zip(&due).map(|(released, due)| released - *due).collect();
        assert_eq!(delays.len(), due.len(), "a checkpoint was not released");
        delays.sort();
        println!(
            "\nCheckpoint delay: median {:.2?}, 99% {:.2?}",
            delays[delays.len() / 2],
            delays[delays.len() * 99 / 100]
        );
    }
}

pub fn run(command: &[String], rows: u32) {
    let mut engine = Engine::new(command, 1, Options::unmetered());
    for name in ["backfill", "unchanged"] {
        engine.measure(name, (0..rows).map(|number| (0, number, 1, false)));
    }
    let mut victims: Vec<_> = (0..rows).collect();
    fastrand::Rng::with_seed(7).shuffle(&mut victims);
    for (round, name) in [(0, "poll"), (1, "poll_no_cache")] {
        let touched = victims[round as usize * 85..][..85]
            .iter()
            .enumerate()
            .map(|(at, &number)| (0, number, round + 2, at >= 60));
        engine.measure(name, touched.chain((0..15).map(|extra| (0, rows + round * 15 + extra, round + 2, false))));
        fs::remove_dir_all(engine.rig.path("cache")).ok();
    }
    let mut engine = Engine::new(command, 30, Options::unmetered());
    for (version, name) in [(1, "30_tabs_create"), (2, "30_tabs_poll")] {
        engine.measure(name, (0..300).map(|at| (at / 10, at as u32 % 10, version, false)));
    }
}
