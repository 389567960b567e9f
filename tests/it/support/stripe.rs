//! A Stripe on loopback with its own clock, years behind this machine's. Lists are newest first.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value as Json, json};

pub const KEY: &str = "rk_test_hunter2";

/// As many children as Stripe embeds in their parent.
const EMBEDDED: usize = 10;

#[derive(Default)]
pub struct Account {
    pub id: String,
    pub now: i64,
    /// By path, oldest first. A parent holds all its children here, as an array. The field `in_payout` is never sent.
    pub lists: BTreeMap<String, Vec<Json>>,
    /// Each answers the first request that has its text, with its status.
    pub faults: Vec<(&'static str, u16)>,
    /// The `Stripe-Should-Retry` of those answers.
    pub should_retry: Option<bool>,
    /// The lists that the key may not read.
    pub denied: Vec<&'static str>,
    /// The accounts that the key reaches by naming them in a header.
    pub connected: BTreeMap<String, Account>,
    /// Request lines, such as `GET /v1/account`.
    pub requests: Vec<String>,
    /// The last request's headers that start with `stripe-`.
    pub headers: Vec<String>,
}

type Query = BTreeMap<String, String>;

impl Account {
    /// Adds or replaces a record, with no event. It is created now, unless it says otherwise.
    pub fn put(&mut self, mut record: Json) -> Json {
        let list = self.lists.entry(path_of(&record)).or_default();
        match list.iter_mut().find(|old| old["id"] == record["id"]) {
            Some(old) => {
                record["created"] = old["created"].take();
                *old = record.clone();
            }
            None => {
                record["created"] = record["created"].as_i64().unwrap_or(self.now).into();
                list.push(record.clone());
            }
        }
        record
    }

    /// Lists an event, and changes no record.
    pub fn emit(&mut self, kind: &str, record: &Json, previous_attributes: Json) {
        let events = self.lists.entry("events".into()).or_default();
        let data = json!({"object": shown(record, false), "previous_attributes": previous_attributes});
        let id = format!("evt_{}_{}", self.now, events.len());
        events.push(json!({"id": id, "object": "event", "type": kind, "created": self.now, "data": data}));
    }

    /// Changes a record, with an event of this type.
    pub fn change(&mut self, kind: &str, record: Json) {
        let record = self.put(record);
        self.lists.get_mut(&path_of(&record)).unwrap().retain(|it| !kind.ends_with(".deleted") || *it != record);
        self.emit(kind, &record, Json::Null);
    }

    /// Changes a customer, with an event. `what` is `created`, `updated` or `deleted`.
    pub fn customer(&mut self, what: &str, id: usize, name: &str) {
        self.change(
            &format!("customer.{what}"),
            json!({"id": format!("cus_{id}"), "object": "customer", "name": name}),
        );
    }

    fn answer(&mut self, request: &str, key: &str) -> (u16, Json, Option<bool>) {
        self.requests.push(request.into());
        let target = request.strip_prefix("GET /v1/").unwrap_or_default();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let error = |status, code: &str, message: String, should_retry| {
            (status, json!({"error": {"code": code, "message": message}}), should_retry)
        };
        if !key.ends_with("hunter2") {
            return error(401, "", format!("Invalid API Key provided: {key}"), None);
        }
        if let Some(at) = self.faults.iter().position(|(text, _)| request.contains(text)) {
            return match self.faults.remove(at).1 {
                403 => error(403, "", format!("Key '{key}' on account '{}' needs 'rak_{path}_read'.", self.id), None),
                status => error(status, "", format!("Trouble with {key}"), self.should_retry),
            };
        }
        if let Some(list) = self.denied.iter().find(|list| path.starts_with(**list)) {
            let message = format!("The key '{key}' needs the '{}_read' permission.", list.trim_end_matches('s'));
            return error(403, "more_permissions_required", message, None);
        }
        let named = |header: &String| {
            Some(header.strip_prefix("stripe-account: ").or(header.strip_prefix("stripe-context: "))?.to_owned())
        };
        let account = match self.headers.iter().find_map(named) {
            None => &*self,
            Some(id) if self.connected.contains_key(&id) => &self.connected[&id],
            Some(id) => return error(403, "account_invalid", format!("'{key}' has no access to '{id}'."), None),
        };
        match account.get(path, &form_urlencoded::parse(query.as_bytes()).into_owned().collect()) {
            Ok(body) => (200, body, None),
            Err((status, code)) => error(status, code, String::new(), None),
        }
    }

