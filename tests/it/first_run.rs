//! What a newcomer and a script meet: `init`, the usual config, a new spreadsheet, advice, `--json` and `--quiet`.

use std::path::Path;
use std::process::Command;

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};

use crate::support::mock::{Mock, body};
use crate::support::process::assert_mentions;
use crate::support::schedule::{declare, stream};
use crate::support::{Finished, Running, SPREADSHEET, Sandbox, blocks};

const ORDERS: &str = "total,customer_id,order_id\n5,x,a\n7,x,b\n";

/// Runs a command that names no config.
fn here(sandbox: &Sandbox, args: &[&str]) -> Finished {
    Running::start(&mut sandbox.bare(args)).finish()
}

fn written(sandbox: &Sandbox) -> String {
    std::fs::read_to_string(sandbox.folder().join("sheetsync.yaml")).unwrap()
}

/// Adds the emulator's address and token to what `init` wrote.
fn point_at_emulator(sandbox: &Sandbox) {
    let settings = sandbox.config.as_object().unwrap().iter().filter(|(key, _)| *key != "spreadsheet_id");
    let settings: String = settings.map(|(key, value)| format!("{key}: {value}\n")).collect();
    sandbox.file("sheetsync.yaml", written(sandbox) + &settings);
}

#[track_caller]
fn only_object(finished: Finished) -> Json {
    let [object] = &finished.messages()[..] else { panic!("not one object: {finished:?}") };
    object.clone()
}

#[test]
fn init_and_the_command_that_it_prints_make_one_spreadsheet_with_no_empty_tab() {
    for (style, titles) in [("rich", &["Overview", "orders"][..]), ("plain", &["orders"])] {
        let sandbox = Sandbox::default().with(json!({"style": style}));
        sandbox.file("orders.csv", ORDERS);
        let printed = here(&sandbox, &["init", "orders.csv"]).exits(0).stdout;
        assert_mentions(&printed, &["the key order_id", "sheetsync login"]);
        point_at_emulator(&sandbox);
        let next: Vec<_> = printed.lines().last().unwrap().split_whitespace().skip(1).chain(["--json"]).collect();
        let [first, second] = [(); 2].map(|()| only_object(here(&sandbox, &next).exits(0)));
        assert_eq!((&first["streams"]["orders"]["added"], &first["warnings"]), (&json!(2), &json!([])));
        assert_eq!(first["spreadsheet_id"], second["spreadsheet_id"]);
        let tabs = sandbox.emulator.tabs(first["spreadsheet_id"].as_str().unwrap());
        assert_eq!(tabs.iter().map(|tab| &tab.title).filter(|it| *it != "_sheetsync").collect::<Vec<_>>(), titles);
    }
}

#[test]
fn init_proposes_only_a_key_that_every_record_has_to_itself() {
    for (name, content, key) in [
        ("a.csv", "sku,ID\nx,1\ny,2\n", json!(["ID"])),
        ("a.csv", "id,total\na,5\na,7\n", json!([])),
        ("a.jsonl", "{\"id\": 1, \"userId\": 1}\n{\"userId\": 2}\n", json!(["userId"])),
    ] {
        let sandbox = Sandbox::default();
        sandbox.file(name, content);
        assert_eq!(only_object(here(&sandbox, &["init", name, "--json"]).exits(0))["key"], key, "{content}");
        assert_mentions(&written(&sandbox), &[if key == json!([]) { "mode: replace" } else { "mode: mirror" }]);
    }
}

#[test]
fn init_writes_no_config_that_could_not_read_its_file() {
    let sandbox = Sandbox::default();
    sandbox.file("a.csv", "id,day\na,01/02/2024\n");
    assert_mentions(&here(&sandbox, &["init", "a.csv"]).exits(1).stderr, &["`--date-order dmy`"]);
    let mended = ["init", "a.csv", "--date-order", "dmy"];
    assert_mentions(&here(&sandbox, &[&mended[..], &["--key", "nope"]].concat()).exits(1).stderr, &["nope"]);
    assert_mentions(&here(&sandbox, &mended).exits(0).stdout, &["the key id"]);
    point_at_emulator(&sandbox);
    assert_eq!(
        only_object(here(&sandbox, &["run", "--once", "--create", "--json"]).exits(0))["streams"]["a"]["added"],
        1
    );
}

#[test]
fn init_keeps_odd_names_as_text_and_never_writes_over_a_file() {
    let (sandbox, name) = (Sandbox::default(), "no: #${HOME} 'a'");
    let file = format!("{name}.csv");
    sandbox.file(&file, "${x}: id\na\n");
    here(&sandbox, &["init", &file, "--spreadsheet", SPREADSHEET]).exits(0);
    point_at_emulator(&sandbox);
    here(&sandbox, &["run", "--once"]).exits(0);
    assert_eq!(sandbox.rows(name), ["${x}: id", "a"]);

    let before = written(&sandbox);
    assert_mentions(&here(&sandbox, &["init", "stripe"]).exits(2).stderr, &["is here already"]);
    assert_eq!(written(&sandbox), before);
}

