//! Runs the built binary against an emulator of its own, in a scratch folder and an empty environment.

pub mod bookkeeping;
pub mod engine;
pub mod environment;
pub mod mock;
pub mod person;
pub mod process;
pub mod requests;
pub mod schedule;
pub mod stream;
pub mod stripe;
pub mod table;
pub mod team;
pub mod web;

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value as Json, json};
use sheetsync::emulator::{Emulator, Options, Server, Tab};
use tempfile::TempDir;

pub use process::{Finished, Running};

/// The id of the spreadsheet that every sandbox starts with.
pub const SPREADSHEET: &str = "test-spreadsheet";

pub struct Sandbox {
    pub emulator: Emulator,
    pub config: Json,
    server: Server,
    folder: TempDir,
}

impl Default for Sandbox {
    fn default() -> Self {
        let emulator = Emulator::new(Options::unmetered());
        emulator.add_spreadsheet(SPREADSHEET);
        let (server, folder) = (emulator.serve(0).unwrap(), TempDir::new().unwrap());
        let config = json!({
            "spreadsheet_id": SPREADSHEET,
            "api_url": server.url(),
            "token_url": format!("{}/token", server.url()),
            "access_token": "emulator",
            "style": "plain",
            "reads_per_minute": 1_000_000,
            "writes_per_minute": 1_000_000,
            // Longer than any test, so that the clock never decides where a flush falls.
            "flush_interval_ms": 3_600_000,
            "cache_dir": folder.path().join("cache"),
        });
        Self { emulator, config, server, folder }
    }
}

