//! What one seed is made of: the streams, each writer's input, and how rough the wire and the person are.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value as Json, json};

use super::edits::TAG;
use crate::model::edit::STATUS_LABEL;
use crate::model::stream::{Compaction, Generation, Mode, NewRows, Stream, StreamOptions, Style};
use crate::selection::exclude::Exclusions;
use crate::selection::filter::{Condition, Filter, Literal, Test};

/// The labels of sheetsync's columns. The first [`SENT`] are the fields of a change.
pub const FIELDS: [&str; 9] = ["id", "name", "version", "group", "late", "part", GENERATION, TAG, STATUS_LABEL];
pub const SENT: usize = 6;
pub const GENERATION: &str = "_sync_generation";

/// A stream that has a `where` leaves out the records of this `group`.
const LEFT_OUT: &str = "out";

/// One change to one record.
#[derive(Clone, Debug)]
pub struct SourceChange {
    /// An index into the script's streams.
    pub stream: usize,
    pub key: String,
    /// Of two events for a key, the one with the higher serial must win.
    pub serial: u32,
    /// It is the serial, unless a snapshot repeats an unchanged record.
    pub version: u32,
    /// It leaves its key with no row.
    pub deletes: bool,
    /// It does so as a record that does not match its stream's `where`.
    pub is_left_out: bool,
    /// It lacks the field `late`, whose cell it leaves alone.
    pub is_patch: bool,
}

impl SourceChange {
    /// Every field names the key or the version, so a row that mixes two records shows.
    pub fn fields(&self) -> Vec<(&'static str, Json)> {
        let Self { key, version, .. } = self;
        let mut fields = vec![
            ("id", json!(key)),
            ("name", json!(format!("{key} at {version}"))),
            ("version", json!(version)),
            ("group", if self.is_left_out { json!(LEFT_OUT) } else { json!(format!("g{}", version % 2)) }),
        ];
        fields.push(("part", json!("p")));
        fields.extend((version % 3 == 2 && !self.is_patch).then(|| ("late", json!(format!("{key} late")))));
        fields
    }
}

#[derive(Clone, Debug)]
pub enum Input {
    Change(SourceChange),
    Checkpoint,
    Pause(Duration),
}

/// One input from start to end. A process that dies is given it again from the last released checkpoint.
#[derive(Clone, Debug, Default)]
pub struct Run {
    /// The settings of every stream, which may differ from an earlier run's.
    pub streams: Vec<Arc<Stream>>,
    pub inputs: Vec<Input>,
    /// The streams whose whole data this is. Such a run has no checkpoints.
    pub snapshots: Vec<usize>,
    /// A delete for each key that those snapshots lack. The pipeline is not given them.
    pub implied: Vec<SourceChange>,
    /// A delete for each key whose row no longer matches its stream's `where`. The pipeline is not given these either.
    pub outdated: Vec<SourceChange>,
}

pub struct Script {
    pub streams: Vec<Arc<Stream>>,
    /// Each writer's runs, in order.
    pub writers: Vec<Vec<Run>>,
    /// The percentage of calls that meet a fault.
    pub fault_rate: u8,
    /// The percentage of writes that an edit comes just before. Reads meet half as many.
    pub edit_rate: u8,
    pub max_request_bytes: usize,
    pub flush_interval: Duration,
    pub has_cache: bool,
    /// The spreadsheet has no more free cells than the writers need.
    pub is_nearly_full: bool,
    /// The first stream's tab exists already, with a header and blank rows.
    pub adopts: bool,
    pub has_merges: bool,
    pub has_tables: bool,
    /// The person also works in sheetsync's own columns.
    pub retypes: bool,
}

pub fn one_in(rng: &mut Rng, count: u32) -> bool {
    rng.u32(0..count) == 0
}

pub fn is_snapshot(stream: &Stream) -> bool {
    matches!(stream.mode, Mode::Mirror | Mode::Replace) || stream.generation.is_some()
}

