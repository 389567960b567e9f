//! From settings to a [`Spreadsheet`] and its [`Stream`]s, for a config file and for a Rust program alike.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value, json};

use super::{Choices, Config};
use crate::error::{Error, ErrorKind, Result, invalid};
use crate::flush::Flusher;
use crate::google::Client;
use crate::migrate;
use crate::model::stream::{Mode, Stream, StreamOptions};
use crate::net::http::Https;
use crate::pipeline::{FlushPolicy, Rejects, Spreadsheet};
use crate::sources::format::Format;
use crate::store::{Access, Settings, Store};

/// How a program signs in to Google. Share the spreadsheet with the account as an Editor.
#[derive(Clone)]
pub struct Credentials(Map<String, Value>);

impl Credentials {
    /// Finds credentials as the `sheetsync` command does: the file that `GOOGLE_APPLICATION_CREDENTIALS` names, or
    /// else a saved `sheetsync login`.
    pub fn from_env() -> Result<Self> {
        Config::default().connection().map(|_| Self(Map::new()))
    }

    /// A service account's key, or a credentials file from gcloud: its path, or its JSON.
    pub fn service_account(path_or_json: impl Into<String>) -> Self {
        Self(Map::from_iter([("service_account".into(), path_or_json.into().into())]))
    }

    /// An OAuth access token, which is not renewed. The [emulator](crate::emulator) takes the token `emulator`.
    pub fn access_token(token: impl Into<String>) -> Self {
        Self(Map::from_iter([("access_token".into(), token.into().into())]))
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Credentials([redacted])")
    }
}

impl Spreadsheet {
    /// Opens the spreadsheet with this URL or id. It fails if the credentials cannot read it, and writes nothing.
    pub async fn open(url: &str, credentials: Credentials) -> Result<Self> {
        Self::builder(url, credentials).open().await
    }

    /// As [`open`](Self::open), with more settings.
    pub fn builder(url: &str, credentials: Credentials) -> SpreadsheetBuilder {
        SpreadsheetBuilder { settings: credentials.0, access: Access::Write }.setting("spreadsheet_id", url)
    }
}

/// The settings of a [`Spreadsheet`] that is about to be opened.
#[must_use]
pub struct SpreadsheetBuilder {
    settings: Map<String, Value>,
    access: Access,
}

impl SpreadsheetBuilder {
    /// Sets a top-level key of `docs/configuration.md`, such as `api_url`, `cache_dir` or `writes_per_minute`. The
    /// options of streams, such as `timezone`, belong to [`StreamBuilder::option`].
    pub fn setting(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.settings.insert(key.into(), value.into());
        self
    }

    /// Makes every flush count what it would change in the tab as it stands, and write nothing.
    pub fn dry_run(self) -> Self {
        Self { access: Access::DryRun, ..self }
    }

    /// Checks the settings, and reads the spreadsheet's list of tabs.
    pub async fn open(self) -> Result<Spreadsheet> {
        let per_stream = json!(StreamOptions::default());
        if let Some(key) = self.settings.keys().find(|key| *key == "streams" || per_stream.get(key).is_some()) {
            return Err(invalid(key, "is set for each stream").advise("Use `Stream::builder`."));
        }
        let sheet = Config::from_program(self.settings)?.spreadsheet(self.access)?;
        sheet.session().await.store().list_if_stale().await?;
        Ok(sheet)
    }
}

impl Stream {
    /// Starts describing a stream. Its name is its tab's title too, unless [`tab`](StreamBuilder::tab) gives another.
    pub fn builder(name: impl Into<String>) -> StreamBuilder {
        StreamBuilder { name: name.into(), section: Map::new() }
    }
}

/// The settings of a [`Stream`]. One of the four modes is required.
#[derive(Clone, Debug)]
#[must_use]
pub struct StreamBuilder {
    name: String,
    section: Map<String, Value>,
}

impl StreamBuilder {
    /// The tab has one row for each key, which upserts and deletes keep current. A nested field is a dotted path.
    pub fn full_cdc(self, key: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.mode(Mode::FullCdc, key)
    }

