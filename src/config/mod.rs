//! The config, checked once as it is loaded. Its types are the only source of the `spec` schema, the checks and the
//! reference tables. No error quotes the config's text or one of its credentials.

mod address;
pub mod advice;
mod airbyte;
pub mod cadence;
mod check;
mod connection;
pub mod create;
mod document;
mod jobs;
mod open;
mod preset;
#[cfg(test)]
mod reference;
mod singer;
pub mod starter;
mod streams;
mod stripe;
#[cfg(test)]
mod tests;

use std::fmt;
use std::path::PathBuf;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use self::address::spreadsheet_id;
use self::connection::ServiceAccount;
use self::document::Document;
pub use self::jobs::{CursorSettings, Fetch, Job, JobSource, Jobs, Limits, Program, ScheduleEntry, StripeSource};
pub use self::open::{Credentials, SpreadsheetBuilder, StreamBuilder};
pub use self::preset::Preset;
pub use self::streams::{Choices, StreamConfig};
use crate::error::{Result, invalid};
use crate::model::dates::zone;
use crate::model::stream::StreamOptions;
use crate::net::secret::Secret;

/// Looks up an environment variable.
type Env<'a> = &'a dyn Fn(&str) -> Option<String>;

pub(crate) const MAX_CELLS: u64 = 20_000_000;

