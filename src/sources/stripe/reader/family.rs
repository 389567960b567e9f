//! Sends one object to the streams of its family: the object itself to a parent's, and its children to a child's.

use std::collections::HashMap;

use serde_json::{Value as Json, json};

use super::Reader;
use crate::convert::Action;
use crate::error::Result;
use crate::model::key::Key;
use crate::sources::stripe::children::Child;
use crate::sources::stripe::client::{OnMissing, Pager};
use crate::sources::stripe::objects::KEY;
use crate::sources::stripe::outbox::Outbox;
use crate::sources::stripe::reply;

/// The children that tabs hold already: their ids, by the stream's name and the parent's id.
#[derive(Default)]
pub struct HeldChildren(HashMap<(String, String), Vec<String>>);

impl HeldChildren {
    pub fn add(&mut self, stream: &str, keys: Vec<Key>) {
        for key in keys {
            if let [parent, id] = key.parts().collect::<Vec<_>>()[..] {
                self.0.entry((stream.into(), parent.into())).or_default().push(id.into());
            }
        }
    }
}

/// An object as it was at `version`, or the news that it had gone by then.
pub struct Update {
    pub action: Action,
    pub object: Json,
    pub version: i64,
}

/// All of one parent's children of one kind, as they were at `version`.
pub(super) struct Children {
    kind: Child,
    pub records: Vec<Json>,
    version: i64,
}

impl Reader {
    /// A child that is `held`, and that the object no longer has, is deleted.
    pub(super) async fn send(
        &mut self,
        members: &[usize],
        mut update: Update,
        held: &HeldChildren,
        outbox: &Outbox<'_>,
    ) -> Result<()> {
        let all_children = self.prepare(members, &mut update).await?;
        let Update { action, object, version } = update;
        let departure = if action == Action::LeaveOut { action } else { Action::Delete };
        for &at in members {
            let state = &mut self.states[at];
            let Some(kind) = state.resource.child else {
                state.cursor.watch(&object, version);
                state.sent += 1;
                outbox.record(&state.stream, action, &object, version).await?;
                continue;
            };
            let Some(Children { records, version, .. }) = all_children.iter().find(|it| it.kind == kind) else {
                continue;
            };
            for record in records {
                state.sent += 1;
                outbox.record(&state.stream, Action::Upsert, record, *version).await?;
            }
            let parent = object[KEY].as_str().unwrap_or_default();
            let held = held.0.get(&(state.stream.name.clone(), parent.into())).into_iter().flatten();
            for id in held.filter(|id| !records.iter().any(|record| record[KEY] == **id)) {
                let key = json!({state.resource.object: parent, KEY: id});
                outbox.record(&state.stream, departure, &key, *version).await?;
            }
        }
        Ok(())
    }

    /// Gathers the children that the family's streams need. A patch says nothing of them.
    async fn prepare(&mut self, members: &[usize], update: &mut Update) -> Result<Vec<Children>> {
        let mut kinds: Vec<_> = members.iter().filter_map(|&at| self.states[at].resource.child).collect();
        let enriches = update.action == Action::Upsert && self.enriches(members);
        // The enricher needs a subscription's items, even if they have no tab.
        kinds.extend((enriches && update.object["object"] == "subscription").then_some(Child::SubscriptionItem));
        let mut all: Vec<Children> = Vec::new();
        for kind in kinds {
            match update.action {
                _ if all.iter().any(|known| known.kind == kind) => {}
                Action::Upsert => all.push(self.children(kind, update).await?),
                Action::Patch => {}
                Action::Delete | Action::Retract | Action::LeaveOut => {
                    all.push(Children { kind, records: Vec::new(), version: update.version })
                }
            }
        }
        if enriches {
            for payment in all.iter_mut().filter(|it| it.kind == Child::InvoicePayment).flat_map(|it| &mut it.records) {
                self.enricher.enrich(&mut self.client, payment, &mut []).await?;
            }
            let own = all.iter_mut().find(|it| it.kind != Child::InvoicePayment);
            let children = own.map_or(&mut [][..], |it| &mut it.records);
            self.enricher.enrich(&mut self.client, &mut update.object, children).await?;
        }
        // Only a listing for the tab of payments has this field, so an invoice's own row does without.
        update.object.as_object_mut().map(|fields| fields.shift_remove(Child::InvoicePayment.field()));
        Ok(all)
    }

    pub(super) async fn children(&mut self, kind: Child, parent: &Update) -> Result<Children> {
        let mut children = match kind.embedded(&parent.object) {
            Some(records) => Children { kind, records, version: parent.version },
            None => self.list_children(kind, parent).await?,
        };
        children.records.iter_mut().for_each(|child| kind.complete(child, &parent.object));
        Ok(children)
    }

    /// The list is read from its start, since the page that an event holds may be out of date. A parent that has been
    /// deleted meanwhile has no children.
    async fn list_children(&mut self, kind: Child, parent: &Update) -> Result<Children> {
        let list = kind.list(parent.object[KEY].as_str().unwrap_or_default());
        let mut children = Children { kind, records: Vec::new(), version: parent.version };
        let mut pager = Pager::new(list, OnMissing::RestartOrEmpty);
        while let Some(page) = self.next_page(&mut pager).await? {
            if page.is_first {
                children.records.clear();
                children.version = self.client.now().max(parent.version);
            }
            for item in &page.items {
                children.records.push(reply::parse(item.json.get())?);
            }
        }
        Ok(children)
    }
}
