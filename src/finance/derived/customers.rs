//! The discounts that customers have. A subscription does not show its customer's, though that applies to its invoices.

use std::collections::HashMap;

use serde_json::Value as Json;

use crate::error::{ErrorKind, Result, Warnings};
use crate::sources::stripe::children::id;
use crate::sources::stripe::client::{Client, List, OnMissing, Pager, object_path};
use crate::sources::stripe::reply;

/// After this many customers have been fetched singly, the rest are listed, at a hundred to a request.
const MAX_FETCHES: usize = 20;

#[derive(Default)]
pub struct CustomerDiscounts {
    /// The discount of each customer that has been read, or null if it has none.
    known: HashMap<String, Json>,
    fetches: usize,
    is_refused: bool,
}

impl CustomerDiscounts {
    /// Takes in a customer as it is now. One from an event will not do, since its discount may have changed since.
    pub fn learn(&mut self, customer: &Json) {
        self.known.extend(id(customer).map(|id| (id.to_owned(), customer["discount"].clone())));
    }

    pub fn forget(&mut self, customer: &str) {
        self.known.remove(customer);
    }

    /// Returns a customer's discount, or null. A key that may not read customers does not stop the sync.
    pub async fn of(&mut self, client: &mut Client, customer: &str, warnings: &Warnings) -> Result<Json> {
        if !self.known.contains_key(customer) && !self.is_refused {
            match self.read(client, customer).await {
                Err(error) if error.kind == ErrorKind::Access => {
                    super::warn_of(&error, warnings);
                    self.is_refused = true;
                }
                outcome => outcome?,
            }
        }
        Ok(self.known.get(customer).cloned().unwrap_or_default())
    }

    async fn read(&mut self, client: &mut Client, customer: &str) -> Result<()> {
        let found = client.object(&object_path("customers", customer)).await?.unwrap_or_default();
        self.known.insert(customer.into(), found["discount"].clone());
        self.fetches += 1;
        if self.fetches == MAX_FETCHES { self.list(client).await } else { Ok(()) }
    }

    /// Any customers that this misses, as when one is deleted under it, are fetched singly.
    async fn list(&mut self, client: &mut Client) -> Result<()> {
        let mut pager = Pager::new(List::new("customers"), OnMissing::Stop);
        while let Some(page) = pager.next(client).await? {
            for item in &page.items {
                self.learn(&reply::parse(item.json.get())?);
            }
        }
        Ok(())
    }
}
