//! A strict, in-memory stand-in for the Google Sheets API and its token endpoint.
//!
//! It imports nothing else from this crate, so a mistake in the client cannot cancel itself out.

mod a1;
mod area;
mod batch;
mod book;
mod cell;
mod charts;
mod chips;
mod colours;
mod comments;
mod consent;
mod display;
mod duplicates;
mod fault;
mod formula;
mod gate;
mod insert;
mod lines;
mod mask;
mod merges;
mod metadata;
mod page;
mod paste;
mod ranges;
mod read;
mod rearrange;
mod refusal;
mod replace;
mod route;
mod server;
mod sheet;
mod tables;
mod tabs;
mod values;
mod view;
mod wire;
mod write;

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use book::Book;
use bytes::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Request, Response, StatusCode};
use refusal::Refusal;
use serde_json::{Value as Json, json};

pub use fault::{Calls, Effect, Fault};
pub use server::Server;
pub use view::{Cell, Tab, Value};

const MAX_LOGGED_CALLS: usize = 2048;
const MAX_LOGGED_BODY: usize = 256_000;

/// The limits that an [`Emulator`] enforces. The default is the real service's.
#[derive(Clone, Debug)]
pub struct Options {
    /// Cells in one spreadsheet, empty ones included.
    pub max_cells: u64,
    /// Reads in a 60-second window, or `None` for no limit.
    pub reads_per_minute: Option<u32>,
    /// Writes in a 60-second window, or `None` for no limit.
    pub writes_per_minute: Option<u32>,
    /// How long the HTTP server waits before it runs each call.
    pub latency: Duration,
    /// How long an issued access token is valid.
    pub token_lifetime: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self { reads_per_minute: Some(60), writes_per_minute: Some(60), ..Self::unmetered() }
    }
}

impl Options {
    /// The real limits, without the quota.
    pub fn unmetered() -> Self {
        Self {
            max_cells: 20_000_000,
            reads_per_minute: None,
            writes_per_minute: None,
            latency: Duration::ZERO,
            token_lifetime: Duration::from_secs(3600),
        }
    }
}

/// What callers of the API may do with a spreadsheet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Read and write.
    Editor,
    /// Read only.
    Viewer,
    /// Nothing: the file is not shared with them.
    NotShared,
    /// Nothing: the file is an .xlsx.
    OfficeFile,
    /// Nothing: their Cloud project has the Sheets API turned off.
    ApiDisabled,
}

/// One logged call.
#[derive(Clone, Debug)]
pub struct Call {
    /// The HTTP method.
    pub method: String,
    /// The path, without the query.
    pub path: String,
    /// Whether it counts against the write quota. A call to `/token` does not.
    pub is_write: bool,
    /// The status of the reply, or 0 after a hang-up.
    pub status: u16,
    /// The size of both bodies as they were sent, compressed or not.
    pub wire_bytes: u64,
    /// The size of the request's body, uncompressed.
    pub request_bytes: u64,
    /// The request's body, if it is under 256 kB and not a token request. Otherwise empty.
    pub body: Bytes,
}

struct State {
    options: Options,
    books: BTreeMap<String, (Book, Access)>,
    gate: gate::Gate,
    faults: Vec<Fault>,
    calls: VecDeque<Call>,
}

impl State {
    fn record(&mut self, request: &Request<Bytes>, received: usize, response: Option<&Response<Bytes>>) {
        if self.calls.len() == MAX_LOGGED_CALLS {
            self.calls.pop_front();
        }
        let (kind, body) = (route::classify(request), request.body());
        self.calls.push_back(Call {
            method: request.method().to_string(),
            path: request.uri().path().into(),
            is_write: kind == Calls::Write,
            status: response.map_or(0, |response| response.status().as_u16()),
            wire_bytes: (received + response.map_or(0, |response| response.body().len())) as u64,
            request_bytes: body.len() as u64,
            body: if body.len() < MAX_LOGGED_BODY && kind != Calls::Token { body.clone() } else { Bytes::new() },
        });
    }
}

