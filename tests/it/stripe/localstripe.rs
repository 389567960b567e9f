//! `sheetsync stripe` against localstripe, an independent Stripe server. `.ci/run` starts one and sets `LOCALSTRIPE_URL`.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Mutex;

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};

use crate::support::person::enter;
use crate::support::process::assert_mentions;
use crate::support::{Running, Sandbox, eventually};

const KEY: &str = "sk_test_12345";
/// The tests share one server, and each counts its customers.
static SERVER: Mutex<()> = Mutex::new(());
const CUSTOMERS: usize = 600;
const COMPARED: [(&str, &str); 3] = [("customers", "email"), ("subscriptions", "status"), ("products", "name")];

fn address() -> SocketAddr {
    let url = std::env::var("LOCALSTRIPE_URL").expect("LOCALSTRIPE_URL is set");
    let address: SocketAddr = url.trim_start_matches("http://").parse().unwrap();
    assert!(address.ip().is_loopback());
    address
}

fn call(method: &str, path: &str, body: Json) -> Json {
    let (mut socket, body, mut reply) = (TcpStream::connect(address()).unwrap(), body.to_string(), String::new());
    let head = format!("{method} /v1/{path} HTTP/1.0\r\nAuthorization: Bearer {KEY}\r\nContent-Length: {}", body.len());
    socket.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
    socket.read_to_string(&mut reply).unwrap();
    assert!(reply.starts_with("HTTP/1.0 200"), "{method} {path}: {reply}");
    serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap()
}

fn create(list: &str, body: Json) -> String {
    call("POST", list, body)["id"].as_str().unwrap().into()
}

fn listed(list: &str, field: &str) -> BTreeMap<String, String> {
    let all = if list == "subscriptions" { "&status=all" } else { "" };
    let page = call("GET", &format!("{list}?limit=10000{all}"), json!({}));
    let text = |value: &Json| value.as_str().unwrap().to_owned();
    page["data"].as_array().unwrap().iter().map(|record| (text(&record["id"]), text(&record[field]))).collect()
}

#[test]
#[ignore = "needs localstripe"]
fn localstripe_lists_end_equal_to_the_tabs() {
    let _alone = SERVER.lock();
    let email = |name: &str| json!({"email": format!("{name}@example.com")});
    let customers: Vec<_> = (0..CUSTOMERS).map(|n| create("customers", email(&n.to_string()))).collect();
    let customer = |n: usize| format!("customers/{}", customers[n]);
    let plan = json!({"amount": 500, "currency": "eur", "interval": "month", "product": {"name": "Plan"}});
    let card = json!({"object": "card", "number": "4242424242424242", "exp_month": 12, "exp_year": 2099, "cvc": "123"});
    call("POST", &format!("{}/sources", customer(0)), json!({"source": card}));
    let subscribing = json!({"customer": customers[0], "items": [{"plan": create("plans", plan)}]});
    let [subscription, _] = [(); 2].map(|()| create("subscriptions", subscribing.clone()));

    let url = format!("http://{}", address());
    let settings =
        json!({"stripe_url": url, "stripe_api_key": KEY, "flush_interval_ms": 1, "max_request_bytes": 60_000});
    let mut sandbox = Sandbox::default().with(settings);
    let streams = "customers,subscriptions,subscription_items,invoices,invoice_line_items,products";
    let follow = ["stripe", "--streams", streams, "--follow", "--poll", "1"];
    let killed = sandbox.start(&follow);
    eventually(|| sandbox.by_id("customers", "email").len() > 200);
    drop(killed);
    assert!(sandbox.by_id("customers", "email").len() < CUSTOMERS, "it was killed too late to prove anything");

    call("POST", &customer(1), email("while-dead"));
    call("DELETE", &customer(2), json!({}));
    sandbox.config["cache_dir"] = json!(sandbox.folder().join("another machine"));
    sandbox.config["max_request_bytes"] = 4_000_000.into();
    let running = sandbox.start(&follow);
    let catches_up = || {
        for (list, field) in COMPARED {
            let expected = listed(list, field);
            eventually(|| sandbox.by_id(list, field) == expected);
        }
    };
    catches_up();

    create("customers", email("new"));
    call("POST", &customer(3), email("changed"));
    call("DELETE", &customer(4), json!({}));
    call("DELETE", &format!("subscriptions/{subscription}"), json!({}));
    catches_up();
    running.signal("TERM");
    running.wait().exits(0);
    assert_eq!(sandbox.by_id("subscriptions", "status")[&subscription], "canceled");
    assert_eq!(sandbox.by_id("invoices", "customer"), listed("invoices", "customer"));
    for (tab, parent, list) in
        [("invoice_line_items", "invoice", "invoices"), ("subscription_items", "subscription", "subscriptions")]
    {
        let mut parents: Vec<_> = sandbox.by_id(tab, parent).into_values().collect();
        parents.sort();
        assert_eq!(parents, Vec::from_iter(listed(list, "id").into_keys()), "each has one child");
    }
}

#[test]
#[ignore = "needs localstripe"]
fn localstripe_takes_edits_as_documented() {
    let _alone = SERVER.lock();
    let page = include_str!("../../../docs/edits.md");
    let example = page.split("```").find(|block| block.contains("metadata.owner]")).unwrap();
    let settings = json!({"stripe_url": format!("http://{}", address()), "stripe_api_key": KEY});
    let sandbox = Sandbox::default().with(settings);
    let settings: String =
        sandbox.config.as_object().unwrap().iter().map(|(key, value)| format!("{key}: {value}\n")).collect();
    sandbox.file("stripe.yaml", settings + &example[example.find("streams:").unwrap()..]);
    let command = page.lines().find_map(|line| line.strip_prefix("sheetsync stripe --config")).unwrap();
    let run = || Running::start(&mut sandbox.bare(&["stripe", "--config", command.trim()])).finish().exits(0);
    let customer =
        |name: &str| create("customers", json!({"name": name, "metadata": {"owner": "Support", "tier": "gold"}}));
    let ids = ["set", "cleared", "raced"].map(customer);
    run();

    let rows = sandbox.tab("customers").rows;
    let column = rows[0].iter().position(|cell| cell.shown == "metadata.owner").unwrap();
    for (id, typed) in ids.iter().zip([json!("Sales & more"), Json::Null, json!("mine")]) {
        enter(&sandbox, "customers", rows.iter().position(|row| row[0].shown == *id).unwrap(), column, typed);
    }
    call("POST", &format!("customers/{}", ids[2]), json!({"metadata": {"owner": "theirs"}}));
    assert_mentions(&run().stdout, &["2 edits applied, 1 edit in conflict"]);
    let shown = sandbox.by_id("customers", "metadata.owner");
    for (id, owner) in ids.iter().zip(["Sales & more", "", "theirs"]) {
        let metadata = call("GET", &format!("customers/{id}"), json!({}))["metadata"].take();
        assert_eq!((metadata["owner"].as_str().unwrap_or_default(), &*shown[id]), (owner, owner));
        assert_eq!(metadata["tier"], "gold");
        call("DELETE", &format!("customers/{id}"), json!({}));
    }
}
