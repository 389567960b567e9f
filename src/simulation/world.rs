//! One seed's spreadsheet and all that has happened to it. Calls, edits and acknowledgements meet the oracle here.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use fastrand::Rng;
use hyper::{Request, Response};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::history::{History, Late, Tick};
use super::person::{self, Person, REMARKS};
use super::script::{Input, Run, Script, SourceChange, is_snapshot, one_in};
use super::view::{Layout, View, tab_of};
use super::{BOOK, MAX_CELLS, Setup, oracle, process, room, wire, writer};
use crate::emulator::{Emulator, Options, Tab};
use crate::error::{ErrorKind, Result};
use crate::model::batch::Batch;
use crate::model::stream::{Mode, Stream};
use crate::store::Store;

/// How often each thing happened, by its kind and name.
pub type Counts = BTreeMap<(&'static str, &'static str), u64>;

pub struct World {
    pub script: Script,
    pub setup: Setup,
    pub start: Instant,
    sheets: Emulator,
    state: Mutex<State>,
}

pub struct State {
    pub rng: Rng,
    /// The faults and the person have stopped.
    pub is_calm: bool,
    is_verbose: bool,
    now: Tick,
    /// One for each stream.
    pub histories: Vec<History>,
    /// On the fallback, the streams whose tab is wrong: the writer that made it so, and when.
    harmed: BTreeMap<usize, (usize, Tick)>,
    outcome: Outcome,
}

#[derive(Default)]
pub struct Outcome {
    /// The first breach of the promise.
    pub wrong: Option<String>,
    /// The first error that ended a run.
    pub stopped: Option<String>,
    pub counts: Counts,
}

impl State {
    pub fn note(&mut self, kind: &'static str, name: &'static str) {
        *self.outcome.counts.entry((kind, name)).or_default() += 1;
        self.say(|| format!("{kind}: {name}"));
    }

    pub fn is_over(&self) -> bool {
        self.outcome.wrong.is_some() || self.outcome.stopped.is_some()
    }

    fn say(&self, line: impl FnOnce() -> String) {
        if self.is_verbose && self.outcome.wrong.is_none() {
            println!("{}", line());
        }
    }

    fn tick(&mut self) -> Tick {
        self.now += 1;
        self.now
    }

    pub fn judge(&mut self, when: &str, verdict: oracle::Verdict) {
        if let Err(fault) = verdict {
            self.say(|| format!("WRONG {when}: {fault}"));
            self.outcome.wrong.get_or_insert(format!("{when}, {fault}"));
        }
    }
}

