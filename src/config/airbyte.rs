//! The config of Airbyte's own Google Sheets destination, which has its credentials in an object, plus our keys.

use serde_json::{Map, Value, json};

use super::Config;
use super::document::Document;
use crate::error::{Result, invalid};
use crate::sources::protocol::airbyte::catalog::ConfiguredCatalog;

/// One form of `credentials`.
struct SignIn {
    auth_type: &'static str,
    title: &'static str,
    members: &'static [Member],
}

struct Member {
    name: &'static str,
    /// The top-level key that we have for it.
    ours: &'static str,
    title: &'static str,
}

const SERVICE: SignIn = SignIn {
    auth_type: "service",
    title: "Service account",
    members: &[Member {
        name: "service_account_info",
        ours: "service_account",
        title: "The JSON of the service account's key",
    }],
};
const OAUTH: SignIn = SignIn {
    auth_type: "oauth2.0",
    title: "OAuth",
    members: &[
        Member { name: "client_id", ours: "client_id", title: "Client ID" },
        Member { name: "client_secret", ours: "client_secret", title: "Client secret" },
        Member { name: "refresh_token", ours: "refresh_token", title: "Refresh token" },
    ],
};

/// Whether one of our keys is on Airbyte's form. `credentials` stands for our own, and a destination reads no Stripe account.
fn is_on_the_form(key: &str) -> bool {
    let is_credential = [SERVICE, OAUTH].iter().flat_map(|sign_in| sign_in.members).any(|member| member.ours == key);
    let others = ["access_token", "metadata_url", "spreadsheet_title", "batch_size", "preset", "since"];
    !(is_credential || key.starts_with("stripe_") || others.contains(&key))
}

impl Config {
    pub fn load_for_airbyte(argument: &str) -> Result<Self> {
        Ok(Self::load_adapted(argument, lift_credentials)?.0)
    }

    /// Loads a catalog from inline JSON or a file.
    pub fn airbyte_catalog(argument: &str) -> Result<ConfiguredCatalog> {
        ConfiguredCatalog::from_json(Value::Object(Document::read("--catalog", argument)?.object()?))
    }

    /// The `connectionSpecification`, from which Airbyte draws its form.
    pub fn airbyte_schema() -> Value {
        let credentials = json!({
            "type": "object",
            "title": "Credentials",
            "description": "The Google account, which must be an editor of the spreadsheet.",
            "oneOf": [SERVICE.schema(), OAUTH.schema()],
        });
        let id = json!({"type": "string", "title": "Spreadsheet", "description": "The spreadsheet's id, or its URL."});
        let mut properties = Map::from_iter([("spreadsheet_id".into(), id), ("credentials".into(), credentials)]);
        let ours = Self::schema();
        let ours = ours["properties"].as_object().into_iter().flatten();
        for (key, property) in ours.filter(|(key, _)| is_on_the_form(key)) {
            properties.entry(key).or_insert_with(|| form_field(key, property.clone()));
        }
        properties.values_mut().zip(0..).for_each(|(property, order)| property["order"] = json!(order));
        json!({
            "$schema": "http://json-schema.org/draft-07/schema#",
            "title": "sheetsync",
            "type": "object",
            "required": ["spreadsheet_id", "credentials"],
            "additionalProperties": true,
            "properties": properties,
        })
    }
}

impl SignIn {
    fn schema(&self) -> Value {
        let Self { auth_type, title, members } = self;
        let mut properties = json!({"auth_type": {"type": "string", "const": auth_type}});
        for Member { name, title, .. } in *members {
            properties[name] = json!({"type": "string", "title": title, "airbyte_secret": true});
        }
        let required: Vec<_> = members.iter().map(|member| member.name).collect();
        json!({"type": "object", "title": title, "required": required, "properties": properties})
    }
}

/// Airbyte's form has no control for a choice of types, and leaves a field out where we would allow null.
fn form_field(key: &str, mut property: Value) -> Value {
    if let Some(first) = property["type"].get(0).cloned() {
        property["type"] = first;
    }
    if let Some(Value::Array(choices)) = property.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    if property["writeOnly"] == true {
        property["airbyte_secret"] = true.into();
    }
    property["title"] = key.into();
    property
}

/// Moves the members of `credentials` to the keys that we have for them.
fn lift_credentials(given: &mut Map<String, Value>) -> Result<()> {
    // Airbyte's API names the connector in the config.
    given.shift_remove("destinationType");
    let mut credentials = match given.shift_remove("credentials") {
        None | Some(Value::Null) => return Ok(()),
        Some(Value::Object(credentials)) => credentials,
        Some(_) => return Err(invalid("credentials", "must be an object")),
    };
    credentials.retain(|_, value| !value.is_null() && value != "");
    // Older configs have no `auth_type`.
    let SignIn { auth_type, members, .. } = match credentials.get("auth_type") {
        Some(named) => [SERVICE, OAUTH].into_iter().find(|sign_in| named == sign_in.auth_type).ok_or_else(|| {
            invalid(
                "credentials.auth_type",
                format!("is unknown: it must be {} or {}", SERVICE.auth_type, OAUTH.auth_type),
            )
        })?,
        None if credentials.contains_key("service_account_info") => SERVICE,
        None => OAUTH,
    };
    for Member { name, ours, .. } in members {
        let path = format!("credentials.{name}");
        let value = credentials.shift_remove(*name);
        let value = value.ok_or_else(|| invalid(&path, format!("is required with the `auth_type` {auth_type}")))?;
        if given.insert((*ours).into(), value).is_some_and(|other| !other.is_null()) {
            return Err(invalid(&path, format!("cannot be used with `{ours}`")).advise("Keep one of the two."));
        }
    }
    Ok(())
}
