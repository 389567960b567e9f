//! What people hear of a sync's health: notices, heartbeats, `status`, the Overview and the log.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};
use sheetsync::emulator::Access;

use crate::support::mock::{Mock, body, header, reply};
use crate::support::process::assert_mentions;
use crate::support::stripe::{KEY, Stripe};
use crate::support::{Finished, SPREADSHEET, Sandbox, eventually};

const SYNC: [&str; 7] = ["sync", "--stream", "t", "--mode", "full_cdc", "--key", "id"];
const GOOD: &str = "{\"id\": 1}\n";
const GOOD_THEN_BAD: &str = "{\"id\": 2}\n{\"no\": \"key\"}\n";

struct Watched {
    sandbox: Sandbox,
    hooks: Mock,
    /// The status that both URLs answer with.
    answer: Arc<AtomicU16>,
}

impl Watched {
    fn new(settings: Json) -> Self {
        let answer = Arc::new(AtomicU16::new(200));
        let status = answer.clone();
        let hooks = Mock::start(move |_| reply(status.load(Ordering::Relaxed), json!("hush")));
        let urls =
            json!({"notify_url": format!("{}/hush", hooks.url), "heartbeat_url": format!("{}/hush\n", hooks.url)});
        Self { sandbox: Sandbox::default().with(urls).with(settings), hooks, answer }
    }

    fn with_stripe(stripe: &Stripe) -> Self {
        stripe.account().customer("created", 1, "Tidewren Labs");
        Self::new(json!({"style": "rich", "stripe_url": stripe.url, "stripe_api_key": KEY}))
    }

    /// Each call so far, as `beat` or as a notice's state and stream.
    fn heard(&self) -> Vec<String> {
        let word = |text: &Json| text.as_str().unwrap_or("-").to_owned();
        let calls = self.hooks.seen().into_iter().map(|call| match call.method().as_str() {
            "GET" => "beat".into(),
            _ => format!("{} {}", word(&body(&call)["state"]), word(&body(&call)["stream"])),
        });
        calls.collect()
    }

    #[track_caller]
    fn run(&self, args: &[&str], input: &str, code: i32) -> Finished {
        let finished = self.sandbox.run(args, input).exits(code);
        assert!(!finished.stderr.contains("hush") && !finished.stdout.contains("hush"), "{finished:?}");
        finished
    }

    #[track_caller]
    fn status(&self, code: i32) -> Json {
        self.run(&["status", "--json"], "", code).messages()[0]["streams"].clone()
    }

    /// As if the next run were on another machine.
    fn lose_cache(&self) {
        std::fs::remove_dir_all(self.sandbox.folder().join("cache")).ok();
    }
}

#[test]
fn a_failure_and_its_recovery_are_each_told_once_by_any_machine() {
    for style in ["rich", "plain"] {
        let watched = Watched::new(json!({"style": style}));
        for (input, code) in [(GOOD, 0), (GOOD_THEN_BAD, 1), (GOOD_THEN_BAD, 1), (GOOD, 0), (GOOD, 0)] {
            watched.lose_cache();
            watched.run(&SYNC, input, code);
            assert_eq!(watched.status(code)[0]["last_error"].is_string(), code == 1);
        }
        assert_eq!(watched.heard(), ["beat", "failed t", "ok t", "beat", "beat"], "{style}");
    }
}

#[test]
fn status_knows_of_a_failure_with_no_alerts_set_up() {
    for style in ["rich", "plain"] {
        let watched = Watched::new(json!({"style": style, "notify_url": "", "heartbeat_url": null}));
        assert_mentions(&watched.run(&["status"], "", 2).stderr, &["no stream with a `source`"]);
        for (input, code, state) in [(GOOD, 0, "ok"), (GOOD_THEN_BAD, 1, "failed"), (GOOD, 0, "ok")] {
            watched.run(&SYNC, input, code);
            assert_eq!(watched.status(code)[0]["state"], state, "{style}");
        }
        assert_eq!(watched.heard(), [""; 0]);
    }
}

