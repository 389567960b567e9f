//! The finance preset: its tabs, the fields that it derives from Stripe's objects, the names that stand beside ids, and
//! its reports. [`Finance`] keeps the names and the reports current.

pub mod derived;
pub mod lookups;
pub mod names;
pub mod refresh;
pub mod reports;
pub mod tabs;

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;

use self::lookups::Names;
use self::refresh::Reports;
use self::reports::Output;
use crate::error::Result;
use crate::model::stream::Stream;
use crate::pipeline::{Source, Writer};
use crate::sources::stripe::Scope;
use crate::sources::stripe::pull::{Pull, StripeStream};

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
    pub fn new(streams: Vec<StripeStream>, scope: Scope, follow: Option<Duration>, outputs: Vec<Output>) -> Self {
        let mut accounts = IndexMap::<_, Tabs>::new();
        for StripeStream { resource, stream, credentials } in &streams {
            accounts.entry(&credentials.account).or_default().0.push((resource.stream, Arc::new(stream.clone())));
        }
        let accounts: Vec<_> = accounts.into_values().collect();
        let (first, others) =
            accounts.split_first().map_or_else(Default::default, |(first, others)| (first.clone(), others.to_vec()));
        let reports = Reports::new(outputs, first, others, scope.since.clone());
        Self { pull: Pull::new(streams, scope, follow, derived::enricher), accounts, reports }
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
            self.pull.catch_up(out).await?;
            if self.pull.has_working_stream() {
                let flushed = self.reports.refresh(&mut out.sheet().session().await.flusher).await?;
                out.record(flushed)?;
            }
            if !self.pull.await_next_poll(out).await? {
                return Ok(());
            }
        }
    }
}
