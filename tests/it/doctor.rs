//! `doctor` against the emulator as it is, and against one that misbehaves in each way that a probe looks for.

use std::collections::BTreeSet;

use bytes::Bytes;
use pretty_assertions::assert_eq;
use regex_lite::Regex;
use serde_json::{Value as Json, json};
use sheetsync::emulator::{Access, Calls, Effect, Fault};

use crate::support::environment::sync;
use crate::support::mock::{Mock, header, reply};
use crate::support::process::assert_mentions;
use crate::support::stripe::{KEY, Stripe};
use crate::support::{SPREADSHEET, Sandbox};

/// Runs `doctor`, which must leave the spreadsheet as it was. Returns its checks.
#[track_caller]
fn examine(sandbox: &Sandbox, code: i32) -> Vec<Json> {
    let before = sandbox.read("?includeGridData=true");
    let finished = sandbox.run(&["doctor", "--json"], "");
    assert_eq!((finished.code, sandbox.read("?includeGridData=true")), (Some(code), before), "{}", finished.stdout);
    let report = finished.messages().remove(0);
    assert_eq!(report["ok"], code == 0);
    report["checks"].as_array().unwrap().clone()
}

fn unwell(checks: &[Json]) -> Vec<&str> {
    checks.iter().filter(|it| it["state"] != "ok").map(|it| it["check"].as_str().unwrap()).collect()
}

#[test]
fn a_spreadsheet_in_use_passes_within_a_minutes_quota_and_is_left_as_it_was() {
    let sandbox = Sandbox::rich();
    sync(&sandbox, &[]).exits(0);
    sandbox.emulator.take_calls();
    assert_eq!(unwell(&examine(&sandbox, 0)), [""; 0]);
    let calls = sandbox.emulator.take_calls();
    let writes = calls.iter().filter(|call| call.is_write).count();
    assert!(writes <= 30 && calls.len() - writes <= 30, "{writes} writes in {} calls", calls.len());
    assert_mentions(&sandbox.run(&["doctor"], "").exits(0).stdout, &["sheetsync 0.", "ok      a leading apostrophe"]);
}

/// A pattern in requests, what takes its place, the exit code, and a part of each check that must notice.
type Misbehaviour = (&'static str, &'static str, i32, &'static [&'static str]);

