//! Moves the records of one account from Stripe into a run. A cursor is handed over only after the changes that it covers.
//!
//! Every stream has its own cursor, a child stream too. Streams that are read from the same list form a family, which
//! shares each request.

mod changes;
mod family;
mod listing;
mod polling;
mod related;

use std::collections::HashMap;
use std::pin::Pin;

use serde_json::Value as Json;

pub use self::family::HeldChildren;
use super::client::{Account, Client, List, Pager};
use super::cursor::Owner;
use super::events::Backlog;
use super::reply::ListPage;
use super::resources::Resource;
use super::state::{Scope, StreamState};
use crate::error::{ErrorKind, Result, Warnings};
use crate::model::stream::Stream;
use crate::tab::metadata::TabState;

/// How many seconds pass before a stream that Stripe refused is tried again.
const REFUSAL_TTL: i64 = 3600;

/// Makes an enricher with empty caches. A reader calls it each time that it resumes.
pub type NewEnricher = fn(&Warnings) -> Box<dyn Enricher>;

pub type Enriching<'a> = Pin<Box<dyn Future<Output = Result<()>> + Send + 'a>>;

/// Adds a preset's own fields to Stripe's objects before they are sent, as the finance preset adds `mrr`.
pub trait Enricher: Send + Sync {
    /// Whether the stream's records get the added fields.
    fn applies_to(&self, stream: &Stream) -> bool;

    /// Makes a list hold what would otherwise be fetched for each of its records.
    fn expand(&self, list: List) -> List;

    /// Adds the fields to an object and to its `children`, which are its lines or all of a subscription's items.
    fn enrich<'a>(
        &'a mut self,
        client: &'a mut Client,
        object: &'a mut Json,
        children: &'a mut [Json],
    ) -> Enriching<'a>;

    /// Takes in a customer from a listing, so that it need not be fetched.
    fn learn_customer(&mut self, customer: &Json);

    /// Forgets a customer whose discounts have changed.
    fn forget_customer(&mut self, id: &str);

    /// Forgets the prices and coupons, since one has changed.
    fn forget_catalog(&mut self);
}

pub struct Reader {
    pub(super) client: Client,
    owner: Owner,
    warnings: Warnings,
    new_enricher: NewEnricher,
    enricher: Box<dyn Enricher>,
    scope: Scope,
    pub states: Vec<StreamState>,
    resumed_at: i64,
    /// The pages that were fetched to check the key's permissions, by their list and the record that they follow.
    first_pages: HashMap<(List, Option<String>), ListPage>,
    /// Whether the account's invoices have a list of payments, once that is known.
    has_payments: Option<bool>,
    /// The events that are still to be read in this poll.
    backlog: Option<Backlog>,
    /// The `created` of the events that the overlap would bring again, by id.
    seen_events: HashMap<String, i64>,
    /// Events may have expired unread, as they can on a machine that slept.
    has_gap: bool,
    has_news: bool,
}

impl Reader {
    pub fn new(Account { client, owner }: Account, new_enricher: NewEnricher, warnings: &Warnings) -> Self {
        Self {
            client,
            owner,
            warnings: warnings.clone(),
            new_enricher,
            enricher: new_enricher(warnings),
            scope: Scope::default(),
            states: Vec::new(),
            resumed_at: 0,
            first_pages: HashMap::new(),
            has_payments: None,
            backlog: None,
            seen_events: HashMap::new(),
            has_gap: false,
            has_news: false,
        }
    }

    /// Starts again from what the tabs hold.
    pub fn resume<'a>(
        &mut self,
        streams: impl Iterator<Item = (&'static Resource, &'a Stream, Option<&'a TabState>)>,
        scope: &Scope,
    ) -> Result<()> {
        let now = self.client.now();
        let resume = |(resource, stream, tab): (_, &Stream, _)| {
            StreamState::resume(resource, stream, tab, (&self.owner, now), scope)
                .map_err(|error| error.at(format_args!("stream {:?}", stream.name)))
        };
        self.states = streams.map(resume).collect::<Result<_>>()?;
        (self.scope, self.resumed_at, self.backlog, self.has_gap) = (scope.clone(), now, None, false);
        self.enricher = (self.new_enricher)(&self.warnings);
        self.first_pages.clear();
        self.seen_events.clear();
        Ok(())
    }

    /// Whether the streams cannot catch up without a resync.
    pub fn has_gap(&self) -> bool {
        self.has_gap
    }

    /// Whether a stream is due for its periodic resync, or for another try after a refusal.
    pub fn should_resume(&self) -> bool {
        let now = self.client.now();
        self.states.iter().any(|state| match state.refusal {
            Some(_) => now - self.resumed_at >= REFUSAL_TTL,
            None => state.is_due(&self.scope, now),
        })
    }

    /// Whether any change has been sent since this was last asked.
    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    /// The Unix time before which dated records are left out.
    fn start(&self) -> Option<i64> {
        self.scope.since.as_ref().map(|since| since.start(self.resumed_at))
    }

    /// Groups the chosen streams into families, in the order of their first members. A family is a list of indexes.
    fn families(&self, is_chosen: impl Fn(&StreamState) -> bool) -> Vec<Vec<usize>> {
        let mut families = indexmap::IndexMap::<_, Vec<_>>::new();
        for (index, state) in self.states.iter().enumerate().filter(|(_, state)| is_chosen(state)) {
            families.entry((state.resource.path, state.names_payouts())).or_default().push(index);
        }
        families.into_values().collect()
    }

    fn enriches(&self, members: &[usize]) -> bool {
        members.iter().any(|&at| self.enricher.applies_to(&self.states[at].stream))
    }

    /// Sets the streams aside if the key may not read them. Any other failure ends the run.
    fn settle<T>(&mut self, members: &[usize], outcome: Result<T>) -> Result<Option<T>> {
        let error = match outcome {
            Ok(value) => return Ok(Some(value)),
            Err(error) => error,
        };
        let error = error.at(members.iter().map(|&at| self.states[at].place()).collect::<Vec<_>>().join(", "));
        if error.kind != ErrorKind::Access {
            return Err(error);
        }
        members.iter().for_each(|&at| self.states[at].refusal = Some(error.clone()));
        if self.states.iter().any(|state| state.refusal.is_none()) {
            self.warnings.warn(format!("{}. The other streams go on.", error.message));
        }
        Ok(None)
    }

    /// The pager's next page, which is not fetched again if the check of permissions has fetched it.
    async fn next_page(&mut self, pager: &mut Pager) -> Result<Option<ListPage>> {
        match pager.position().and_then(|position| self.first_pages.remove(&position)) {
            Some(page) => {
                pager.move_past(&page);
                Ok(Some(page))
            }
            None => pager.next(&mut self.client).await,
        }
    }
}
