//! The presets `finance` and `close`: their tabs, the fields that they derive from Stripe's objects, the names that stand
//! beside ids, and their reports. [`Finance`] keeps the names and the reports current.

mod books;
mod calendar;
pub mod derived;
mod ledger;
pub mod lookups;
pub mod names;
pub mod refresh;
pub mod reports;
pub mod tabs;

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use self::lookups::Names;
use self::refresh::{Refreshed, Reports, Sources};
use self::reports::Output;
use crate::baseline;
use crate::error::Result;
use crate::model::stream::Stream;
use crate::pipeline::{Source, Writer};
use crate::sources::stripe::Scope;
use crate::sources::stripe::pull::{Pull, StripeStream};
use crate::write_back::Consent;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Preset {
    #[value(help = "Readable tabs, with MRR, revenue, receivables and payouts reconciled")]
    Finance,
    #[value(help = "The same, with MRR by month, earned revenue, roll-forwards, tax, a journal and checks")]
    Close,
}

/// A preset, and where its reports go.
pub struct Workbook {
    pub preset: Preset,
    pub outputs: Vec<Output>,
}

/// The streams of one Stripe account, each with the name of its resource.
#[derive(Clone, Default)]
pub struct Tabs(Vec<(&'static str, Arc<Stream>)>);

impl Tabs {
    /// Of several streams of one resource, the first counts.
    fn of(&self, resource: &str) -> Option<&Arc<Stream>> {
        self.0.iter().find(|(name, _)| *name == resource).map(|(_, stream)| stream)
    }
}

/// Stripe as a source, with the preset's names and reports kept current. All that it knows comes from the tabs, so any
/// machine can carry on.
pub struct Finance {
    pull: Pull,
    /// Each account has names of its own, since two of them may give a product the same id.
    accounts: Vec<Tabs>,
    reports: Reports,
}

impl Finance {
    /// The reports are of the first stream's account.
    pub fn new(streams: Vec<StripeStream>, scope: Scope, follow: Option<Duration>, workbook: Workbook) -> Self {
        let mut accounts = IndexMap::<_, Tabs>::new();
        for StripeStream { resource, stream, credentials } in &streams {
            accounts.entry(&credentials.account).or_default().0.push((resource.stream, Arc::new(stream.clone())));
        }
        let accounts: Vec<_> = accounts.into_values().collect();
        let (first, others) =
            accounts.split_first().map_or_else(Default::default, |(first, others)| (first.clone(), others.to_vec()));
        let reports = Reports::new(workbook.outputs, first, others, scope.since.clone());
        let enricher = if workbook.preset == Preset::Close { derived::close_enricher } else { derived::enricher };
        Self { pull: Pull::new(streams, scope, follow, enricher), accounts, reports }
    }

    #[must_use]
    pub fn writing_back(self, consent: Consent) -> Self {
        Self { pull: self.pull.writing_back(Some(consent)), ..self }
    }

    /// Tabs that people have changed are mended from Stripe first, each at most once.
    async fn refresh_reports(&mut self, out: &mut Writer) -> Result<()> {
        let mut sources = Sources::default();
        loop {
            sources.refused = self.pull.refused_streams();
            let refreshed = self.reports.refresh(&mut out.sheet().session().await.flusher, &sources).await?;
            let streams = match refreshed {
                Refreshed::Stored(flushed) => return out.record(flushed),
                Refreshed::NeedsMending(streams) => streams,
            };
            out.sheet().warnings().warn(format!(
                "people have changed or deleted rows of {}, so they are listed again before the reports are computed. \
                 What was typed goes to the tab `Removed`",
                streams.join(", ")
            ));
            sources.mended.extend(streams.clone());
            self.pull.mend(streams, out).await?;
        }
    }
}

impl Source for Finance {
    fn streams(&self) -> Vec<Stream> {
        self.pull.streams()
    }

    async fn read(&mut self, out: &mut Writer) -> Result<()> {
        out.edit_batches_with(Box::new(Names::new(&self.accounts, out.sheet().warnings()))).await;
        self.pull.start(out).await?;
        loop {
            // With their baseline gone, nothing can show what people have changed in the tabs.
            let unvouched: Vec<_> = {
                let session = out.sheet().session().await;
                let lost = self.pull.streams().into_iter().filter(|stream| baseline::is_lost(session.known(), stream));
                lost.map(|stream| stream.name).collect()
            };
            if unvouched.is_empty() {
                self.pull.catch_up(out).await?
            } else {
                self.pull.mend(unvouched, out).await?
            }
            if self.pull.has_working_stream() {
                self.refresh_reports(out).await?;
            }
            if !self.pull.await_next_poll(out).await? {
                return Ok(());
            }
        }
    }
}