impl Script {
    pub fn random(rng: &mut Rng, has_edits: bool) -> Self {
        let stream_count = [1, 1, 1, 2, 2, 3][rng.usize(0..6)];
        let streams: Vec<_> = (0..stream_count).map(|index| Arc::new(random_stream(rng, index, has_edits))).collect();
        let writer_count = [1, 1, 1, 1, 2, 2, 2, 3][rng.usize(0..8)];
        let writers = Author::new(rng, streams.clone(), writer_count).write();
        let adopts = one_in(rng, 5) && streams[0].key.len() < 2;
        Self {
            streams,
            writers,
            fault_rate: [0, 5, 15][rng.usize(0..3)],
            edit_rate: [10, 25, 40, 55][rng.usize(0..4)],
            max_request_bytes: if one_in(rng, 8) { rng.usize(1_000..8_000) } else { 4_000_000 },
            flush_interval: Duration::from_millis(rng.u64(200..3_000)),
            has_cache: one_in(rng, 3),
            is_nearly_full: one_in(rng, 6),
            adopts,
            has_merges: one_in(rng, 3),
            has_tables: one_in(rng, 5),
            retypes: rng.bool(),
        }
    }
}

impl fmt::Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for stream in &self.streams {
            let Stream {
                name,
                mode,
                key,
                newer_than,
                options: StreamOptions { compaction, new_rows, style, .. },
                filter,
                ..
            } = &**stream;
            let has_filter = !filter.is_empty();
            writeln!(
                f,
                "{name}: {mode}, key {key:?}, newer than {newer_than:?}, {compaction:?}, {new_rows:?}, {style:?}, where: {has_filter}"
            )?;
        }
        let Self { max_request_bytes, has_cache, is_nearly_full, .. } = self;
        write!(f, "requests of {max_request_bytes} bytes, cache: {has_cache}, nearly full: {is_nearly_full}")
    }
}

fn random_stream(rng: &mut Rng, index: usize, has_edits: bool) -> Stream {
    let (mode, has_key) = match rng.u8(0..12) {
        0..=5 => (Mode::FullCdc, true),
        6 | 7 => (Mode::Mirror, true),
        8 => (Mode::AppendOnly, false),
        9 | 10 => (Mode::Replace, true),
        _ => (Mode::Replace, false),
    };
    let key: &[&str] =
        if has_key { [&["id"][..], &["id"], &["id", "part"], &["part", "id"]][rng.usize(0..4)] } else { &[] };
    let mut stream = Stream::new(format!("t{index}"), mode, key.iter().map(|&field| field.into()).collect());
    stream.generation =
        (mode == Mode::FullCdc && one_in(rng, 5)).then_some(Generation { current: 0, minimum: 0, first: 1 });
    stream.newer_than = (has_key && rng.bool()).then(|| "version".into());
    let layout = rng.usize(0..4);
    stream.options.compaction = [Compaction::Shift, Compaction::Auto, Compaction::Swap, Compaction::Swap][layout];
    stream.options.new_rows = if layout == 3 { NewRows::Top } else { NewRows::Bottom };
    stream.options.style = if one_in(rng, 10) { Style::Rich } else { Style::Plain };
    if has_key && one_in(rng, 2) {
        stream.filter = group_is_none_of(&[LEFT_OUT]);
    }
    // No command that writes back has numbered loads.
    stream.editable.extend((has_edits && has_key && stream.generation.is_none()).then(|| TAG.into()));
    stream
}

fn group_is_none_of(groups: &[&str]) -> Filter {
    let test = Test::NoneOf(groups.iter().map(|&group| Literal::Text(group.into())).collect());
    Filter(vec![Condition { path: "group".into(), test, text: format!("group not {groups:?}") }])
}