/// A set of spreadsheets behind the Sheets API. Clones share the same spreadsheets.
#[derive(Clone)]
pub struct Emulator(Arc<Mutex<State>>);

impl Emulator {
    /// An emulator with no spreadsheets.
    pub fn new(options: Options) -> Self {
        Self(Arc::new(Mutex::new(State {
            options,
            books: BTreeMap::new(),
            gate: gate::Gate::default(),
            faults: Vec::new(),
            calls: VecDeque::new(),
        })))
    }

    /// Adds a blank spreadsheet: one tab, `Sheet1`, with id 0 and 1000 x 26 cells.
    pub fn add_spreadsheet(&self, id: &str) {
        let mut state = self.state();
        let book = Book::blank(id, state.options.max_cells);
        state.books.insert(id.into(), (book, Access::Editor));
    }

    /// Sets what callers may do with a spreadsheet.
    ///
    /// # Panics
    /// If there is no such spreadsheet.
    pub fn set_access(&self, id: &str, access: Access) {
        self.state().books.get_mut(id).expect("the spreadsheet exists").1 = access;
    }

    /// Expires every access token issued so far. The fixed token `emulator` stays valid.
    pub fn expire_tokens(&self) {
        self.state().gate.tokens.clear();
    }

    /// Revokes every refresh token, except those that later authorization codes are traded for.
    pub fn revoke_refresh_tokens(&self) {
        self.state().gate.revoke_refresh_tokens();
    }

    /// Answers one uncompressed call in-process, with auth and quota but no faults or latency.
    pub fn handle(&self, request: Request<Bytes>) -> Response<Bytes> {
        let mut state = self.state();
        let response = respond(state.answer(&request));
        state.record(&request, request.body().len(), Some(&response));
        response
    }

    /// Applies an array of `batchUpdate` sub-requests as the owner, outside auth, quota and the log.
    ///
    /// Returns the body that `batchUpdate` would, or the error's message.
    pub fn edit(&self, id: &str, requests: Json) -> Result<Json, String> {
        let message = |refusal: Refusal| refusal.body["error"]["message"].as_str().unwrap_or_default().to_owned();
        let requests = wire::parse(requests.to_string().as_bytes()).map_err(message)?;
        let mut state = self.state();
        let (book, _) = state.books.get_mut(id).ok_or_else(|| message(Refusal::usual(404)))?;
        let replies = book.atomically(None, |book| book.apply_all(requests))?;
        let mut reply = Vec::new();
        mask::ALL.write(&mut reply, &json!({"spreadsheetId": id, "replies": replies}));
        serde_json::from_slice(&reply).map_err(|error| error.to_string())
    }

    /// A copy of a spreadsheet's tabs, in order. It is empty if there is no such spreadsheet.
    pub fn tabs(&self, id: &str) -> Vec<Tab> {
        self.state().books.get(id).iter().flat_map(|(book, _)| &book.sheets).map(|sheet| view::tab(sheet)).collect()
    }

    /// The names that have outlived their tabs, which the API cannot list.
    pub fn orphaned_names(&self, id: &str) -> Vec<String> {
        self.state().books.get(id).map(|(book, _)| book.orphaned_names.clone()).unwrap_or_default()
    }

    /// Serves HTTP on 127.0.0.1 from a thread of its own. Port 0 picks a free port.
    pub fn serve(&self, port: u16) -> std::io::Result<Server> {
        Server::start(self.clone(), port)
    }

    /// Queues a fault for the HTTP server.
    pub fn inject(&self, fault: Fault) {
        self.state().faults.push(fault);
    }

    /// Empties the log, which holds the latest 2,048 calls, oldest first.
    pub fn take_calls(&self) -> Vec<Call> {
        std::mem::take(&mut self.state().calls).into()
    }

    /// Changes are made on a copy, so a panic leaves the state whole.
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn respond(answer: Result<Vec<u8>, Refusal>) -> Response<Bytes> {
    let (code, body) =
        answer.map_or_else(|refusal| (refusal.code, refusal.body.to_string().into()), |body| (200, body));
    let mut response = Response::new(body.into());
    *response.status_mut() = StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json; charset=UTF-8"));
    response
}
