//! Decides when a report is out of date, reads its sources, and stores it.
//!
//! Each report's tab holds a digest of what it was computed from. So a run that finds nothing new makes no call, and
//! if a run is killed before it updates the reports, the next run updates them.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64;

use super::Tabs;
use super::lookups::read_fields;
use super::reports::{Coverage, Output, ReportInput, Statement};
use crate::error::{ErrorKind, Result};
use crate::flush::{Flushed, Flusher};
use crate::model::stream::Stream;
use crate::sources::stripe::{self, Since};
use crate::store::Store;
use crate::text::count;

/// A report reads whole columns, so a busy account must not have it recomputed at every poll.
const MIN_PAUSE: Duration = Duration::from_secs(300);

pub struct Reports {
    outputs: Vec<Output>,
    tabs: Tabs,
    /// The reports leave these out, and say so.
    other_accounts: Vec<Tabs>,
    since: Option<Since>,
    computed_at: Option<Instant>,
}

impl Reports {
    /// Keeps the reports whose sources are all among `tabs`.
    pub fn new(mut outputs: Vec<Output>, tabs: Tabs, other_accounts: Vec<Tabs>, since: Option<Since>) -> Self {
        outputs.retain(|Output { report, .. }| {
            let lacking = report.needs.iter().find(|need| tabs.of(need.stream).is_none());
            lacking.inspect(|need| {
                tracing::info!("the report {} is left out, since it needs {}", report.name, need.stream)
            });
            lacking.is_none()
        });
        Self { outputs, tabs, other_accounts, since, computed_at: None }
    }

    pub async fn refresh(&mut self, flusher: &mut Flusher) -> Result<Flushed> {
        let store = &flusher.store;
        if store.is_dry_run() || self.computed_at.is_some_and(|time| time.elapsed() < MIN_PAUSE) {
            return Ok(Flushed::new());
        }
        self.outputs.retain(|output| !is_in_the_way(store, output));
        let stored = loop {
            match self.store_outdated(flusher).await {
                // Someone has deleted a report's tab, which the next try makes again.
                Err(error) if error.kind == ErrorKind::CursorLost => {}
                outcome => break outcome?,
            }
        };
        if !stored.is_empty() {
            self.computed_at = Some(Instant::now());
        }
        Ok(stored)
    }

    async fn store_outdated(&self, flusher: &mut Flusher) -> Result<Flushed> {
        let store = &mut flusher.store;
        let tabs = &self.tabs;
        let now = store.now();
        let since = self.since.as_ref().and_then(|since| Timestamp::from_second(since.start(now.as_second())).ok());
        let scope = Coverage { since, now };
        let narrowings = |store: &Store, output: &Output| narrowings(store, tabs, &self.other_accounts, output, &scope);
        let digest = |output| digest(store, tabs, output, &scope, &narrowings(store, output));
        let mut outdated: Vec<_> = self.outputs.iter().map(|output| (output, digest(output))).collect();
        let is_from =
            |stream, digest: &str| store.known().cursor(stream).is_some_and(|cursor| cursor["report"] == digest);
        outdated.retain(|(output, digest)| !output.streams().all(|stream| is_from(stream, digest)));

        let mut sources = BTreeMap::new();
        for (name, stream) in &tabs.0 {
            if sources.contains_key(name) {
                continue;
            }
            let needs = outdated.iter().flat_map(|(output, _)| output.report.needs).filter(|need| need.stream == *name);
            let mut fields: Vec<_> =
                needs.flat_map(|need| need.fields).copied().filter(|it| is_synced(stream, it)).collect();
            fields.sort_unstable();
            fields.dedup();
            let table =
                if fields.is_empty() { Default::default() } else { read_fields(store, stream, &fields).await? };
            sources.insert(*name, ReportInput::new(table, stream.zone.clone()));
        }
        let mut batches = Vec::new();
        for (output, digest) in outdated {
            let mut statement = compute(output, tabs, &sources, &scope);
            statement
                .gaps
                .iter()
                .for_each(|gap| store.warnings().warn(format!("report {}: {gap}", output.report.name)));
            statement.gaps.splice(..0, narrowings(store, output));
            // The time makes each tab a part of the commit, which a chart needs of its data's tab.
            batches.extend(output.batches(statement, &json!({"report": digest, "at": now})));
        }
        drop(sources);
        if batches.is_empty() { Ok(Flushed::new()) } else { flusher.flush(batches).await }
    }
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

fn source_streams<'a>(tabs: &'a Tabs, output: &Output) -> impl Iterator<Item = &'a Stream> {
    output.report.needs.iter().filter_map(|need| tabs.of(need.stream)).map(|stream| &**stream)
}