/// Makes up the writers' runs, such that each key has one right final state.
struct Author<'a> {
    rng: &'a mut Rng,
    /// The streams' settings in the current round.
    streams: Vec<Arc<Stream>>,
    /// The streams whose `where` has come to leave out the odd versions.
    narrowed: Vec<usize>,
    /// The last change to each key.
    latest: BTreeMap<(usize, String), SourceChange>,
    /// The keys that each stream draws from.
    keys: Vec<Vec<String>>,
    /// The version that each key had in its stream's last snapshot.
    versions: BTreeMap<(usize, String), u32>,
    writer_count: usize,
    serial: u32,
}

impl<'a> Author<'a> {
    fn new(rng: &'a mut Rng, streams: Vec<Arc<Stream>>, writer_count: usize) -> Self {
        let mut random_keys = |_| {
            let differ_in_case = one_in(rng, 3);
            let key = |index: usize| match (differ_in_case, index % 2) {
                (false, _) => format!("k{index}"),
                (true, 0) => format!("k{}", index / 2),
                (true, _) => format!("K{}", index / 2),
            };
            (0..rng.usize(2..13)).map(key).collect()
        };
        let keys = streams.iter().map(&mut random_keys).collect();
        Self {
            rng,
            streams,
            narrowed: Vec::new(),
            latest: BTreeMap::new(),
            keys,
            versions: BTreeMap::new(),
            writer_count,
            serial: 0,
        }
    }

    fn write(mut self) -> Vec<Vec<Run>> {
        let (snapshots, feeds): (Vec<_>, Vec<_>) =
            (0..self.streams.len()).partition(|&stream| is_snapshot(&self.streams[stream]));
        let mut writers = vec![Vec::new(); self.writer_count];
        let round_count = if snapshots.is_empty() { self.rng.usize(1..=3) } else { self.rng.usize(2..=4) };
        for round in 0..round_count {
            let outdated = self.change_settings(round);
            let empty = Run { streams: self.streams.clone(), ..Run::default() };
            let (mut runs, mut appends) = (vec![empty.clone(); self.writer_count], vec![empty; self.writer_count]);
            runs[0].outdated = outdated;
            // Two snapshots have no order, so each such stream has one writer.
            for &stream in &snapshots {
                self.add_snapshot(stream, &mut runs[stream % self.writer_count]);
            }
            let change_count = if feeds.is_empty() { 0 } else { self.rng.usize(12..28) / round_count };
            for _ in 0..change_count {
                let stream = feeds[self.rng.usize(0..feeds.len())];
                if self.streams[stream].key.is_empty() {
                    // A replay is recognised in a stream that has one source, and that ends with a checkpoint.
                    let event = self.event(stream, format!("k{}", self.serial), false);
                    let writer = stream % self.writer_count;
                    let run = if runs[writer].snapshots.is_empty() { &mut runs[writer] } else { &mut appends[writer] };
                    run.inputs.push(Input::Change(event));
                } else {
                    self.add_change(stream, &mut runs);
                }
            }
            for (writer, (run, appends)) in writers.iter_mut().zip(runs.into_iter().zip(appends)) {
                let runs = [run, appends].into_iter().filter(|run| !run.inputs.is_empty() || !run.outdated.is_empty());
                writer.extend(runs.map(|run| self.punctuate(run)));
            }
        }
        writers
    }

    /// Numbers the loads of a round. A lone writer may also get a narrower `where`, or an `exclude`. Returns the deletes
    /// that this implies.
    fn change_settings(&mut self, round: usize) -> Vec<SourceChange> {
        let mut outdated = Vec::new();
        for index in 0..self.streams.len() {
            let may_change = round > 0 && self.writer_count == 1;
            let stream = Arc::make_mut(&mut self.streams[index]);
            if let Some(load) = &mut stream.generation {
                (load.current, load.minimum) = (load.current + 1, load.current + 1);
            }
            if may_change && !stream.key.is_empty() && one_in(self.rng, 4) {
                stream.exclude = Exclusions(vec!["late".into()]);
            }
            if may_change && !stream.key.is_empty() && !is_snapshot(stream) && one_in(self.rng, 3) {
                stream.filter = group_is_none_of(&[LEFT_OUT, "g1"]);
                self.narrowed.push(index);
                let leaves = |last: &&SourceChange| last.stream == index && !last.deletes && last.version % 2 == 1;
                let keys: Vec<_> = self.latest.values().filter(leaves).map(|last| last.key.clone()).collect();
                outdated.extend(keys.into_iter().map(|key| self.event(index, key, true)));
            }
        }
        outdated
    }