    /// Every record gets a new row. The stream has no key.
    pub fn append_only(self) -> Self {
        self.mode(Mode::AppendOnly, [""; 0])
    }

    /// As `full_cdc`, and once the input is complete, the records that it lacked are deleted.
    pub fn mirror(self, key: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.mode(Mode::Mirror, key)
    }

    /// The tab's records become the input's, in its order and in one commit. The key may be empty.
    pub fn replace(self, key: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.mode(Mode::Replace, key)
    }

    /// Names the field that holds a record's version. An older record then never replaces a newer one.
    pub fn newer_than(self, field: &str) -> Self {
        self.option("newer_than", field)
    }

    /// Gives the tab another title than the stream's name.
    pub fn tab(self, title: &str) -> Self {
        self.option("tab", title)
    }

    /// Sets any key that a stream has in `docs/configuration.md`, such as `where`, `columns` or `timezone`.
    pub fn option(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.section.insert(key.into(), value.into());
        self
    }

    /// Fails if the settings are unknown or contradict each other.
    pub fn build(self) -> Result<Stream> {
        let Self { name, section } = self;
        if !section.contains_key("mode") {
            return Err(Error::new(
                ErrorKind::Config,
                format!("stream {name:?}: a mode is required, and has no default"),
            )
            .advise("Call `full_cdc`, `append_only`, `mirror` or `replace`."));
        }
        if let Some(key) =
            ["source", "refresh", "depends_on", "stripe_account"].into_iter().find(|key| section.contains_key(*key))
        {
            return Err(invalid(&format!("streams.{name}.{key}"), "is only for the `sheetsync` command"));
        }
        let config = Config::from_program(Map::from_iter([("streams".into(), json!({&name: section}))]))?;
        config.command_stream(
            &name,
            &Choices { mode: None, key: None, newer_than: None, allow_mass_delete: false, format: Format::Jsonl },
        )
    }

    fn mode(self, mode: Mode, key: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.option("mode", mode.to_string()).option("key", key.into_iter().map(Into::into).collect::<Vec<String>>())
    }
}

impl Config {
    /// The spreadsheet that the config names. No call is made yet.
    pub fn spreadsheet(&self, access: Access) -> Result<Spreadsheet> {
        self.spreadsheet_with(Settings { access, ..self.store_settings() })
    }

    pub fn store_settings(&self) -> Settings {
        Settings::new(self.max_request_bytes, self.max_cells, self.cache_dir())
    }

    pub fn spreadsheet_with(&self, settings: Settings) -> Result<Spreadsheet> {
        let (client, id) = self.client_and_id()?;
        self.assemble(client, id, settings)
    }

    pub fn client_and_id(&self) -> Result<(Client, String)> {
        let id = self.spreadsheet_id.clone().ok_or_else(|| self.unnamed().and(self.connection().err()))?;
        Ok((self.google_client()?, id))
    }

    pub(super) fn google_client(&self) -> Result<Client> {
        Ok(Client::new(self.connection()?, Arc::new(Https::new())))
    }

    pub(super) fn assemble(&self, client: Client, id: String, settings: Settings) -> Result<Spreadsheet> {
        let policy = FlushPolicy::new(Duration::from_millis(self.flush_interval_ms), &settings);
        let flusher = Flusher::new(Store::new(client, id, settings, migrate::run), self.gid);
        let rejects = Rejects::new(self.rejects_file.clone().into(), self.options.on_bad_record);
        Ok(Spreadsheet::new(flusher, self.alerts()?, policy, rejects))
    }

    fn unnamed(&self) -> Error {
        let name_it = "To name the spreadsheet by its id or its URL, pass `--spreadsheet` or set `spreadsheet_id`.";
        match self.connection().ok().as_ref().and_then(|connection| connection.credentials.account()) {
            None => Error::new(ErrorKind::Config, "no spreadsheet is named").advise(name_it),
            Some(account) => Error::new(
                ErrorKind::Config,
                "no spreadsheet is named, and a service account cannot create spreadsheets",
            )
            .advise(format!("Create one yourself, and share it with {account} as an Editor.\n{name_it}")),
        }
    }
}