impl World {
    /// It must run on a paused clock.
    pub async fn play(script: Script, setup: Setup, rng: Rng, is_verbose: bool) -> Outcome {
        let state = State {
            rng,
            is_calm: false,
            is_verbose,
            now: 0,
            histories: script
                .streams
                .iter()
                .map(|stream| History { is_append_only: stream.mode == Mode::AppendOnly, ..History::default() })
                .collect(),
            harmed: BTreeMap::new(),
            outcome: Outcome::default(),
        };
        state.say(|| script.to_string());
        let sheets = Emulator::new(Options { max_cells: max_cells(&script), ..Options::unmetered() });
        let world = Arc::new(Self { script, setup, start: Instant::now(), sheets, state: Mutex::new(state) });
        world.prepare_spreadsheet();
        let writers = (0..world.script.writers.len()).map(|index| writer::supervise(world.clone(), index));
        for writer in writers.map(tokio::task::spawn_local).collect::<Vec<_>>() {
            writer.await.unwrap();
        }
        world.state().is_calm = true;
        sleep(wire::LATEST_LANDING).await;
        world.revisit().await;
        world.check_end();
        std::mem::take(&mut world.state().outcome)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn max_cells(&self) -> u64 {
        max_cells(&self.script)
    }

    fn prepare_spreadsheet(&self) {
        self.sheets.add_spreadsheet(BOOK);
        if self.script.is_nearly_full {
            room::fill(&self.sheets);
            self.make_room(&self.state());
        }
        if self.script.adopts {
            let grid = json!({"rowCount": 6, "columnCount": 3});
            let add = json!({"addSheet": {"properties": {"sheetId": 1, "title": "t0", "gridProperties": grid}}});
            let labels = ["id", REMARKS, "name"].map(|label| json!({"userEnteredValue": {"stringValue": label}}));
            let write = json!({"updateCells": {"start": {"sheetId": 1}, "rows": [{"values": labels}], "fields": "*"}});
            self.sheets.edit(BOOK, json!([add, write])).unwrap();
            self.state().histories[0].lines.push(REMARKS.into());
        }
    }

    fn make_room(&self, state: &State) {
        if self.script.is_nearly_full {
            room::make_room(&self.sheets, &self.script, &state.histories);
        }
    }

    /// Records that a writer has been given `event`, and returns when.
    pub fn send(&self, event: &SourceChange) -> Tick {
        let mut state = self.state();
        state.say(|| format!("sent {event:?}"));
        state.histories[event.stream].send(event);
        state.tick()
    }

    /// The value that the source has for the editable field of a change's record.
    pub fn fetch_tag(&self, event: &SourceChange) -> Option<String> {
        let state = &mut *self.state();
        let has_tag = !self.script.streams[event.stream].editable.is_empty();
        has_tag.then(|| state.histories[event.stream].edits.fetch(event, one_in(&mut state.rng, 4)))
    }

    /// Records what a run's settings may do to the rows. Returns the deletes that they imply, and when each was sent.
    pub fn begin_run<'a>(&self, run: &'a Run) -> Vec<(&'a SourceChange, Tick)> {
        for (stream, history) in run.streams.iter().zip(&mut self.state().histories) {
            if !stream.exclude.is_empty() && history.late == Late::AsSent {
                history.late = Late::AsSentOrBlank;
            }
        }
        run.outdated.iter().map(|event| (event, self.send(event))).collect()
    }

    /// Records that a run of the `known` streams has succeeded, and so has cleared what they exclude.
    pub fn end_run(&self, run: &Run, known: &[Arc<Stream>]) {
        for (stream, history) in run.streams.iter().zip(&mut self.state().histories) {
            if !stream.exclude.is_empty() && known.contains(stream) {
                history.late = Late::Blank;
            }
        }
    }

    /// Records that a run's snapshots have been sent whole.
    pub fn end_snapshots(&self, run: &Run) {
        for &stream in &run.snapshots {
            let records = run.inputs.iter().filter_map(|input| match input {
                Input::Change(event) if event.stream == stream && !event.deletes => {
                    Some((event.key.clone(), event.version))
                }
                _ => None,
            });
            self.state().histories[stream].snapshots.push(records.collect());
        }
    }

    /// Lets the person act, runs a call, and checks every tab if the call could change one.
    pub fn deliver(&self, writer: usize, request: Request<Bytes>) -> Response<Bytes> {
        let (state, is_write) = (&mut *self.state(), wire::is_write(&request));
        let edit_rate = if is_write { self.script.edit_rate } else { self.script.edit_rate / 2 };
        while !state.is_calm && state.rng.u8(0..100) < edit_rate {
            self.let_person_act(state);
        }
        self.make_room(state);
        state.say(|| {
            let body = if std::env::var_os("BODIES").is_some() { &request.body()[..] } else { &[] };
            format!(
                "{:.1?} writer {writer}: {} {}",
                self.start.elapsed(),
                request.uri().path(),
                String::from_utf8_lossy(body)
            )
        });
        let before = is_write.then(|| self.sheets.tabs(BOOK));
        let response = if self.setup.refuses_false_preconditions {
            self.sheets.handle(request)
        } else {
            wire::handle_leniently(&self.sheets, request)
        };
        let is_applied = response.status().is_success();
        if !is_applied {
            state.say(|| String::from_utf8_lossy(response.body()).into());
        }
        match before {
            None => state.note("call", "read"),
            Some(before) => {
                state.note("call", if is_applied { "write" } else { "write, refused" });
                self.check_write(state, writer, &before);
            }
        }
        response
    }

