//! What the events of one object's last second say that it now is.

use serde_json::Value as Json;

use super::events::ListedEvent;
use super::objects::ties::{self, Revision};
use super::reply;
use crate::convert::Action;
use crate::error::Result;

pub struct Latest {
    pub action: Action,
    pub object: Json,
    /// If this is false, the rest is only the best guess, and the object should be fetched.
    pub is_certain: bool,
}

/// `tie` holds at least one event, in the order of their listing.
pub fn latest(tie: &[&ListedEvent]) -> Result<Latest> {
    let mut revisions = Vec::new();
    let mut cancellation = None;
    for event in tie {
        let mut data = reply::parse(event.listed.json.get())?["data"].take();
        let mut object = data["object"].take();
        match ties::action(&event.kind, object["deleted"] == true) {
            Action::Patch => {
                object.as_object_mut().map(|fields| fields.shift_remove("deleted"));
                object["status"] = "canceled".into();
                cancellation = Some(Latest { action: Action::Patch, object, is_certain: false });
            }
            Action::Delete => {
                return Ok(Latest { action: Action::Delete, object, is_certain: true });
            }
            _ => revisions.push(Revision {
                object: object.to_string(),
                previous_attributes: data.get("previous_attributes").map(Json::to_string),
                is_creation: event.kind.ends_with(".created"),
            }),
        }
    }
    if let Some(cancellation) = cancellation {
        return Ok(cancellation);
    }
    let (last, is_certain) = ties::last(&revisions);
    Ok(Latest { action: Action::Upsert, object: reply::parse(&revisions[last].object)?, is_certain })
}
