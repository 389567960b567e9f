//! The sync engine's configured catalog. Fields that we do not use are ignored, since the protocol grows.

use serde::Deserialize;
use serde_json::Value;

use super::StreamSettings;
use crate::error::{Error, ErrorKind, Result, Warnings};
use crate::model::stream::{Stream, distinct_tabs};
use crate::sources::schema;

#[derive(Clone, Debug, Deserialize)]
pub struct Catalog {
    streams: Vec<StreamSelection>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(expecting = "an object with a `stream`")]
struct StreamSelection {
    stream: StreamDescription,
    /// The user's selection. None, or an empty one, means every field.
    fields: Option<Vec<String>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(expecting = "an object with a `name`")]
struct StreamDescription {
    name: String,
    primary_key: Option<Vec<Vec<String>>>,
    newer_than_field: Option<String>,
    soft_delete_field: Option<String>,
    #[serde(default)]
    json_schema: Value,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CatalogStream {
    pub stream: Stream,
    pub soft_delete_field: Option<String>,
}

impl Catalog {
    pub fn from_json(json: Value) -> Result<Self> {
        serde_path_to_error::deserialize(json).map_err(|error| {
            Error::new(ErrorKind::Config, format!("--catalog: {error}"))
                .advise(r#"A catalog looks like {"streams": [{"stream": {"name": "a", "primary_key": [["id"]]}}]}."#)
        })
    }

    /// The streams with the config applied, each with a tab of its own.
    pub fn streams(&self, settings: &dyn StreamSettings, warnings: &Warnings) -> Result<Vec<CatalogStream>> {
        let streams = self.streams.iter().map(|entry| entry.resolve(settings)).collect::<Result<Vec<_>>>()?;
        distinct_tabs(&streams)?;
        for name in settings.configured().into_iter().filter(|name| streams.iter().all(|stream| stream.name != **name))
        {
            warnings.warn(format!("the config has settings for the stream {name:?}, which is not in the catalog"));
        }
        let soft_delete_fields = self.streams.iter().map(|entry| entry.stream.soft_delete_field.clone());
        let pairs = streams.into_iter().zip(soft_delete_fields);
        Ok(pairs.map(|(stream, soft_delete_field)| CatalogStream { stream, soft_delete_field }).collect())
    }
}

impl StreamSelection {
    fn resolve(&self, settings: &dyn StreamSettings) -> Result<Stream> {
        let described = &self.stream;
        let key = described.primary_key.iter().flatten().map(|path| path.join(".")).collect();
        let mut stream = settings.resolve(&described.name, key, described.newer_than_field.clone())?;
        schema::apply(&mut stream, &described.json_schema);
        if let Some(selected) = self.fields.as_ref().filter(|selected| !selected.is_empty()) {
            stream.fields.retain(|field| {
                selected.contains(field) || stream.key.contains(field) || stream.newer_than.as_ref() == Some(field)
            });
        }
        Ok(stream)
    }
}