/// Looks until it is so. No passing test reaches the deadline.
#[track_caller]
pub fn eventually(mut is_so: impl FnMut() -> bool) {
    let start = std::time::Instant::now();
    while !is_so() {
        assert!(start.elapsed().as_secs() < 60, "it never happened");
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
}

/// The folder of samples that are kept outside the repository.
pub fn samples_folder() -> PathBuf {
    let beside = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared");
    std::env::var_os("SHEETSYNC_SHARED").map_or_else(beside, PathBuf::from).join("samples")
}

pub fn lines(documents: impl IntoIterator<Item = impl Display>) -> String {
    documents.into_iter().map(|document| format!("{document}\n")).collect()
}

/// Adds the members of one object to another.
pub fn with(mut base: Json, more: Json) -> Json {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

impl Sandbox {
    pub fn rich() -> Self {
        Self::default().with(json!({"style": "rich"}))
    }

    /// What one column shows, by the `id` column. Empty until the tab has both.
    pub fn by_id(&self, title: &str, field: &str) -> std::collections::BTreeMap<String, String> {
        let rows = self.tabs().into_iter().find(|tab| tab.title == title).map(|tab| tab.rows).unwrap_or_default();
        let column = |name: &str| rows.first()?.iter().position(|cell| cell.shown == name);
        let Some((id, field)) = column("id").zip(column(field)) else { return Default::default() };
        let shown = |row: &Vec<sheetsync::emulator::Cell>, at: usize| row.get(at).map(|cell| cell.shown.clone());
        let mut found = std::collections::BTreeMap::new();
        for row in &rows[1..] {
            let known = found.insert(shown(row, id).unwrap_or_default(), shown(row, field).unwrap_or_default());
            assert!(known.is_none(), "an id is in {title:?} twice");
        }
        found
    }

    /// Overrides top-level keys of the config. `null` unsets one.
    #[must_use]
    pub fn with(mut self, settings: Json) -> Self {
        let Json::Object(settings) = settings else { panic!("settings are an object") };
        self.config.as_object_mut().unwrap().extend(settings);
        self
    }

    pub fn url(&self) -> String {
        self.server.url()
    }

    /// The binary's working directory and home.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.folder().join(name);
        std::fs::write(&path, content).unwrap();
        path
    }

    /// A program that can find no credentials but those it is given.
    pub fn program(&self, path: &str) -> Command {
        let mut command = Command::new(path);
        command.env_clear().env("HOME", self.folder()).current_dir(self.folder());
        // Not every system finds the config folder through HOME.
        command.env("SHEETSYNC_LOGIN_FILE", self.folder().join("config/login.json"));
        command.envs(["PATH", "LLVM_PROFILE_FILE"].iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        command
    }

    /// `sheetsync ARGS`, without a config.
    pub fn bare(&self, args: &[&str]) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_sheetsync"));
        command.args(args);
        command
    }

    /// Starts `sheetsync ARGS --config CONFIG`, and leaves its stdin open.
    pub fn start(&self, args: &[&str]) -> Running {
        Running::start(self.bare(args).args(["--config", &self.config.to_string()]))
    }

    /// Runs `sheetsync ARGS --config CONFIG` to its end.
    pub fn run(&self, args: &[&str], stdin: impl AsRef<[u8]>) -> Finished {
        let mut running = self.start(args);
        running.send(stdin);
        running.finish()
    }

    /// Runs a command whose arguments are divided by spaces.
    pub fn run_line(&self, line: &str, stdin: impl AsRef<[u8]>) -> Finished {
        self.run(&line.split(' ').collect::<Vec<_>>(), stdin)
    }

    /// Calls the API as sheetsync's own account does. `path` follows the spreadsheet's, and a body makes it a POST.
    pub fn call(&self, path: &str, body: Option<Json>) -> (u16, Json) {
        let request = hyper::Request::builder()
            .method(if body.is_some() { "POST" } else { "GET" })
            .uri(format!("/v4/spreadsheets/{SPREADSHEET}{path}"))
            .header("authorization", "Bearer emulator");
        let body = body.map(|body| body.to_string()).unwrap_or_default();
        let reply = self.emulator.handle(request.body(body.into()).unwrap());
        (reply.status().as_u16(), serde_json::from_slice(reply.body()).unwrap())
    }

    /// Gets the spreadsheet from the API, with a query that may be empty.
    #[track_caller]
    pub fn read(&self, query: &str) -> Json {
        let (status, reply) = self.call(query, None);
        assert_eq!(status, 200, "{reply}");
        reply
    }

    /// Finds the metadata entries that a `DeveloperMetadataLookup` selects.
    #[track_caller]
    pub fn search(&self, lookup: Json) -> Vec<Json> {
        let filters = json!({"dataFilters": [{"developerMetadataLookup": lookup}]});
        let (status, reply) = self.call("/developerMetadata:search", Some(filters));
        assert_eq!(status, 200, "{reply}");
        let found = reply["matchedDeveloperMetadata"].as_array().into_iter().flatten();
        found.map(|it| it["developerMetadata"].clone()).collect()
    }

    /// Applies `batchUpdate` sub-requests as a person.
    #[track_caller]
    pub fn edit(&self, requests: Json) {
        self.emulator.edit(SPREADSHEET, requests).unwrap();
    }

    /// Every tab but the baseline's.
    pub fn tabs(&self) -> Vec<Tab> {
        self.emulator.tabs(SPREADSHEET).into_iter().filter(|tab| tab.title != "_sheetsync").collect()
    }

    pub fn baseline_tab(&self) -> Option<Tab> {
        self.emulator.tabs(SPREADSHEET).into_iter().find(|tab| tab.title == "_sheetsync")
    }

    pub fn titles(&self) -> Vec<String> {
        self.tabs().into_iter().map(|tab| tab.title).collect()
    }

    #[track_caller]
    pub fn tab(&self, title: &str) -> Tab {
        let found = self.tabs().into_iter().find(|tab| tab.title == title);
        found.unwrap_or_else(|| panic!("no tab {title:?} among {:?}", self.titles()))
    }

    /// A tab's rows as people see them, header included, each with its cells joined by commas.
    #[track_caller]
    pub fn rows(&self, title: &str) -> Vec<String> {
        let rows = self.tab(title).rows;
        rows.iter().map(|row| row.iter().map(|cell| &*cell.shown).collect::<Vec<_>>().join(",")).collect()
    }
}

/// Checks every fixture folder, and then fails with all that `check` found wrong.
pub fn check_each_folder(folders: impl Iterator<Item = PathBuf>, check: fn(&Path) -> Vec<String>) {
    let mut folders: Vec<_> = folders.collect();
    folders.sort();
    assert!(!folders.is_empty());
    let mut report = String::new();
    for folder in folders {
        let faults = std::panic::catch_unwind(|| check(&folder)).unwrap_or_else(|_| vec!["it panicked".into()]);
        report.extend(faults.iter().map(|fault| format!("{}\n{fault}\n", folder.display())));
    }
    assert!(report.is_empty(), "{report}\nIf a difference is intended, run `UPDATE_EXPECT=1 cargo test`.");
}

/// The text of each code block of a page.
pub fn blocks(page: &str) -> Vec<&str> {
    page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap().1).collect()
}