/// A column that the settings leave out may still be in the tab, with old values.
fn is_synced(stream: &Stream, field: &str) -> bool {
    let is_picked = stream.columns.as_ref().is_none_or(|columns| columns.contains_key(field));
    stream.key.iter().any(|part| part == field) || (is_picked && !stream.exclude.covers(field))
}

/// The digest changes with the day, with any row of the report's sources, and with the settings that the report shows.
fn digest(store: &Store, tabs: &Tabs, output: &Output, scope: &Coverage, narrowings: &[String]) -> String {
    let source = |stream: &Stream| {
        let last_change = store.known().own_tab(stream).map(|(_, state)| (state.sheet, state.last_change()));
        let fields = output.report.needs.iter().flat_map(|need| need.fields).filter(|field| is_synced(stream, field));
        json!([stream.zone.to_datetime(scope.now).date(), last_change, fields.collect::<Vec<_>>()])
    };
    let sources: Vec<_> = source_streams(tabs, output).map(source).collect();
    let inputs = json!([env!("CARGO_PKG_VERSION"), sources, narrowings]);
    format!("{:x}", xxh3_64(inputs.to_string().as_bytes()))
}

/// Says why a report's sources hold less than a reader would expect.
fn narrowings(store: &Store, tabs: &Tabs, other_accounts: &[Tabs], output: &Output, scope: &Coverage) -> Vec<String> {
    let mut narrowings = Vec::new();
    let since = scope.since.filter(|_| output.report.is_dated).zip(source_streams(tabs, output).next());
    narrowings
        .extend(since.map(|(since, it)| format!("Only since {}, as `since` says.", it.zone.to_datetime(since).date())));
    for stream in source_streams(tabs, output) {
        narrowings
            .extend(stream.filter.0.iter().map(|condition| format!("Only {} where {}.", stream.name, condition.text)));
        if !store.known().cursor(stream).is_some_and(stripe::is_whole) {
            narrowings.push(format!("The tab {} is not filled yet. The Overview says why.", stream.tab));
        }
    }
    let others = other_accounts.iter().flat_map(|tabs| source_streams(tabs, output));
    narrowings.extend(others.map(|it| format!("Without the tab {}, which is of another Stripe account.", it.tab)));
    narrowings
}

fn compute(output: &Output, tabs: &Tabs, sources: &BTreeMap<&str, ReportInput>, scope: &Coverage) -> Statement {
    let (mut lacking, mut unreadable) = (Vec::new(), Vec::new());
    for (need, Stream { tab, .. }) in output.report.needs.iter().zip(source_streams(tabs, output)) {
        let source = &sources[need.stream];
        let absent: Vec<_> = need.fields.iter().copied().filter(|field| !source.has(field)).collect();
        lacking
            .extend((!absent.is_empty()).then(|| format!("Not computed, since {tab} has no {}.", absent.join(", "))));
        let rows = Some(source.unreadable).filter(|&rows| rows > 0).map(|rows| count(rows, "row"));
        unreadable.extend(
            rows.map(|rows| format!("Without {rows} of {tab} with text typed over a figure. `--resync` mends it.")),
        );
    }
    if !lacking.is_empty() {
        return Statement { gaps: lacking, ..Statement::default() };
    }
    let own: Vec<_> = output.report.needs.iter().map(|need| &sources[need.stream]).collect();
    let mut statement = (output.report.compute)(&own, scope);
    statement.gaps.extend(unreadable);
    statement
}

#[cfg(test)]
mod tests;