/// Settings of the Google Sheets destination.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct Config {
    /// The spreadsheet's id, or its URL. With none, `setup` and `write` create a spreadsheet and report its id.
    pub spreadsheet_id: Option<String>,
    /// The title of a spreadsheet that is created. By default it is named after its tabs, or is `Stripe Sync` under
    /// `stripe` and the sync engine.
    spreadsheet_title: Option<String>,
    /// A service account's key, or a credentials file from gcloud: its path, or its JSON as text or as an object.
    #[schemars(with = "Option<Value>", extend("type" = ["string", "object"], "writeOnly" = true))]
    service_account: Option<ServiceAccount>,
    /// The OAuth client's id. Falls back to `GOOGLE_CLIENT_ID`.
    client_id: Option<String>,
    /// The OAuth client's secret. Falls back to `GOOGLE_CLIENT_SECRET`.
    #[schemars(extend("writeOnly" = true))]
    client_secret: Option<Secret>,
    /// A user's OAuth refresh token.
    #[schemars(extend("writeOnly" = true))]
    refresh_token: Option<Secret>,
    /// An OAuth access token. Without `refresh_token` it cannot be renewed.
    #[schemars(extend("writeOnly" = true))]
    access_token: Option<Secret>,
    /// On Google Cloud, `http://metadata.google.internal` uses the machine's own service account. No metadata server is
    /// asked without it.
    metadata_url: Option<String>,
    /// The address of the Workspace user that a service account acts as, by domain-wide delegation. A JSON config must
    /// then hold the key itself.
    subject: Option<String>,
    /// The Cloud project that calls count against. Falls back to `GOOGLE_CLOUD_QUOTA_PROJECT`, and then to the
    /// credentials file's `quota_project_id`.
    quota_project: Option<String>,
    /// The origin of the Sheets API, with no path. Plain http is allowed only on loopback.
    api_url: String,
    /// The OAuth token endpoint, if not Google's. Plain http is allowed only on loopback.
    token_url: Option<String>,
    /// A restricted or secret Stripe key, for `sheetsync stripe` and Stripe sources. Falls back to `STRIPE_API_KEY`.
    #[schemars(extend("writeOnly" = true))]
    stripe_api_key: Option<Secret>,
    /// The origin of Stripe's API, with no path. Plain http is allowed only on loopback.
    stripe_url: String,
    /// The account to read, as `acct_…`: a connected account of the key's platform, or one of its organization.
    pub stripe_account: Option<String>,
    /// The API version in which Stripe is listed. The account's own by default, which is also that of its events.
    stripe_version: Option<String>,
    /// How often every Stripe stream is listed again, to find changes that had no event: a length of time, or `never`.
    stripe_resync: String,
    /// `finance` or `close` chooses the streams, columns and reports of `sheetsync stripe`. The other settings win over it.
    pub preset: Option<Preset>,
    /// Leaves out Stripe's dated records from before a day, such as `2026-01-01` or `12 months ago`.
    pub since: Option<String>,
    /// Gets a JSON POST when a tab starts failing, and one when it recovers. A Slack webhook shows them.
    #[schemars(extend("writeOnly" = true))]
    notify_url: Option<Secret>,
    /// Gets a GET after each healthy run or poll, at most once a minute.
    #[schemars(extend("writeOnly" = true))]
    heartbeat_url: Option<Secret>,
    /// The budget of read requests. Every attempt counts.
    #[schemars(range(min = 1, max = 1_000_000))]
    reads_per_minute: u32,
    /// The budget of write requests. Every attempt counts.
    #[schemars(range(min = 1, max = 1_000_000))]
    writes_per_minute: u32,
    /// How long a change may wait in the buffer, in milliseconds.
    #[schemars(range(min = 1, max = 86_400_000))]
    pub flush_interval_ms: u64,
    /// The size of one write request, in bytes of JSON. Only a large load sends over 4,000,000 at once.
    #[schemars(range(min = 1_000, max = 100_000_000))]
    pub max_request_bytes: usize,
    /// The most cells that the spreadsheet may hold. A load that would pass it is refused.
    #[schemars(range(min = 1, max = MAX_CELLS))]
    pub max_cells: u64,
    /// Where row maps are kept between runs; `sheetsync` in the user's cache folder by default. Deleting it loses
    /// nothing.
    cache_dir: Option<PathBuf>,
    /// Ignored. Configs stored for the TypeScript connector carry it.
    #[serde(rename = "batch_size")]
    _batch_size: Option<f64>,
    /// The file that skipped records are appended to. Its name must end in `.jsonl`.
    rejects_file: String,
    #[serde(flatten)]
    options: StreamOptions,
    /// Settings of single streams, by name.
    #[schemars(with = "std::collections::BTreeMap<String, StreamConfig>")]
    #[serde(skip_serializing)]
    pub streams: IndexMap<String, StreamConfig>,
    #[serde(skip)]
    given: Given,
    /// The tab that the spreadsheet's URL names.
    #[serde(skip)]
    pub(crate) gid: Option<i32>,
    /// Whether it came as JSON, which an orchestrator may pass on from a stranger.
    #[serde(skip)]
    is_untrusted: bool,
    /// Where the config file is, or the working folder.
    #[serde(skip)]
    folder: PathBuf,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            spreadsheet_id: None,
            gid: None,
            spreadsheet_title: None,
            service_account: None,
            client_id: None,
            client_secret: None,
            refresh_token: None,
            access_token: None,
            metadata_url: None,
            subject: None,
            quota_project: None,
            api_url: "https://sheets.googleapis.com".into(),
            token_url: None,
            stripe_api_key: None,
            stripe_url: crate::sources::stripe::API_URL.into(),
            stripe_account: None,
            stripe_version: None,
            stripe_resync: "7 days".into(),
            preset: None,
            since: None,
            notify_url: None,
            heartbeat_url: None,
            reads_per_minute: 60,
            writes_per_minute: 60,
            flush_interval_ms: 2_000,
            max_request_bytes: 9_000_000,
            max_cells: MAX_CELLS,
            cache_dir: None,
            _batch_size: None,
            rejects_file: "sheetsync-rejects.jsonl".into(),
            options: StreamOptions::default(),
            streams: IndexMap::new(),
            given: Given::default(),
            is_untrusted: false,
            folder: ".".into(),
        }
    }
}

/// The config as it was written, credentials included.
#[derive(Clone, Default)]
struct Given(Map<String, Value>);

impl fmt::Debug for Given {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[redacted]")
    }
}