    fn let_person_act(&self, state: &mut State) {
        let (tabs, now) = (self.sheets.tabs(BOOK), state.tick());
        // Only the precondition keeps a mark from landing on another entry.
        let removed = tabs.iter().find(|tab| tab.title == "Removed").filter(|_| self.setup.refuses_false_preconditions);
        if let Some(removed) = removed.filter(|_| one_in(&mut state.rng, 8)) {
            self.sheets.edit(BOOK, person::sort_removed(&mut state.rng, removed)).unwrap();
            return state.note("edit", "sort Removed");
        }
        let index = state.rng.usize(0..self.script.streams.len());
        let (stream, history) = (&self.script.streams[index], &state.histories[index]);
        let Some(view) = tab_of(&tabs, &stream.name).and_then(View::new) else { return };
        let has_layout = self.script.has_merges || self.script.has_tables;
        let layout = if has_layout { Layout::read(&self.sheets, view.tab) } else { Layout::default() };
        let (rng, script, is_on_fallback) = (&mut state.rng, &self.script, !self.setup.refuses_false_preconditions);
        let person = Person { rng, view, layout, stream, history, script, is_on_fallback, now };
        let Some(edit) = person.choose() else { return };
        // Sheets refuses some acts, such as a sort across a merge.
        if self.sheets.edit(BOOK, edit.requests.clone().into()).is_ok() {
            state.note("edit", edit.name);
            state.say(|| format!("{}\n{}", json!(edit.requests), draw(&self.sheets.tabs(BOOK))));
            edit.effects.into_iter().for_each(|effect| effect.record(&mut state.histories[index], now));
        }
    }

    fn check_tab(&self, state: &State, tabs: &[Tab], index: usize) -> oracle::Verdict {
        let stream = &self.script.streams[index];
        oracle::check(tabs, stream, &state.histories[index]).map_err(|fault| format!("in {}: {fault}", stream.name))
    }

    /// With the precondition no tab is ever wrong. On the fallback one may be, until a write is acknowledged.
    fn check_write(&self, state: &mut State, writer: usize, before: &[Tab]) {
        let tabs = self.sheets.tabs(BOOK);
        state.say(|| if tabs == before { "no tab changed".into() } else { draw(&tabs) });
        for (index, stream) in self.script.streams.iter().enumerate() {
            let verdict = self
                .check_tab(state, &tabs, index)
                .and_then(|()| oracle::check_write(before, &tabs, stream, &state.histories[index]));
            if self.setup.refuses_false_preconditions {
                state.judge("after a write", verdict);
            } else if verdict.is_err() {
                state.say(|| format!("harmed: {verdict:?}"));
                let now = state.tick();
                state.harmed.entry(index).or_insert((writer, now));
            } else if tab_of(before, &stream.name) != tab_of(&tabs, &stream.name) {
                state.harmed.remove(&index);
            }
        }
        if tabs.iter().any(|tab| tab.title.starts_with("Sync stopped")) {
            state.outcome.stopped.get_or_insert("a notice says that a stream has stopped".into());
        }
    }

    /// Checks the tabs once `writer` has vouched for `events`, each of which comes with the time that it was sent.
    pub fn acknowledge(&self, writer: usize, events: Vec<(&SourceChange, Tick)>) {
        let state = &mut *self.state();
        state.note("run", "checkpoint");
        state.say(|| format!("acknowledged {:?}", events.iter().map(|(event, _)| event.serial).collect::<Vec<_>>()));
        events.iter().for_each(|(event, sent_at)| state.histories[event.stream].acknowledge(event, *sent_at));
        let tabs = self.sheets.tabs(BOOK);
        for index in 0..self.script.streams.len() {
            let Some(last_sent_at) = events.iter().filter(|(event, _)| event.stream == index).map(|sent| sent.1).max()
            else {
                continue;
            };
            // A rival's wrong write can follow this writer's commit, and it is the rival that must withhold.
            let is_rivals = state.harmed.get(&index).is_some_and(|&(rival, at)| rival != writer && at > last_sent_at);
            if !is_rivals {
                let verdict = self.check_tab(state, &tabs, index);
                state.judge("at a checkpoint", verdict);
            }
        }
    }