#[test]
fn init_writes_and_prints_no_secret() {
    for (args, part) in [
        (&["postgres://me:hush@127.0.0.1:1/shop", "--table", "orders"][..], Some("${DATABASE_URL}")),
        (&["postgres://127.0.0.1:1/shop?password=hush", "--table", "orders"], Some("${DATABASE_URL}")),
        (&["postgres://me@127.0.0.1:1/shop", "--table", "orders"], Some("me@127.0.0.1:1/shop")),
        (&["stripe"], Some("{stripe: invoices}")),
        (&["postgres://me:hush@127.0.0.1:1/shop"], None),
        (&["mysql://me:hush@127.0.0.1:1/shop"], None),
        (&["stripe", "--refresh", "soon"], None),
    ] {
        let sandbox = Sandbox::default();
        let run = Running::start(sandbox.bare(&["init"]).args(args).env("STRIPE_API_KEY", "rk_test_hush")).finish();
        let text = std::fs::read_to_string(sandbox.folder().join("sheetsync.yaml")).ok();
        assert_eq!((run.code == Some(0), text.is_some()), (part.is_some(), part.is_some()), "{run:?}");
        assert_mentions(text.as_deref().unwrap_or_default(), part.as_slice());
        assert!(!format!("{run:?}{text:?}").contains("hush"), "{run:?}{text:?}");
    }
}