    fn event(&mut self, stream: usize, key: String, deletes: bool) -> SourceChange {
        self.serial += 1;
        let is_odd = self.narrowed.contains(&stream) && !deletes && self.serial % 2 == 1;
        let is_left_out = is_odd || (deletes && !self.streams[stream].filter.is_empty() && !one_in(self.rng, 3));
        let (serial, deletes) = (self.serial, deletes || is_odd);
        let event =
            SourceChange { stream, key: key.clone(), serial, version: serial, deletes, is_left_out, is_patch: false };
        self.latest.insert((stream, key), event.clone());
        event
    }

    fn add_snapshot(&mut self, stream: usize, run: &mut Run) {
        let mut keys = self.keys[stream].clone();
        if one_in(self.rng, 3) {
            self.rng.shuffle(&mut keys);
        }
        // An empty input makes a mirror delete nothing. With no key either, it names no label to adopt a tab by.
        let is_first = self.versions.keys().all(|(known, _)| *known != stream);
        let needs_record =
            self.streams[stream].mode != Mode::Replace || (is_first && self.streams[stream].key.is_empty());
        let certain = needs_record.then(|| self.rng.usize(0..keys.len()));
        for (index, key) in keys.into_iter().enumerate() {
            let is_absent = one_in(self.rng, 4) && certain != Some(index);
            let mut event = self.event(stream, key.clone(), is_absent);
            if event.is_left_out {
                // The version that it had before is older than the one with which it leaves.
                self.versions.remove(&(stream, key));
                run.inputs.push(Input::Change(event));
                continue;
            }
            if is_absent {
                run.implied.push(event);
                continue;
            }
            let version = self.versions.entry((stream, key)).or_insert(event.version);
            if self.rng.bool() {
                *version = event.version;
            }
            event.version = *version;
            run.inputs.push(Input::Change(event));
        }
        // A run with no input at all is dropped, and an empty `replace` must not be.
        run.inputs.push(Input::Pause(Duration::ZERO));
        run.snapshots.push(stream);
    }

    fn add_change(&mut self, stream: usize, runs: &mut [Run]) {
        let index = self.rng.usize(0..self.keys[stream].len());
        let deletes = self.serial > 4 && one_in(self.rng, 3);
        let mut event = self.event(stream, self.keys[stream][index].clone(), deletes);
        event.is_patch = !event.deletes && one_in(self.rng, 4);
        // Without versions, only the order of one writer's input says which change to a key is the last.
        let has_versions = self.streams[stream].newer_than.is_some();
        let writer = if has_versions { self.rng.usize(0..runs.len()) } else { index % runs.len() };
        let inputs = &mut runs[writer].inputs;
        let overtaken = if has_versions && one_in(self.rng, 4) { self.rng.usize(0..=inputs.len()) } else { 0 };
        inputs.insert(inputs.len() - overtaken, Input::Change(event));
    }

    /// Adds checkpoints and pauses, which decide where the flushes fall.
    fn punctuate(&mut self, mut run: Run) -> Run {
        let is_feed = run.snapshots.is_empty();
        for input in std::mem::take(&mut run.inputs) {
            run.inputs.push(input);
            if is_feed && one_in(self.rng, 3) {
                run.inputs.push(Input::Checkpoint);
            }
            if one_in(self.rng, if is_feed { 4 } else { 12 }) {
                run.inputs.push(Input::Pause(Duration::from_millis(self.rng.u64(1_000..9_000))));
            }
        }
        run.inputs.extend(is_feed.then_some(Input::Checkpoint));
        run
    }
}