    /// `outcome` is `None` if the process was killed.
    pub fn end_process(&self, store: &Store, outcome: Option<&Result<()>>) {
        let mut state = self.state();
        state.note("run", if outcome.is_some() { "ended" } else { "killed" });
        if store.has_fallen_back() {
            state.note("run", "on the fallback");
            let is_needed = !self.setup.refuses_false_preconditions || self.setup.without.is_some();
            state.judge("in a run", oracle::ensure(is_needed, || "it gave up a precondition that works".into()));
        }
        if let Some(Err(error)) = outcome {
            state.say(|| format!("STOPPED: {error}"));
            state.outcome.stopped.get_or_insert(error.to_string());
            let is_explained = error.kind == ErrorKind::Sheet || self.setup.refuses_false_preconditions;
            state.judge("in a run", oracle::ensure(is_explained, || format!("the stop names no harm: {error}")));
        }
    }

    /// Runs a process that has nothing new to store, and which closes the gaps and sends the edits that the person left.
    async fn revisit(self: &Arc<Self>) {
        let sheet = process::spreadsheet(writer::start(self, 0, None, Arc::default()), self.script.flush_interval);
        let feeds = self.script.streams.iter().filter(|stream| !is_snapshot(stream));
        let batches = feeds.map(|stream| Batch::new(stream.clone())).collect();
        let flush = async { sheet.session().await.flusher.flush(batches).await.map(drop) };
        let outcome = writer::with_edits(self, &sheet, &self.script.streams, &Arc::default(), flush).await;
        let flusher = &mut sheet.session().await.flusher;
        flusher.tidy().await;
        self.end_process(&flusher.store, Some(&outcome));
    }

    fn check_end(&self) {
        let (state, tabs) = (&mut *self.state(), self.sheets.tabs(BOOK));
        let has_notice = tabs.iter().any(|tab| tab.title.starts_with("Sync stopped"));
        if has_notice && !self.setup.refuses_false_preconditions {
            return;
        }
        let has_finished = !state.is_over();
        for (index, stream) in self.script.streams.iter().enumerate() {
            let verdict = self.check_tab(state, &tabs, index);
            state.judge("at the end", verdict);
            let view = tab_of(&tabs, &stream.name).and_then(View::new);
            if let Some(view) = view.as_ref().filter(|_| has_finished) {
                let verdict = state.histories[index].edits.check(view, &tabs, true);
                state.judge("at the end", verdict);
            }
            if let Some(view) = view.filter(|_| has_finished && stream.mode == Mode::FullCdc && !is_snapshot(stream)) {
                // A row with merged cells is the person's, even if it is blank.
                let merges = Layout::read(&self.sheets, view.tab).merges;
                let has_gap = view.gaps().any(|row| merges.iter().all(|merge| !merge.rows.contains(&row)));
                state.judge("at the end", oracle::ensure(!has_gap, || format!("{} has a gap", stream.name)));
            }
        }
        let entries = tabs.iter().filter(|tab| tab.title == "Removed").flat_map(|tab| &tab.rows[1..]);
        entries.filter(|entry| oracle::is_restored(entry)).for_each(|_| state.note("run", "cell restored"));
        let is_tidy = !has_finished || tabs.iter().all(|tab| !tab.hidden || tab.title == "_sheetsync");
        state.judge("at the end", oracle::ensure(is_tidy, || "a hidden tab is left".into()));
    }
}

fn max_cells(script: &Script) -> u64 {
    if script.is_nearly_full { MAX_CELLS as u64 } else { Options::unmetered().max_cells }
}

/// The tabs as text, for the replay of one seed.
fn draw(tabs: &[Tab]) -> String {
    let mut lines = Vec::new();
    for tab in tabs.iter().filter(|tab| tab.id != 0 && !tab.hidden && tab.title != "Overview") {
        let filter = if tab.filtered { ", filtered" } else { "" };
        lines.push(format!("  {} ({} x {}{filter})", tab.title, tab.row_count, tab.column_count));
        for row in &tab.rows {
            let cells =
                row.iter().map(|cell| format!("{:<10}", cell.shown.clone() + cell.note.as_deref().unwrap_or("")));
            lines.push(format!("    |{}", cells.collect::<Vec<_>>().join("|")));
        }
    }
    lines.join("\n")
}
