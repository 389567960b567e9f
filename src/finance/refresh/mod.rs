//! Decides when a report is out of date, reads its sources, and stores it.
//!
//! Each report's tab holds a digest of what it was computed from. So a run that finds nothing new makes no call, and
//! if a run is killed before it updates the reports, the next run updates them.

mod coverage;
mod slips;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;
use serde_json::json;
use tokio::time::Instant;

use self::coverage::Coverage;
use super::Tabs;
use super::books::{Books, BooksReader};
use super::calendar::Calendar;
use super::reports::{Inputs, Output, Statement};
use crate::error::{ErrorKind, Result};
use crate::flush::{Flushed, Flusher, KeyChange, Slips};
use crate::model::stream::Stream;
use crate::sources::stripe::Since;
use crate::store::Store;

/// A report reads whole tabs, so a busy account must not have it recomputed at every poll.
const MIN_PAUSE: Duration = Duration::from_secs(300);

pub struct Reports {
    outputs: Vec<Output>,
    tabs: Tabs,
    /// The reports leave these out, and say so.
    other_accounts: Vec<Tabs>,
    since: Option<Since>,
    computed_at: Option<Instant>,
}

/// How the source tabs stand with Stripe.
#[derive(Default)]
pub struct Sources {
    /// The names of the streams that Stripe refuses to give.
    pub refused: Vec<String>,
    /// The names of the streams that have just been listed again, to mend what people changed.
    pub mended: Vec<String>,
}

pub enum Refreshed {
    Stored(Flushed),
    /// Nothing was stored, since people have changed the tabs of the streams with these names.
    NeedsMending(Vec<String>),
}

impl Reports {
    /// Keeps the reports whose sources are all among `tabs`.
    pub fn new(mut outputs: Vec<Output>, tabs: Tabs, other_accounts: Vec<Tabs>, since: Option<Since>) -> Self {
        outputs.retain(|Output { report, .. }| {
            let lacking = report.basis.needs().map(|(stream, _)| stream).find(|stream| tabs.of(stream).is_none());
            lacking.inspect(|stream| tracing::info!("the report {} is left out, since it needs {stream}", report.name));
            lacking.is_none()
        });
        Self { outputs, tabs, other_accounts, since, computed_at: None }
    }

    pub async fn refresh(&mut self, flusher: &mut Flusher, sources: &Sources) -> Result<Refreshed> {
        let store = &flusher.store;
        if store.is_dry_run() || self.computed_at.is_some_and(|time| time.elapsed() < MIN_PAUSE) {
            return Ok(Refreshed::Stored(Flushed::new()));
        }
        self.outputs.retain(|output| !is_in_the_way(store, output));
        let refreshed = loop {
            match self.store_outdated(flusher, sources).await {
                // Someone has deleted a report's tab, which the next try makes again.
                Err(error) if error.kind == ErrorKind::CursorLost => {}
                outcome => break outcome?,
            }
        };
        if matches!(&refreshed, Refreshed::Stored(stored) if !stored.is_empty()) {
            self.computed_at = Some(Instant::now());
        }
        Ok(refreshed)
    }

