//! The finance preset: its tabs, the fields that it derives from Stripe's objects, the names that stand beside ids, and
//! its reports. [`Finance`] keeps the names and the reports current.

pub mod derived;
pub mod lookups;
pub mod names;
pub mod refresh;
pub mod reports;
pub mod tabs;

use std::sync::Arc;

use indexmap::IndexMap;

use self::lookups::Names;
use self::refresh::Reports;
use self::reports::Output;
use crate::error::Result;
use crate::model::batch::Batch;
use crate::model::stream::Stream;
use crate::pipeline::Hooks;
use crate::sources::stripe::Since;
use crate::sources::stripe::pull::StripeStream;
use crate::store::{Flushed, Store};

/// The streams of one Stripe account, each with the name of its resource.
#[derive(Default)]
pub struct Tabs(Vec<(&'static str, Arc<Stream>)>);

impl Tabs {
    /// Of several streams of one resource, the first counts.
    fn of(&self, resource: &str) -> Option<&Arc<Stream>> {
        self.0.iter().find(|(name, _)| *name == resource).map(|(_, stream)| stream)
    }
}

pub struct Finance {
    /// Each account has its own, since two of them may give a product the same id.
    names: Vec<Names>,
    reports: Reports,
}

impl Finance {
    /// The reports are of the first stream's account.
    pub fn new(streams: &[StripeStream], outputs: Vec<Output>, since: Option<Since>) -> Self {
        let mut accounts = IndexMap::<_, Tabs>::new();
        for StripeStream { resource, stream, credentials } in streams {
            accounts.entry(&credentials.account).or_default().0.push((resource.stream, Arc::new(stream.clone())));
        }
        let names = accounts.values().map(Names::new).collect();
        let mut accounts = accounts.into_values();
        let first = accounts.next().unwrap_or_default();
        Self { names, reports: Reports::new(outputs, first, accounts.collect(), since) }
    }
}

impl Hooks for Finance {
    async fn before_flush(&mut self, store: &mut Store, batches: &mut [Batch]) -> Result<Flushed> {
        let mut report = Flushed::new();
        for names in &mut self.names {
            report.extend(names.apply(store, batches).await?);
        }
        Ok(report)
    }

    async fn caught_up(&mut self, store: &mut Store) -> Result<Flushed> {
        self.reports.refresh(store).await
    }
}
