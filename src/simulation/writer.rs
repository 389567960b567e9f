//! A supervised connector. When its process dies, a new one is given the input again from the last released checkpoint.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;

use tokio::sync::Notify;
use tokio::time::sleep;

use super::edits::Source;
use super::history::Tick;
use super::process::{self, ScriptedInput};
use super::script::{Input, Run, SourceChange, is_snapshot, one_in};
use super::wire::Wire;
use super::world::World;
use crate::error::Result;
use crate::flush::Flusher;
use crate::model::stream::Stream;
use crate::pipeline::Spreadsheet;
use crate::store::Settings;
use crate::write_back::{Consent, WriteBack};

/// After a run has been killed this often, the faults and the person stop. A read of many pages starts again whenever
/// rows move, and a kill resets its count of tries, so such a run would otherwise never end.
const MAX_KILLS: u32 = 30;

/// Stores each run in turn, and gives up at the first error.
pub async fn supervise(world: Arc<World>, writer: usize) {
    let cache = world.script.has_cache.then(|| tempfile::tempdir().unwrap());
    for run in &world.script.writers[writer] {
        let (resume_at, is_stored) = (Cell::new(0), Cell::new(false));
        for kills in 0.. {
            if kills == MAX_KILLS {
                let mut state = world.state();
                state.is_calm = true;
                state.note("run", "left in peace after many kills");
            }
            let keeps_cache = !one_in(&mut world.state().rng, 5);
            let kill = Arc::new(Notify::new());
            let cache = cache.as_ref().filter(|_| keeps_cache).map(tempfile::TempDir::path);
            let sheet = process::spreadsheet(start(&world, writer, cache, kill.clone()), world.script.flush_interval);
            // A kill may come while edits are sent after the read, whose input is then not sent again.
            let read = async {
                if !is_stored.get() {
                    store_run(&world, writer, &sheet, run, &resume_at).await?;
                }
                is_stored.set(true);
                Ok(())
            };
            let outcome = tokio::select! {
                biased;
                () = kill.notified() => None,
                outcome = with_edits(&world, &sheet, &run.streams, &kill, read) => Some(outcome),
            };
            world.end_process(sheet.session().await.store(), outcome.as_ref());
            match outcome {
                _ if world.state().is_over() => return,
                Some(_) => break,
                None => {}
            }
        }
    }
}

pub fn start(world: &Arc<World>, writer: usize, cache: Option<&Path>, kill: Arc<Notify>) -> Flusher {
    let mut settings = Settings::new(world.script.max_request_bytes, world.max_cells(), cache.map(Into::into));
    settings.without = world.setup.without;
    // A script with small requests reads in small pages too.
    settings.page_bytes = 2 * world.script.max_request_bytes;
    // Half of the scripts treat their few rows as a large load is treated.
    if world.script.flush_interval.as_millis().is_multiple_of(2) {
        (settings.min_compared_rows, settings.max_request_bytes) = (2, 4 * world.script.max_request_bytes);
    }
    process::flusher(Arc::new(Wire { world: world.clone(), writer, kill }), 600, world.start, settings)
}

/// Sends the streams' edits around a read of their sources, as a refresh does. No lease keeps two writers apart here.
pub async fn with_edits(
    world: &World,
    sheet: &Spreadsheet,
    streams: &[Arc<Stream>],
    kill: &Arc<Notify>,
    read: impl Future<Output = Result<()>>,
) -> Result<()> {
    let mut senders = Vec::new();
    for (index, stream) in streams.iter().enumerate().filter(|(_, stream)| !stream.editable.is_empty()) {
        sheet.session().await.store().list_if_stale().await?;
        let consent = if one_in(&mut world.state().rng, 20) { Consent::Discard } else { Consent::NotGiven };
        let mut write_back = WriteBack::new(sheet, Stream::clone(stream), consent);
        let mut source = Source { world, stream: index, kill: kill.clone() };
        write_back.before_read(&mut source).await?;
        senders.push((write_back, source));
    }
    read.await?;
    for (write_back, source) in &mut senders {
        write_back.after_read(source).await?;
    }
    Ok(())
}

/// `resume_at` is the index of the first input that no released checkpoint covers.
async fn store_run(
    world: &World,
    writer: usize,
    sheet: &Spreadsheet,
    run: &Run,
    resume_at: &Cell<usize>,
) -> Result<()> {
    let streams = &run.streams;
    // Each event that is sent and not acknowledged, with its index in the input.
    let unacknowledged = RefCell::new(VecDeque::<(usize, &SourceChange, Tick)>::new());
    let outdated = world.begin_run(run);
    let acknowledge = |end: usize| {
        let mut waiting = unacknowledged.borrow_mut();
        let count = waiting.partition_point(|(index, ..)| *index < end);
        world.acknowledge(writer, waiting.drain(..count).map(|(_, event, sent_at)| (event, sent_at)).collect());
    };
    let source = async |source: ScriptedInput<'_>| {
        source.opened().await;
        run.snapshots.iter().try_for_each(|&stream| source.declare(&streams[stream]))?;
        for (index, input) in run.inputs.iter().enumerate().skip(resume_at.get()) {
            source.room().await;
            match input {
                Input::Change(event) => {
                    source.push(&streams[event.stream], event, world.fetch_tag(event))?;
                    unacknowledged.borrow_mut().push_back((index, event, world.send(event)));
                }
                Input::Checkpoint => source.checkpoint(index)?,
                Input::Pause(pause) => sleep(*pause).await,
            }
        }
        let implied = run.implied.iter().map(|event| (run.inputs.len(), event, world.send(event)));
        unacknowledged.borrow_mut().extend(implied);
        world.end_snapshots(run);
        let mut numbered =
            run.snapshots.iter().map(|&stream| &streams[stream]).filter(|stream| stream.generation.is_some());
        numbered.try_for_each(|stream| source.retire(stream))
    };
    let release = |checkpoints: Vec<usize>| {
        for index in checkpoints {
            acknowledge(index);
            resume_at.set(index + 1);
        }
    };
    let is_in_run = |&stream: &usize| !is_snapshot(&streams[stream]) || run.snapshots.contains(&stream);
    let known: Vec<_> = (0..streams.len()).filter(is_in_run).map(|stream| streams[stream].clone()).collect();
    process::run(sheet, &known, source, release).await?;
    // A run that succeeds vouches for all of its input.
    world.end_run(run, &known);
    unacknowledged.borrow_mut().extend(outdated.into_iter().map(|(event, sent_at)| (0, event, sent_at)));
    acknowledge(usize::MAX);
    Ok(())
}
