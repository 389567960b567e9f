//! The objects of the made-up account, in the current shape of Stripe's API.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

pub const DAY: i64 = 86_400;

pub struct Account {
    pub now: i64,
    /// The objects, by the path of their list.
    pub lists: BTreeMap<&'static str, Vec<Json>>,
    /// The payout that holds each balance transaction. Stripe shows that only as a filter of their list.
    pub payout_of: BTreeMap<String, String>,
    /// It is seeded, so every run has the same ids.
    pub rng: fastrand::Rng,
}

impl Account {
    pub fn new(now: i64) -> Self {
        Self { now, lists: BTreeMap::new(), payout_of: BTreeMap::new(), rng: fastrand::Rng::with_seed(7) }
    }

    /// Makes an object of `fields`, which must name its type in `object`.
    pub fn object(&mut self, prefix: &str, created: i64, mut fields: Json) -> Json {
        let id: String = std::iter::repeat_with(|| self.rng.alphanumeric()).take(14).collect();
        (fields["id"], fields["created"], fields["livemode"]) =
            (format!("{prefix}_{id}").into(), created.into(), false.into());
        fields
    }

    /// Makes an object, adds it to a list, and returns a copy.
    pub fn add(&mut self, list: &'static str, prefix: &str, created: i64, fields: Json) -> Json {
        let object = self.object(prefix, created, fields);
        self.lists.entry(list).or_default().push(object.clone());
        object
    }

    pub fn list(&self, list: &str) -> &[Json] {
        self.lists.get(list).map_or(&[], Vec::as_slice)
    }

    /// Sets some fields of the object with this id, and returns a copy.
    pub fn set(&mut self, id: &Json, fields: Json) -> Option<Json> {
        let object = self.lists.values_mut().flatten().find(|object| object["id"] == *id)?;
        fields.as_object().into_iter().flatten().for_each(|(name, value)| object[name] = value.clone());
        Some(object.clone())
    }

    /// Sets some fields, and makes the event that tells of it.
    pub fn change(&mut self, event: &str, id: &Json, fields: Json) {
        let event = json!({"object": "event", "type": event, "data": {"object": self.set(id, fields)}});
        self.add("events", "evt", self.now, event);
    }
}

pub fn whole_list(data: &[Json]) -> Json {
    json!({"object": "list", "data": data, "has_more": false})
}