const MISBEHAVIOURS: &[Misbehaviour] = &[
    (r#""matchCase":true"#, r#""matchCase":false"#, 0, &["false precondition"]),
    (r#""deleteDuplicates""#, r#""unknown""#, 0, &["true precondition", "false precondition"]),
    (r#""find":"\^\$""#, r#""find":"never""#, 0, &["true precondition", "false precondition"]),
    (
        r#""boolValue":true(.*"boolValue":true)"#,
        r#""numberValue":1$1"#,
        0,
        &["true precondition", "false precondition"],
    ),
    (r#"(46000)\.\d+(.*46000\.)"#, "$1$2", 0, &["true precondition", "false precondition"]),
    (
        r#""source":\{"endRowIndex":1,[^}]*"#,
        r#""source":{"sheetId":1"#,
        0,
        &["true precondition", "false precondition"],
    ),
    (r#"\{"updateNamedRange".*?"fields":"range"\}\},"#, "", 0, &["set aside"]),
    (r#"("second".*"metadataId":)\d+"#, "${1}7", 1, &["duplicate metadata id"]),
    (r#""location":\{"sheetId":\d+\}"#, r#""location":{"spreadsheet":true}"#, 0, &["tab's own metadata"]),
    (
        r#"("location":\{"dimensionRange":[^}]*"ROWS","startIndex":)2,"endIndex":3"#,
        r#"${1}0,"endIndex":1"#,
        1,
        &["a column and a row"],
    ),
    (r#"("ONE_OF_LIST".*)"numberValue":7"#, r#"$1"stringValue":"7""#, 0, &["a dropdown"]),
    ("#N/A", "n/a", 0, &["error value"]),
    ("=COUNTIF", "COUNTIF", 0, &["structured reference"]),
    (r#"(\{"setBasicFilter".*),\{"setBasicFilter".*\]\}$"#, "$1]}", 0, &["longer range"]),
    (r#""updateTable""#, r#""unknown""#, 0, &["a Table"]),
    (r#""values":\[\{\}\](\}\],"fields")"#, r#""values":[]$1"#, 1, &["empty cell"]),
    (r#""includeSpreadsheetInResponse":true"#, r#""includeSpreadsheetInResponse":false"#, 1, &["batch's reply"]),
    (r#""stringValue":"007""#, r#""numberValue":7"#, 1, &["stay text"]),
    (r#""stringValue":"'"#, r#""stringValue":""#, 0, &["apostrophe"]),
    ("PASTE_NORMAL", "PASTE_FORMAT", 0, &["note", "error value"]),
    (r#"("PASTE_VALUES"\}\}),\{"setBasicFilter".*\]\}$"#, "$1]}", 0, &["lifted and restored"]),
    (r#""duplicateSheet""#, r#""unknown""#, 0, &["duplicate of the tab", "set aside"]),
    (r#""deleteDimension""#, r#""unknown""#, 0, &["deleted under a filter", "comment thread"]),
    ("DEFAULT_FOR_CURRENT_ACCESS", "OMITTED", 0, &["comment thread"]),
    (r#""fields":"userEnteredFormat""#, r#""fields":"note""#, 0, &["inherits formats"]),
    (r#"(_\d+)\.id""#, r#"${1}_dot""#, 0, &["a dot"]),
    (r#"(_id","range":\{)"#, r#"$1"endRowIndex":4,"#, 0, &["open-ended"]),
    (
        r#"\{"developerMetadataLookup":\{"metadataId":(\d+)\}\}"#,
        r#"{"gridRange":{"sheetId":$1}}"#,
        1,
        &["by its metadata"],
    ),
];

#[test]
fn each_misbehaviour_is_noticed_by_its_own_check() {
    let mut noticed = BTreeSet::new();
    for &(pattern, replacement, code, expected) in MISBEHAVIOURS {
        let sandbox = Sandbox::default();
        let (emulator, regex) = (sandbox.emulator.clone(), Regex::new(pattern).unwrap());
        let altered = move |body: Bytes| regex.replace_all(str::from_utf8(&body).unwrap(), replacement).into_owned();
        let google = Mock::start(move |request| emulator.handle(request.clone().map(|body| altered(body).into())));
        let checks = examine(&sandbox.with(json!({"api_url": google.url})), code);
        let found = unwell(&checks);
        let is_expected =
            found.len() == expected.len() && found.iter().zip(expected).all(|(it, part)| it.contains(part));
        assert!(is_expected, "{pattern}: {found:?}");
        noticed.extend(found.into_iter().map(String::from));
    }
    // The probes stand between the five checks of access and the one of the clean-up.
    let all = examine(&Sandbox::default(), 0);
    assert_eq!(noticed, all[5..all.len() - 1].iter().map(|it| it["check"].as_str().unwrap().into()).collect());
}

#[test]
fn a_server_that_refuses_gzip_fails() {
    let sandbox = Sandbox::default();
    let emulator = sandbox.emulator.clone();
    let google = Mock::start(move |request| match header(request, "content-encoding") {
        "gzip" => reply(400, json!({"error": {"message": "Invalid JSON payload received."}})),
        _ => emulator.handle(request.clone()),
    });
    assert_eq!(unwell(&examine(&sandbox.with(json!({"api_url": google.url})), 1)), ["a request may be gzipped"]);
}

#[test]
fn a_lost_reply_is_no_finding() {
    for skip in [0, 2, 3, 4, 5, 12] {
        let sandbox = Sandbox::default();
        sandbox.emulator.inject(Fault { on: Calls::Write, skip, effect: Effect::ApplyThenRefuse(503) });
        assert_eq!(unwell(&examine(&sandbox, 0)), [""; 0], "{skip}");
    }
}

#[test]
fn a_fault_in_the_set_up_fails_with_its_remedy() {
    for (access, part) in [(Access::Viewer, "view-only"), (Access::NotShared, "press Share")] {
        let sandbox = Sandbox::default();
        sandbox.emulator.set_access(SPREADSHEET, access);
        assert_mentions(&sandbox.run(&["doctor"], "").exits(1).stdout, &["FAILED", part]);
    }
    let stripe = Stripe::start();
    for (key, code, line) in [(KEY, 0, "ok      Stripe accepts"), ("rk_test_revoked", 1, "FAILED  Stripe accepts")] {
        let sandbox = Sandbox::default().with(json!({"stripe_url": stripe.url, "stripe_api_key": key}));
        let printed = sandbox.run(&["doctor"], "").exits(code).stdout;
        assert_eq!((printed.contains(line), printed.contains(key)), (true, false), "{printed}");
    }
    for (streams, code) in [(json!({}), 0), (json!({"invoices": {}}), 1)] {
        stripe.account().faults.push(("/invoices", 403));
        let settings = json!({"stripe_url": stripe.url, "stripe_api_key": KEY, "streams": streams});
        assert_eq!(unwell(&examine(&Sandbox::default().with(settings), code)), ["the Stripe key can read the streams"]);
    }
}

#[test]
fn a_config_that_cannot_run_does_not_pass() {
    let stripe = Stripe::start();
    let scheduled = |refresh: &str| {
        let stream = json!({"source": {"stripe": "customers"}, "refresh": refresh});
        Sandbox::default().with(json!({"stripe_url": stripe.url, "streams": {"customers": stream}}))
    };
    let printed = scheduled("0 9 * * *").run(&["doctor"], "").exits(1).stdout;
    assert_mentions(&printed, &["FAILED  Stripe accepts the key: no Stripe API key was given"]);
    assert_mentions(&scheduled("0 25 * * *").run(&["doctor"], "").exits(2).stderr, &["`streams.customers.refresh`"]);
}