#[test]
fn only_a_persons_command_with_no_config_reads_the_usual_file() {
    let sandbox = Sandbox::default();
    sandbox.file("sheetsync.yaml", "unheard_of: 1");
    assert_mentions(&here(&sandbox, &["status"]).exits(2).stderr, &["unheard_of"]);
    assert!(!here(&sandbox, &["check"]).exits(2).stderr.contains("unheard_of"));
    sandbox.run_line("sync --stream t --mode append_only", r#"{"id": 1}"#).exits(0);
}

#[test]
fn one_error_names_all_that_is_missing() {
    let sandbox = Sandbox::default();
    let google = ["`--spreadsheet`", "no Google credentials"];
    for (args, own) in [
        (&["sync", "gone.csv"][..], &["`--mode`", "`--key`", "gone.csv", "`--create`"][..]),
        (&["stripe"], &["STRIPE_API_KEY"]),
        (&["run"], &["sheetsync init"]),
        (&["export"], &["`--stream`"]),
        (&["doctor"], &[]),
    ] {
        assert_mentions(&here(&sandbox, args).exits(2).stderr, &[&google[..], own].concat());
    }
    sandbox.file("sheetsync.yaml", "access_token: ${FIRST}\nspreadsheet_id: ${SECOND}\n");
    assert_mentions(&here(&sandbox, &["status"]).exits(2).stderr, &["FIRST", "SECOND"]);
}

#[test]
fn a_new_spreadsheet_is_titled_after_its_data_unless_the_config_has_a_title() {
    for (line, configured, title) in [
        ("sync orders.csv --mode replace --create", None, "orders"),
        ("sync orders.csv --mode replace --create", Some("Books"), "Books"),
        ("refresh a --create", None, "a and b"),
    ] {
        let sandbox = declare(json!({"a": stream("cat data"), "b": stream("cat data")}));
        let emulator = sandbox.emulator.clone();
        let mock = Mock::start(move |request| emulator.handle(request.clone()));
        let sandbox =
            sandbox.with(json!({"spreadsheet_id": null, "spreadsheet_title": configured, "api_url": mock.url}));
        sandbox.file("orders.csv", ORDERS);
        let stderr = sandbox.run_line(line, "").exits(0).stderr;
        assert_eq!(body(&mock.seen()[0])["properties"]["title"], title);
        assert_eq!(stderr.contains("warning: set `spreadsheet_id`"), line.starts_with("refresh"), "{stderr}");
    }
}

#[test]
fn advice_names_the_config_key_where_the_command_has_no_flag() {
    let from = |file: &str| json!({"mode": "replace", "source": {"file": file}});
    let sandbox = declare(json!({"dates": from("dates.csv"), "latin": from("latin.csv")}));
    sandbox.file("dates.csv", "id,day\na,01/02/2024\n");
    sandbox.file("latin.csv", b"id,name\na,caf\xe9 cr\xe8me\n");
    let as_key = ["`csv: [--date-order, dmy]` under `source`"];
    assert_mentions(&sandbox.run_line("refresh dates", "").exits(1).stderr, &as_key);
    assert_mentions(&sandbox.run_line("status", "").exits(1).stdout, &as_key);
    assert_mentions(&sandbox.run_line("refresh latin", "").exits(0).stderr, &["`csv: [--encoding"]);
    assert_mentions(&sandbox.run_line("sync dates.csv", "").exits(1).stderr, &["`--date-order dmy`"]);

    assert_mentions(&sandbox.run_line("refresh datse", "").exits(2).stderr, &["Did you mean `dates`?"]);
    assert_mentions(&sandbox.run_line("refresh invoices", "").exits(2).stderr, &["are dates, latin."]);
}

#[test]
fn json_is_one_object_with_what_was_stored_however_the_command_ends() {
    let sandbox = declare(json!({"good": stream("cat data"), "bad": stream("exit 3")}));
    let report = only_object(sandbox.run_line("run --once --json", "").exits(1));
    assert_eq!((&report["ok"], &report["streams"]["good"]["added"]), (&json!(false), &json!(1)));
    assert_mentions(&report["errors"].to_string(), &["exited with code 3", "not refreshed"]);

    let line = "sync --stream t --mode full_cdc --key id --json";
    let report = only_object(sandbox.run_line(line, "{\"id\": 1}\n{\"id\": NaN}\n").exits(1));
    assert_eq!((&report["ok"], &report["streams"]["t"]["added"]), (&json!(false), &json!(1)));

    sandbox.file("latin.csv", b"id,name\na,caf\xe9 cr\xe8me\n");
    let report = only_object(sandbox.run_line("sync latin.csv --mode replace --json --quiet", "").exits(0));
    assert_mentions(report["warnings"][0].as_str().unwrap(), &["not UTF-8"]);

    for line in ["sync --json", "sync --json --unheard-of", "refresh none --json", "stripe --json"] {
        assert_eq!(only_object(sandbox.run_line(line, "").exits(2))["errors"].as_array().unwrap().len(), 1, "{line}");
    }
}

#[test]
fn quiet_leaves_only_warnings_errors_and_data() {
    let sandbox = declare(json!({"a": stream("cat data")}));
    for line in ["run --once", "refresh a", "status", "doctor", "sync --stream t --mode append_only"] {
        let run = sandbox.run_line(&format!("{line} --quiet"), r#"{"id": 1}"#).exits(0);
        assert_eq!(run.stdout + &run.stderr, "", "{line}");
    }
    assert_eq!(sandbox.run_line("export --stream t --quiet", "").exits(0).messages().len(), 1);
    assert_mentions(&sandbox.run_line("refresh b --quiet", "").exits(2).stderr, &["error: "]);
}

#[test]
fn doctor_checks_each_source_and_starts_none() {
    let from = |source: Json| json!({"mode": "replace", "source": source});
    let sandbox = declare(json!({
        "well": stream("touch started"),
        "program": from(json!({"command": ["not-installed"]})),
        "script": from(json!({"command": ["./data"]})),
        "file": from(json!({"file": "gone.csv"})),
        "database": from(json!({"postgres": "postgres://me:hush@127.0.0.1:1/shop", "table": "t"})),
    }));
    let run = sandbox.run_line("doctor --quiet", "").exits(1);
    assert_mentions(&run.stdout, &["not-installed", "Make it executable", "gone.csv", "cannot connect to PostgreSQL"]);
    assert_mentions(&run.stderr, &["4 checks failed"]);
    assert!(!run.stdout.contains("hush") && !sandbox.folder().join("started").exists());
}

/// A shell that runs commands of the tutorial against the sandbox's emulator.
pub fn tutorial_step(sandbox: &Sandbox, commands: &str) -> Command {
    let commands = commands.replace("http://127.0.0.1:8085", &sandbox.url()).replace("demo", SPREADSHEET);
    let programs = Path::new(env!("CARGO_BIN_EXE_sheetsync")).parent().unwrap().display();
    let mut shell = sandbox.program("sh");
    shell.args(["-ec", &commands]).env("PATH", format!("{programs}:{}", std::env::var("PATH").unwrap()));
    shell
}

/// Takes the steps that need neither a database nor Google.
pub fn follow_tutorial() -> Sandbox {
    let sandbox = Sandbox::default();
    let commands = blocks(include_str!("../../docs/tutorial.md"))[2..6].concat();
    let printed = Running::start(&mut tutorial_step(&sandbox, &commands)).finish().exits(0).stdout;
    assert_mentions(&printed, &["orders: 2 added", "orders: 1 added, 2 unchanged"]);
    sandbox
}

#[test]
fn the_tutorial_leads_to_a_tab() {
    let sandbox = follow_tutorial();
    assert_eq!(
        sandbox.rows("orders")[1..],
        ["1,Tidewren Labs,120.5", "2,Mossgate Analytics,75", "3,Quillfern Press,42"]
    );
}