#[test]
fn a_spreadsheet_out_of_reach_is_told_once_too() {
    let watched = Watched::new(json!({}));
    for (access, code) in [(Access::NotShared, 1), (Access::NotShared, 1), (Access::Editor, 0), (Access::Editor, 0)] {
        watched.sandbox.emulator.set_access(SPREADSHEET, access);
        watched.run(&SYNC, GOOD, code);
        // This input names its own streams, so none is known when the spreadsheet is opened.
        watched.run(&["sync", "--format", "debezium", "--mode", "full_cdc", "--key", "id"], "", code);
    }
    assert_eq!(watched.heard(), ["failed t", "failed -", "ok t", "ok -", "beat", "beat", "beat", "beat"]);
    assert_mentions(body(&watched.hooks.seen()[0])["text"].as_str().unwrap(), &["not shared", SPREADSHEET]);
}

#[test]
fn a_file_that_has_not_arrived_is_told_once() {
    let watched = Watched::new(json!({"style": "rich"}));
    let sync = |file| ["sync", file, "--mode", "full_cdc", "--key", "id"];
    let path = watched.sandbox.file("t.jsonl", GOOD);
    watched.run(&sync("t.jsonl"), "", 0);
    std::fs::remove_file(path).unwrap();
    watched.run(&[&sync("t.jsonl")[..], &["--dry-run"]].concat(), "", 2);
    assert_eq!(watched.heard(), ["beat"]);
    for file in ["t.jsonl", "t.jsonl", "mistyped.jsonl"] {
        watched.run(&sync(file), "", 2);
    }
    assert_mentions(watched.status(1)[0]["last_error"].as_str().unwrap(), &["cannot read t.jsonl"]);
    assert!(!watched.sandbox.rows("Overview").concat().contains("mistyped"));
    watched.sandbox.file("t.jsonl", GOOD);
    watched.run(&sync("t.jsonl"), "", 0);
    assert_eq!(watched.heard(), ["beat", "failed t", "failed -", "ok t", "ok -", "beat"]);
}

#[test]
fn an_airbyte_sync_that_fails_gives_a_notice_and_no_beat() {
    let watched = Watched::new(json!({}));
    let stream = json!({"stream": {"name": "t", "json_schema": {}}, "destination_sync_mode": "overwrite"});
    let catalog = json!({"streams": [stream]}).to_string();
    let write = |status: &str, code| {
        let record = json!({"type": "RECORD", "record": {"stream": "t", "emitted_at": 1, "data": {"id": 1}}});
        let status = json!({"stream_descriptor": {"name": "t"}, "status": status});
        let trace = json!({"type": "TRACE", "trace": {"type": "STREAM_STATUS", "stream_status": status}});
        watched.run(&["airbyte", "write", "--catalog", &catalog], &format!("{record}\n{trace}\n"), code);
    };
    write("COMPLETE", 0);
    write("INCOMPLETE", 1);
    watched.sandbox.emulator.set_access(SPREADSHEET, Access::NotShared);
    write("COMPLETE", 1);
    watched.sandbox.emulator.set_access(SPREADSHEET, Access::Editor);
    write("COMPLETE", 0);
    assert_eq!(watched.heard(), ["beat", "failed t", "failed -", "ok t", "ok -", "beat"]);
}

#[test]
fn a_broken_webhook_fails_nothing_and_its_notice_is_sent_again() {
    let watched = Watched::new(json!({}));
    for (answer, input, code) in [(500, "{}", 1), (200, "{}", 1), (200, "{}", 1), (404, GOOD, 0), (200, GOOD, 0)] {
        watched.answer.store(answer, Ordering::Relaxed);
        let stderr = watched.run(&SYNC, input, code).stderr;
        assert_eq!(stderr.contains(&format!("`notify_url` was not reached: it answered HTTP {answer}")), answer != 200);
    }
    assert_eq!(watched.heard(), ["failed t", "failed t", "ok t", "beat", "ok t", "beat"]);
}