    async fn store_outdated(&self, flusher: &mut Flusher, sources: &Sources) -> Result<Refreshed> {
        let now = flusher.store.now();
        let zone = self.tabs.of("invoices").or(self.tabs.0.first().map(|(_, stream)| stream));
        let calendar = Calendar { zone: zone.map_or(TimeZone::UTC, |it| it.zone.clone()), now: now.as_second() };
        let since = self.since.as_ref().map(|since| since.start(calendar.now));
        let coverage = Coverage::new(&flusher.store, self, &calendar, since, &sources.refused);
        let known = flusher.store.known();
        let is_from = |stream, digest: &str| known.cursor(stream).is_some_and(|cursor| cursor["report"] == digest);
        let mut outdated: Vec<_> = self.outputs.iter().map(|it| (it, coverage.digest(it.report))).collect();
        outdated.retain(|(output, digest)| !output.streams().all(|stream| is_from(stream, digest)));
        let earlier = slips::Unmended::stored(known, &self.outputs);

        let wanted = outdated.iter().flat_map(|(output, _)| coverage.streams_read(output.report)).collect();
        let (books, found) = read_books(flusher, wanted).await?;
        let today = calendar.day(calendar.now);
        let mut to_mend = earlier.worth_mending(&found, today);
        to_mend.retain(|name| !sources.mended.contains(name));
        if !to_mend.is_empty() {
            return Ok(Refreshed::NeedsMending(to_mend));
        }
        let unmended = earlier.after(found, &sources.mended, today);

        let mut inputs = Inputs::new(&books, &calendar, since);
        (inputs.reports, inputs.lacking) = (self.outputs.iter().map(|it| it.report).collect(), coverage.lacking());
        inputs.has_filtered_lines = self.tabs.of("invoice_line_items").is_some_and(|lines| !lines.filter.is_empty());
        let mut statements = Vec::new();
        for (output, digest) in outdated {
            let report = output.report;
            let is_computed = coverage.has(report.basis);
            let mut statement = if is_computed { report.compute(&inputs) } else { Statement::default() };
            statement.gaps.extend(coverage.streams_read(report).filter_map(|(_, stream)| unmended.gap(stream)));
            statement
                .gaps
                .iter()
                .for_each(|gap| flusher.store.warnings().warn(format!("report {}: {gap}", report.name)));
            statement.gaps.splice(..0, coverage.gaps(report, flusher.store.warnings()));
            // The time makes each tab a part of the commit, which a chart needs of its data's tab.
            let own = unmended.of(coverage.streams_read(report).map(|(_, stream)| stream));
            statements.push((output, statement, json!({"report": digest, "at": now, "unmended": own})));
        }
        drop(inputs);
        drop(books);
        let mut batches = Vec::new();
        for (output, statement, cursor) in statements {
            rekey(flusher, output, &statement, &calendar).await?;
            batches.extend(output.batches(statement, &calendar, &cursor));
        }
        Ok(Refreshed::Stored(if batches.is_empty() { Flushed::new() } else { flusher.flush(batches).await? }))
    }
}

/// Reads the rows that are as they were written. Returns the slips too, by the stream's name.
async fn read_books(
    flusher: &mut Flusher,
    wanted: BTreeMap<&str, &Stream>,
) -> Result<(Books, BTreeMap<String, Slips>)> {
    let (mut reader, mut found) = (BooksReader::default(), BTreeMap::new());
    for (resource, stream) in wanted {
        let fields: Vec<_> = Books::fields(resource).iter().copied().filter(|it| is_synced(stream, it)).collect();
        let mut unreadable = 0;
        let mut take = |page: Option<_>| match page {
            Some(page) => unreadable += reader.add(resource, &page, &stream.zone),
            None => {
                reader.books.clear(resource);
                unreadable = 0;
            }
        };
        let slips = flusher.audit(stream, &fields, &mut take).await?;
        found.insert(stream.name.clone(), Slips { edited: slips.edited + unreadable, ..slips });
    }
    Ok((reader.finish(), found))
}

/// A tab that is keyed by names first gets its lines' ids under that key, so that people's cells stay beside their line.
async fn rekey(flusher: &mut Flusher, output: &Output, statement: &Statement, calendar: &Calendar) -> Result<()> {
    let Some(KeyChange { old, .. }) = KeyChange::find(flusher.store.known(), &output.stream) else { return Ok(()) };
    let as_it_was = Arc::new(Stream { key: old, ..(*output.stream).clone() });
    flusher.flush(vec![output.own_batch(as_it_was, statement.clone(), calendar)]).await?;
    flusher.rekey(&output.stream).await
}

/// People are likely to have a tab called `Revenue` of their own, whose rows a report would replace.
fn is_in_the_way(store: &Store, output: &Output) -> bool {
    let mut unasked = output.streams().filter(|stream| !output.named_by_user.contains(&stream.name));
    let Some(Stream { name, tab, .. }) =
        unasked.find(|stream| store.known().own_tab(stream).is_none() && store.known().titled(&stream.tab).is_some())
    else {
        return false;
    };
    store.warnings().warn(format!(
        "the report {} is left out, since a tab {tab:?} exists that sheetsync did not make. Rename that tab, or set \
         `streams.{name}.tab`: to another title, or to this one to have its rows replaced",
        output.report.name
    ));
    true
}

/// A column that the settings leave out may still be in the tab, with old values.
fn is_synced(stream: &Stream, field: &str) -> bool {
    let is_picked = stream.columns.as_ref().is_none_or(|columns| columns.contains_key(field));
    stream.key.iter().any(|part| part == field) || (is_picked && !stream.exclude.covers(field))
}

#[cfg(test)]
mod tests;
