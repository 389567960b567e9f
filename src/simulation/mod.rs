//! A seeded simulation on a paused clock. Writers run the real pipeline over a faulty wire while a person edits their
//! tabs, and an oracle checks the tabs after every write and at every released checkpoint.
//!
//! `SEEDS=0..100000` runs many seeds. `SEEDS=17` replays one and prints what happened, with each request if `BODIES` is set.

mod edits;
mod history;
mod oracle;
mod person;
mod process;
mod room;
mod script;
mod terse;
mod turns;
mod view;
mod wire;
mod world;
mod writer;

use std::fmt;
use std::ops::Range;
use std::sync::Mutex;

use fastrand::Rng;

use self::script::Script;
use self::world::{Counts, Outcome, World};
use crate::store::Safeguard;

/// The programs' allocator, which makes a long run quicker. A debug build of it is slower than the system's.
#[cfg(not(debug_assertions))]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const BOOK: &str = "book";
/// The cell limit of a spreadsheet that is nearly full.
const MAX_CELLS: usize = 20_000;

/// What all the seeds of a test share.
#[derive(Clone, Copy)]
struct Setup {
    without: Option<Safeguard>,
    /// Where the service does not, the self-test fails and commits use the fallback.
    refuses_false_preconditions: bool,
    /// The streams that have a key have an editable column too.
    has_edits: bool,
}

const USUAL: Setup = Setup { without: None, refuses_false_preconditions: true, has_edits: false };

#[derive(Default)]
struct Results {
    seed_count: u64,
    /// Each with its seed.
    wrong: Vec<(u64, String)>,
    stopped: Vec<(u64, String)>,
    counts: Counts,
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} seeds, {} wrong, {} stopped", self.seed_count, self.wrong.len(), self.stopped.len())
    }
}

impl Results {
    fn add(&mut self, seed: u64, outcome: Outcome) {
        self.seed_count += 1;
        self.stopped.extend(outcome.stopped.filter(|_| outcome.wrong.is_none()).map(|why| (seed, why)));
        self.wrong.extend(outcome.wrong.map(|why| (seed, why)));
        outcome.counts.into_iter().for_each(|(what, count)| *self.counts.entry(what).or_default() += count);
    }

    fn print(&self) {
        self.counts.iter().for_each(|((kind, name), count)| println!("{count:>9} {kind}: {name}"));
        println!("{self}");
    }
}

fn simulate(seed: u64, setup: Setup, is_verbose: bool) -> Outcome {
    // The store draws its ids and its jitter from the thread's generator.
    fastrand::seed(seed);
    let mut rng = Rng::new();
    let script = Script::random(&mut rng, setup.has_edits);
    let play = || process::on_paused_clock(World::play(script, setup, rng, is_verbose));
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(play))
        .unwrap_or_else(|_| Outcome { wrong: Some("it panics".into()), ..Outcome::default() })
}

/// The seeds that `SEEDS` names, or else `default`.
fn seeds(default: Range<u64>) -> Range<u64> {
    std::env::var("SEEDS").map_or(default, |text| match text.split_once("..") {
        Some((first, end)) => first.parse().unwrap()..end.parse().unwrap(),
        None => text.parse().unwrap()..text.parse::<u64>().unwrap() + 1,
    })
}

/// Runs the seeds on every core.
fn run(seeds: Range<u64>, setup: Setup) -> Results {
    let is_verbose = seeds.end == seeds.start + 1;
    let (seeds, results) = (Mutex::new(seeds), Mutex::new(Results::default()));
    let next_seed = || seeds.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(seed) = next_seed() {
                    let outcome = simulate(seed, setup, is_verbose);
                    results.lock().unwrap().add(seed, outcome);
                }
            });
        }
    });
    results.into_inner().unwrap()
}

#[track_caller]
fn assert_none(what: &str, failures: &[(u64, String)]) {
    let lines: Vec<_> = failures.iter().map(|(seed, why)| format!("seed {seed}: {why}")).collect();
    assert!(lines.is_empty(), "{} seeds {what}; replay one with SEEDS=N\n{}", lines.len(), lines.join("\n"));
}

#[test]
fn no_seed_ends_wrong_or_stops() {
    let results = run(seeds(0..150), USUAL);
    results.print();
    assert_none("end wrong or stop", &[results.wrong, results.stopped].concat());
    let has_restored = results.counts.contains_key(&("run", "cell restored"));
    assert!(has_restored || results.seed_count < 100, "no record returned to a remark");
}

#[test]
fn no_edit_is_lost_or_invented() {
    let results = run(seeds(0..80), Setup { has_edits: true, ..USUAL });
    results.print();
    assert_none("end wrong or stop", &[results.wrong, results.stopped].concat());
    let was_seen = |name| results.counts.contains_key(&("edit sent", name));
    assert!(["applied", "answer lost"].into_iter().all(was_seen) || results.seed_count < 80, "too few edits were sent");
}

#[test]
fn the_fallback_acknowledges_no_wrong_write() {
    let results = run(seeds(0..60), Setup { refuses_false_preconditions: false, ..USUAL });
    results.print();
    assert_none("end wrong", &results.wrong);
    assert!(results.counts.contains_key(&("run", "on the fallback")), "no run used the fallback");
    assert!(results.stopped.len() as u64 * 4 <= results.seed_count * 3, "the fallback stops nearly every run");
}

#[test]
fn each_safeguard_is_missed_when_it_is_off() {
    // Fewer seeds need the marker, so it takes more of them to show it.
    for (safeguard, count) in [(Safeguard::Marker, 120), (Safeguard::Verify, 30), (Safeguard::Precondition, 20)] {
        let results = run(seeds(0..count), Setup { without: Some(safeguard), ..USUAL });
        println!("without {safeguard:?}: {results}; for example {:?}", results.wrong.first());
        assert!(!results.wrong.is_empty(), "nothing went wrong without {safeguard:?}");
    }
}