impl Config {
    /// Loads inline JSON, or the path of a JSON or YAML file. `None` is the empty config.
    pub fn load(argument: Option<&str>) -> Result<Self> {
        let Some(argument) = argument else { return Ok(Self::default()) };
        let mut config = Self::parse(&Document::read("--config", argument)?, &process_env)?;
        let file = std::path::absolute(argument).ok().filter(|path| path.is_file());
        config.folder = file.and_then(|file| Some(file.parent()?.into())).unwrap_or(config.folder);
        Ok(config)
    }

    /// Loads the config of a protocol that has keys of its own. `adapt` takes those out, or turns them into ours.
    fn load_adapted<T>(argument: &str, adapt: fn(&mut Map<String, Value>) -> Result<T>) -> Result<(Self, T)> {
        let document = Document::read("--config", argument)?;
        let mut given = document.object()?;
        let taken = adapt(&mut given)?;
        Ok((Self::from_object(given, &document, &process_env)?, taken))
    }

    fn parse(document: &Document, env: Env) -> Result<Self> {
        Self::from_object(document.object()?, document, env)
    }

    fn from_object(given: Map<String, Value>, document: &Document, env: Env) -> Result<Self> {
        let mut value = Value::Object(given.clone());
        // An orchestrator may pass on a stranger's JSON, which must not be able to name our variables.
        if document.is_yaml() {
            document::expand(&mut value, "", env)?;
        }
        Ok(Self { given: Given(given), is_untrusted: !document.is_yaml(), ..Self::checked(value)? })
    }

    /// A program's own settings are trusted, and hold no variables.
    fn from_program(given: Map<String, Value>) -> Result<Self> {
        Ok(Self { given: Given(given.clone()), ..Self::checked(Value::Object(given))? })
    }

    fn checked(mut value: Value) -> Result<Self> {
        check::conform(&mut value, &Self::schema(), "")?;
        // Serde's own message would quote the value.
        let mut config: Self = serde_path_to_error::deserialize(value)
            .map_err(|error| invalid(&error.path().to_string(), "has a value that cannot be used"))?;

        if let Some(named) = config.spreadsheet_id.take().filter(|id| !id.trim().is_empty()) {
            config.set_spreadsheet(&named)?;
        }
        zone(&config.options.timezone)?;
        config.streams.iter().try_for_each(|(name, own)| own.selection(name).map(drop))?;
        config.api_url = address::origin("api_url", &config.api_url)?;
        config.stripe_url = address::origin("stripe_url", &config.stripe_url)?;
        if let Some(url) = &config.token_url {
            address::endpoint("token_url", url)?;
        }
        config.alerts()?;
        // A stranger's config must not be able to make or extend a file that some program runs or obeys.
        if !config.rejects_file.ends_with(".jsonl") {
            return Err(invalid("rejects_file", "must be a path that ends in .jsonl"));
        }
        Ok(config)
    }

    /// The JSON Schema of a config: one object with everything inlined, as the sync engine needs it.
    pub fn schema() -> Value {
        let mut schema = check::schema_of::<Self>();
        check::tidy(&mut schema);
        schema
    }

    /// Takes a spreadsheet's id, or its URL.
    pub(crate) fn set_spreadsheet(&mut self, named: &str) -> Result<()> {
        (self.spreadsheet_id, self.gid) = (Some(spreadsheet_id(named)?), address::gid(named));
        Ok(())
    }

    pub fn cache_dir(&self) -> Option<PathBuf> {
        let configured = self.cache_dir.clone().filter(|path| !path.as_os_str().is_empty());
        configured.or_else(|| Some(dirs::cache_dir()?.join("sheetsync")))
    }

    /// The config as the user gave it, plus the id. It holds their credentials, and nothing from the environment.
    pub fn with_spreadsheet_id(&self, id: &str) -> Value {
        let mut given = self.given.0.clone();
        given.insert("spreadsheet_id".into(), id.into());
        Value::Object(given)
    }
}

fn process_env(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

fn child_path(parent: &str, key: &str) -> String {
    if parent.is_empty() { key.to_owned() } else { format!("{parent}.{key}") }
}
