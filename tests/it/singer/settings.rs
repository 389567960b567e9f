//! `--about`, and the settings that targets of the Singer SDK share.

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};

use super::{opening, record, run};
use crate::support::process::assert_mentions;
use crate::support::{Running, Sandbox};

fn about(flags: &[&str]) -> String {
    let mut command = Sandbox::default().program(env!("CARGO_BIN_EXE_target-sheetsync"));
    Running::start(command.current_dir(".").arg("--about").args(flags)).finish().exits(0).stdout
}

#[test]
fn about_needs_no_config() {
    let described: Json = about(&["--format=json"]).parse().unwrap();
    assert_eq!(
        (&described["name"], &described["version"]),
        (&json!("target-sheetsync"), &json!(env!("CARGO_PKG_VERSION")))
    );
    assert_mentions(&described["capabilities"].to_string(), &["activate-version", "batch"]);
    assert_eq!(described["settings"]["properties"]["refresh_token"]["secret"], true);
    assert_mentions(&about(&[]), &["  spreadsheet_id: "]);
    assert_mentions(&about(&["--format", "markdown"]), &["| `validate_records` |"]);
}

#[test]
fn settings_that_ask_for_what_we_do_are_accepted() {
    let sandbox = Sandbox::default().with(json!({
        "add_record_metadata": false, "hard_delete": true, "load_method": "upsert", "batch_size_rows": 100,
        "flattening_enabled": false, "flattening_max_depth": 2, "stream_maps": {}, "default_target_schema": null,
        "validate_records": false,
    }));
    run(&sandbox, opening() + &record("s", json!({"id": 2}))).exits(0);
    assert_eq!(sandbox.rows("s"), ["id,n", "1,a", "2"]);
}

#[test]
fn the_others_are_refused_by_name() {
    for (name, value) in [
        ("add_record_metadata", json!(true)),
        ("hard_delete", json!(false)),
        ("load_method", json!("overwrite")),
        ("flattening_enabled", json!(true)),
        ("stream_maps", json!({"s": {"n": null}})),
        ("default_target_schema", json!("public")),
        ("validate_records", json!("no")),
    ] {
        let finished = run(&Sandbox::default().with(json!({name: value})), opening()).exits(2);
        assert_mentions(&finished.stderr, &[&format!("config: `{name}`")]);
    }
}
