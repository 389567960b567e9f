//! Serves the made-up account on loopback, with the paging and the filters that sheetsync uses.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use serde_json::{Value as Json, json};
use tokio::net::TcpListener;

use super::account::Account;
use super::billing;

pub struct StripeApi {
    pub url: String,
    account: Arc<Mutex<Account>>,
}

impl StripeApi {
    /// It serves until the runtime ends.
    pub async fn start() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let account = Arc::new(Mutex::new(billing::open_account(Timestamp::now().as_second())));
        let api = Self { url: format!("http://{}", listener.local_addr()?), account: account.clone() };
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let account = account.clone();
                let service = service_fn(move |request: Request<Incoming>| {
                    let account = account.clone();
                    async move {
                        let (head, body) = request.into_parts();
                        let form = body.collect().await?.to_bytes();
                        let account = &mut account.lock().unwrap_or_else(PoisonError::into_inner);
                        if head.method == Method::POST {
                            update_customer(account, &head.uri, &form);
                        }
                        Ok::<_, hyper::Error>(respond(account, &head.uri))
                    }
                });
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
            }
        });
        Ok(api)
    }

    /// A field of a customer, as the account has it.
    pub fn customer_field(&self, id: &str, field: &str) -> Json {
        let account = self.account.lock().unwrap_or_else(PoisonError::into_inner);
        account.list("customers").iter().find(|it| it["id"] == id).map(|it| it[field].clone()).unwrap_or_default()
    }

    /// Lets something happen in the account, and says what.
    pub fn carry_on(&self) -> &'static str {
        let mut account = self.account.lock().unwrap_or_else(PoisonError::into_inner);
        account.now = Timestamp::now().as_second();
        billing::carry_on(&mut account)
    }
}

/// Only a customer's own fields can be updated here.
fn update_customer(account: &mut Account, uri: &Uri, form: &[u8]) {
    if let Some(id) = uri.path().strip_prefix("/v1/customers/") {
        account.change("customer.updated", &json!(id), form_urlencoded::parse(form).collect());
    }
}

fn respond(account: &Account, uri: &Uri) -> Response<Full<Bytes>> {
    let query: HashMap<_, _> =
        form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
    let found = match *uri.path().trim_start_matches("/v1/").split('/').collect::<Vec<_>>() {
        ["account"] => Some(json!({"id": "acct_demo", "object": "account"})),
        [list] => Some(page(account, list, &query)),
        [list, id] => account.list(list).iter().find(|object| object["id"] == id).cloned(),
        _ => None,
    };
    let status = if found.is_some() { StatusCode::OK } else { StatusCode::NOT_FOUND };
    let body = found.unwrap_or_else(|| json!({"error": {"type": "invalid_request_error", "code": "resource_missing"}}));
    let mut response = Response::new(body.to_string().into());
    *response.status_mut() = status;
    response
}

fn page(account: &Account, list: &str, query: &HashMap<String, String>) -> Json {
    let passes = |object: &Json, name: &str, value: &str| match name {
        "created[gte]" => object["created"].as_i64() >= value.parse().ok(),
        "created[lte]" => object["created"].as_i64() <= value.parse().ok(),
        "created[lt]" => object["created"].as_i64() < value.parse().ok(),
        "active" => object["active"] == (value == "true"),
        "status" => value == "all" || object["status"] == value,
        "payout" => object["id"].as_str().and_then(|id| account.payout_of.get(id)).is_some_and(|it| it == value),
        _ => true,
    };
    let mut objects: Vec<_> = account.list(list).iter().rev().collect();
    objects.retain(|object| query.iter().all(|(name, value)| passes(object, name, value)));
    objects.sort_by_key(|object| Reverse(object["created"].as_i64()));
    let after = query.get("starting_after").and_then(|id| objects.iter().position(|object| object["id"] == **id));
    let rest = &objects[after.map_or(0, |at| at + 1)..];
    let limit = query.get("limit").and_then(|limit| limit.parse().ok()).unwrap_or(10);
    json!({"object": "list", "data": rest[..rest.len().min(limit)], "has_more": rest.len() > limit})
}