#[test]
fn a_long_notice_is_not_compressed_and_a_dry_run_sends_none() {
    let watched = Watched::new(json!({"streams": {"<".repeat(200): {"tab": "t"}}}));
    let name = "<".repeat(200);
    let args = ["sync", "--stream", &name, "--mode", "full_cdc", "--key", "id", "--dry-run"];
    watched.run(&args, GOOD, 0);
    watched.run(&args, "{}", 1);
    watched.run(&args[..7], "{}", 1);
    let [notice] = &watched.hooks.seen()[..] else { panic!("{:?}", watched.heard()) };
    assert_eq!((notice.body().len() > 1000, header(notice, "content-encoding")), (true, ""));
    let insecure = Watched::new(json!({"notify_url": "http://example.invalid/hush"}));
    assert_mentions(&insecure.run(&SYNC, GOOD, 2).stderr, &["`notify_url`", "https"]);
}

#[test]
fn a_schedule_beats_only_while_all_its_tabs_are_well() {
    let job = |file: &str| json!({"source": {"file": file}, "mode": "replace", "refresh": "0 0 29 2 *"});
    let watched = Watched::new(json!({"streams": {"a": job("a.jsonl"), "b": job("b.jsonl")}}));
    let once = ["run", "--once"];
    watched.sandbox.file("a.jsonl", GOOD);
    watched.run(&once, "", 1);
    watched.lose_cache();
    watched.run(&once, "", 1);
    watched.sandbox.file("b.jsonl", GOOD);
    watched.run(&once, "", 0);
    assert_eq!(watched.heard(), ["failed b", "ok b", "beat"]);

    let running = watched.sandbox.start(&["run"]);
    eventually(|| watched.heard().len() == 4);
    running.signal("TERM");
    running.wait().exits(0);
    watched.sandbox.emulator.set_access(SPREADSHEET, Access::NotShared);
    watched.run(&once, "", 1);
    assert_eq!(watched.heard()[3..], ["beat", "failed -"]);
}

#[test]
fn a_revoked_stripe_key_shows_everywhere() {
    let stripe = Stripe::start();
    let mut watched = Watched::with_stripe(&stripe);
    for (key, code) in [(KEY, 0), ("rk_test_revoked", 1), ("rk_test_revoked", 1), (KEY, 0)] {
        watched.sandbox.config["stripe_api_key"] = key.into();
        watched.run(&["stripe", "--streams", "customers"], "", code);
        assert_eq!(watched.sandbox.rows("Overview").concat().contains("does not accept the API key"), code == 1);
        assert_eq!(watched.status(code)[0]["rows"], 1);
    }
    assert_eq!(watched.heard(), ["beat", "failed customers", "ok customers", "beat"]);
}

#[test]
fn a_webhook_that_is_down_is_tried_once_for_all_of_stripes_streams() {
    let stripe = Stripe::start();
    let mut watched = Watched::with_stripe(&stripe);
    for (key, answer, code) in [("rk_test_revoked", 200, 1), (KEY, 500, 0)] {
        watched.sandbox.config["stripe_api_key"] = key.into();
        watched.answer.store(answer, Ordering::Relaxed);
        watched.run(&["stripe", "--streams", "customers,invoices"], "", code);
    }
    assert_eq!(watched.heard(), ["failed customers", "failed invoices", "ok customers", "beat"]);
}

#[test]
fn following_logs_each_flush_and_beats() {
    let stripe = Stripe::start();
    let watched = Watched::with_stripe(&stripe);
    let running = watched.sandbox.start(&["stripe", "--streams", "customers", "--follow", "--poll", "1"]);
    eventually(|| watched.heard() == ["beat"]);
    stripe.account().now += 5;
    stripe.account().customer("updated", 1, "Mossgate Analytics");
    eventually(|| watched.sandbox.rows("customers").concat().contains("Mossgate"));
    running.signal("TERM");
    assert_mentions(
        &running.wait().exits(0).stderr,
        &["Z customers: 1 added", "Z up to date", "Z customers: 1 updated"],
    );
}