    fn get(&self, path: &str, query: &Query) -> Result<Json, (u16, &'static str)> {
        let find = |list: &str, id: &str| {
            self.lists.get(list).into_iter().flatten().find(|it| it["id"] == id).ok_or((404, "resource_missing"))
        };
        let children = |list, id, field: &str| Ok(find(list, id)?[field].as_array().into_iter().flatten().collect());
        let records: Vec<&Json> = match path.split('/').collect::<Vec<_>>()[..] {
            ["account"] => return Ok(json!({"id": self.id})),
            [list, id, "lines"] => children(list, id, "lines")?,
            ["subscription_items"] => children("subscriptions", &query["subscription"], "items")?,
            ["invoice_payments"] => children("invoices", &query["invoice"], "payments")?,
            [_] | ["checkout", "sessions"] => self.lists.get(path).into_iter().flatten().rev().collect(),
            [list, id] => return Ok(shown(find(list, id)?, false)),
            _ => return Err((404, "")),
        };
        // Only the current API has an invoice's payments, and only an automatic payout can be itemised.
        let expands = query.get("expand[]").is_some_and(|field| field == "data.payments");
        if (expands && records.iter().any(|it| it.get("parent").is_none()))
            || query.get("payout").is_some_and(|id| find("payouts", id).is_ok_and(|it| it["automatic"] != true))
        {
            return Err((400, ""));
        }
        let mut all = records.into_iter();
        if query.get("starting_after").is_some_and(|after| !all.any(|it| it["id"] == **after)) {
            return Err((400, "resource_missing"));
        }
        let mut rest = all.filter(|record| matches(record, path, query));
        let limit = query.get("limit").map_or(10, |limit| limit.parse().unwrap());
        let data: Vec<_> = rest.by_ref().take(limit).map(|record| shown(record, expands)).collect();
        Ok(json!({"object": "list", "data": data, "has_more": rest.next().is_some()}))
    }
}

fn path_of(record: &Json) -> String {
    format!("{}s", record["object"].as_str().unwrap().replace('.', "/"))
}

fn matches(record: &Json, list: &str, query: &Query) -> bool {
    let created = record["created"].as_i64().unwrap_or_default();
    let is_hidden = match list {
        "customers" => record["test_clock"].is_string(),
        "prices" => !query.contains_key("active") && record["active"] == false,
        "subscriptions" => !query.contains_key("status") && record["status"] == "canceled",
        _ => false,
    };
    let holds = |(name, value): (&String, &String)| match name.as_str() {
        "created[gte]" => created >= value.parse().unwrap(),
        "created[lte]" => created <= value.parse().unwrap(),
        "created[lt]" => created < value.parse().unwrap(),
        "active" => record["active"] == (value == "true"),
        "status" => value == "all" || record["status"] == **value,
        "customer" => record["customer"] == **value,
        "payout" => record["in_payout"] == **value,
        _ => true,
    };
    !is_hidden && query.iter().all(holds)
}

/// The record as Stripe sends it, with the first page of each list of children.
fn shown(record: &Json, with_payments: bool) -> Json {
    let mut fields = record.as_object().unwrap().clone();
    fields.retain(|name, _| name != "in_payout" && (name != "payments" || with_payments));
    for (_, value) in fields.iter_mut().filter(|(name, _)| ["lines", "items", "payments"].contains(&name.as_str())) {
        let all = value.as_array().unwrap();
        *value = json!({"object": "list", "data": all[..all.len().min(EMBEDDED)], "has_more": all.len() > EMBEDDED});
    }
    fields.into()
}

pub struct Stripe {
    pub url: String,
    account: Arc<Mutex<Account>>,
}

impl Stripe {
    pub fn start() -> Self {
        let account = Arc::new(Mutex::new(Account { id: "acct_1".into(), now: 1_600_000_000, ..Account::default() }));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (url, served) = (format!("http://{}", listener.local_addr().unwrap()), account.clone());
        std::thread::spawn(move || listener.incoming().flatten().for_each(|socket| serve(&socket, &served)));
        Self { url, account }
    }

    pub fn account(&self) -> MutexGuard<'_, Account> {
        self.account.lock().unwrap()
    }
}

fn serve(mut socket: &TcpStream, account: &Mutex<Account>) {
    let head: Vec<_> = BufReader::new(socket).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
    let Some(key) = head.iter().find_map(|line| line.strip_prefix("authorization: Bearer ")) else { return };
    let mut account = account.lock().unwrap();
    account.headers = head.iter().filter(|line| line.starts_with("stripe-")).cloned().collect();
    let (status, body, should_retry) = account.answer(head[0].trim_end_matches(" HTTP/1.1"), key);
    let date = jiff::Timestamp::from_second(account.now).unwrap().strftime("%a, %d %b %Y %H:%M:%S GMT");
    let advice = should_retry.map(|advice| format!("stripe-should-retry: {advice}\r\n")).unwrap_or_default();
    let reply = format!("HTTP/1.1 {status} X\r\ndate: {date}\r\n{advice}connection: close\r\n\r\n{body}");
    socket.write_all(reply.as_bytes()).ok();
}
