//! The [`Source`] that sends a job's fetched data, and then its cursor.

use std::cell::RefCell;
use std::io::BufReader;

use jiff::Timestamp;
use serde_json::{Value as Json, json};

use super::cursor::Pass;
use super::fetch::{Fetched, Outset};
use crate::config::Job;
use crate::convert::Fields;
use crate::error::{Error, ErrorKind, Result};
use crate::model::event::{Event, Sink};
use crate::model::stream::{Mode, Stream};
use crate::pipeline::{Source, Writer, blocking};
use crate::sources::records::{RecordSink, StreamResolver};
use crate::sources::{format, schema};

/// The stream as this refresh stores it.
pub fn stream_for(mut stream: Stream, fetched: &Fetched, started: Timestamp) -> Stream {
    fetched.shape.iter().for_each(|shape| schema::apply(&mut stream, &shape.schema()));
    match (stream.mode, &fetched.pass) {
        (Mode::AppendOnly, None) => stream.refreshed_at = Timestamp::from_second(started.as_second()).ok(),
        // With no key, only its equal row shows that a record of the overlap or of a full pass is stored.
        (Mode::AppendOnly, Some(pass)) => {
            stream.options.skip_existing = true;
            let key = fetched.shape.iter().flat_map(|shape| &shape.primary_key).cloned();
            let fields: Vec<_> = key.chain([pass.field().to_owned()]).collect();
            let is_stored = |field: &String| stream.declared_fields().contains(&field.as_str());
            stream.identity = Some(fields).filter(|fields| fields.len() > 1 && fields.iter().all(is_stored));
        }
        (_, Some(pass)) if pass.is_increment() => stream.mode = Mode::FullCdc,
        _ => {}
    }
    stream
}

/// `run_id` names a snapshot, so that a repeat of it is recognised.
pub fn source(job: &Job, stream: Stream, fetched: Fetched, outset: Outset, run_id: &str) -> impl Source + use<> {
    let Fetched { data, pass, is_surely_empty, .. } = fetched;
    let resumed = outset.cursor.filter(|_| pass.as_ref().is_some_and(Pass::is_increment));
    let snapshot = stream.refreshed_at.map(|_| json!({"snapshot": run_id}));
    let (format, csv, resolver) = (job.format, job.csv.clone(), StreamResolver::single(stream.clone()));
    let stored = resumed.clone();
    let records = blocking(vec![stream], move |sink| {
        let pass = pass.map(RefCell::new);
        let watch = |record: &Fields<'_>| pass.as_ref().map_or(Ok(()), |pass| pass.borrow_mut().see(record));
        let mut records = RecordSink::new(sink, resolver);
        records.watcher = Some(&watch);
        if is_surely_empty {
            records.declare(None, Vec::new())?;
        } else {
            format::read(format, BufReader::with_capacity(1 << 16, data), &csv, &mut records)?;
        }
        let stream = &records.stream(None)?;
        let cursor = pass.as_ref().map(|pass| last_cursor(&pass.borrow(), stream, sink)).transpose()?;
        if let Some(cursor) = cursor.or(snapshot).filter(|cursor| Some(cursor) != stored.as_ref()) {
            sink.send(Event::Cursor { stream, cursor })?;
        }
        if is_surely_empty { sink.send(Event::Complete { stream, may_be_empty: true }) } else { records.complete() }
    });
    Delivery { records, resumed }
}

fn last_cursor(pass: &Pass, stream: &Stream, sink: &dyn Sink) -> Result<Json> {
    let (cursor, warning) = pass.finish()?;
    warning
        .iter()
        .for_each(|warning| sink.warnings().warn_now_and_then(format!("stream {:?}: {warning}", stream.name)));
    Ok(cursor)
}

struct Delivery<S> {
    records: S,
    /// The cursor that an increment was fetched from.
    resumed: Option<Json>,
}

impl<S: Source> Source for Delivery<S> {
    fn streams(&self) -> Vec<Stream> {
        self.records.streams()
    }

    async fn read(&mut self, out: &mut Writer) -> Result<()> {
        // The tab may have been deleted, or restored to an earlier version, while the source ran.
        if let Some(resumed) = &self.resumed {
            out.opened().await?;
            let session = out.sheet().session().await;
            if self.streams().iter().any(|stream| session.known().cursor(stream) != Some(resumed)) {
                return Err(Error::new(ErrorKind::CursorLost, "the tab's cursor changed while its source ran"));
            }
        }
        self.records.read(out).await
    }
}
