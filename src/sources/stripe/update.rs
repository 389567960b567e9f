//! Applies edits to Stripe's objects. Its API has no conditional update, so each object is read and compared first.

use hyper::StatusCode;
use serde_json::Value as Json;

use super::client::{Client, object_path};
use super::objects::KEY;
use super::reply::Reply;
use super::resources::Resource;
use crate::error::{Error, ErrorKind, Result, invalid};
use crate::model::edit::Answer;
use crate::model::spelling::Spelt;
use crate::model::stream::Stream;
use crate::write_back::{Answers, Edit, Target};

const METADATA: &str = "metadata.";
const MAX_METADATA_KEY: usize = 40;

/// The fields that may be edited besides `metadata.KEY`, by stream. None of them moves money or sends a message. Disputes
/// are left out, since any update of one may submit its evidence.
const EDITABLE: [(&str, &[&str]); 15] = [
    ("customers", &["name", "email", "phone", "description"]),
    ("subscriptions", &["description"]),
    ("invoices", &["description"]),
    ("invoiceitems", &["description"]),
    ("charges", &["description"]),
    ("payment_intents", &["description"]),
    ("setup_intents", &["description"]),
    ("products", &["description"]),
    ("transfers", &["description"]),
    ("refunds", &[]),
    ("payouts", &[]),
    ("prices", &[]),
    ("coupons", &[]),
    ("credit_notes", &[]),
    ("checkout_sessions", &[]),
];

/// Refuses an editable field that is not on the list.
pub fn check_fields(resource: &Resource, stream: &Stream) -> Result<()> {
    let allowed = EDITABLE.iter().find(|(name, _)| *name == resource.stream).map(|(_, fields)| *fields);
    let is_metadata = |field: &str| {
        let key = field.strip_prefix(METADATA).unwrap_or_default();
        (1..=MAX_METADATA_KEY).contains(&key.chars().count()) && !key.contains(['[', ']'])
    };
    let is_allowed =
        |field: &&String| allowed.is_some_and(|fields| fields.contains(&field.as_str()) || is_metadata(field));
    let key = format!("streams.{}.editable", stream.name);
    match (stream.editable.iter().find(|field| !is_allowed(field)), allowed) {
        (None, _) if stream.editable.is_empty() || stream.key.iter().any(|part| part == KEY) => Ok(()),
        (None, _) => Err(invalid(&key, format!("needs `{KEY}` in the key, to tell which object to change"))),
        (Some(_), None) => Err(invalid(&key, format!("cannot be used, since {} are never changed", resource.stream))),
        (Some(field), Some(fields)) => {
            let names: String = fields.iter().map(|field| format!("`{field}`, ")).collect();
            Err(invalid(&key, format!("names {field:?}, which is never changed in Stripe")).advise(format!(
                "Only these can be: {names}`{METADATA}KEY`, with a key of up to {MAX_METADATA_KEY} characters and no brackets."
            )))
        }
    }
}

pub struct Objects<'a> {
    pub client: &'a mut Client,
    pub resource: &'static Resource,
}

impl Objects<'_> {
    /// Fails unless the key may update the objects. It asks to change nothing, in an object that does not exist.
    pub async fn check(&mut self) -> Result<()> {
        let path = object_path(self.resource.path, "sheetsync_doctor_no_such_object");
        let reply = self.client.post(&path, String::new(), &format!("sheetsync-{:016x}", fastrand::u64(..))).await?;
        if reply.status == StatusCode::NOT_FOUND || reply.is_missing() { Ok(()) } else { Err(self.refusal(&reply)) }
    }

    async fn update(&mut self, edit: &Edit) -> Result<Answer> {
        let path = object_path(self.resource.path, &text(&edit.key[KEY]));
        let Some(object) = self.client.object(&path).await?.filter(|object| object["deleted"] != true) else {
            return Ok(Answer::Conflict);
        };
        let holds = |field: &str, value: &Spelt| {
            let held: &Json = field.strip_prefix(METADATA).map_or(&object[field], |key| &object["metadata"][key]);
            held.as_str().unwrap_or_default() == text(value)
        };
        if edit.after.iter().all(|(field, value)| holds(field, value)) {
            return Ok(Answer::Applied);
        }
        if !edit.after.iter().all(|(field, value)| holds(field, value) || holds(field, &edit.before[field])) {
            return Ok(Answer::Conflict);
        }
        // An empty value removes its one key. An empty `metadata` would remove them all, and cannot arise here.
        let name = |field: &str| field.strip_prefix(METADATA).map_or(field.into(), |key| format!("metadata[{key}]"));
        let pairs = edit.after.iter().map(|(field, value)| (name(field), text(value)));
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        let reply = self.client.post(&path, form, &format!("sheetsync-{:016x}", edit.id)).await?;
        match reply.status {
            StatusCode::OK => Ok(Answer::Applied),
            StatusCode::NOT_FOUND => Ok(Answer::Conflict),
            StatusCode::BAD_REQUEST | StatusCode::PAYMENT_REQUIRED => Ok(Answer::Rejected(reason(&reply))),
            _ => Err(self.refusal(&reply)),
        }
    }

    fn refusal(&self, reply: &Reply) -> Error {
        let path = self.resource.path;
        match reply.status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                Error::new(ErrorKind::Access, format!("the Stripe key lacks the permission to write {path}"))
                    .advise("Edit the key in Stripe's Dashboard, under API keys, and grant it Write on that resource.")
            }
            status => Error::new(ErrorKind::Unavailable, format!("Stripe refused POST /v1/{path}: {status}"))
                .advise("The request's log in Stripe's Dashboard has the full message."),
        }
    }
}

impl Target for Objects<'_> {
    async fn apply(&mut self, edits: &[Edit], answers: &mut Answers) -> Result<()> {
        for edit in edits {
            answers.insert(edit.id, self.update(edit).await?);
        }
        Ok(())
    }
}

fn text(value: &Spelt) -> String {
    match value {
        Spelt::Null => String::new(),
        Spelt::Raw(text) | Spelt::Text(text) => text.clone(),
    }
}

/// Stripe's message, without any word that may quote the key.
fn reason(reply: &Reply) -> String {
    let message = reply.text("/error/message").or_else(|| reply.text("/error/code")).unwrap_or_default();
    let is_harmless = |word: &&str| !["sk_", "rk_", "rkcs_"].iter().any(|prefix| word.contains(prefix));
    message.split(' ').filter(is_harmless).collect::<Vec<_>>().join(" ")
}
