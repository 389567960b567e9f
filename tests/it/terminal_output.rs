//! Text from a source cannot control the terminal that shows it.
#![cfg(unix)]

use pretty_assertions::assert_eq;
use serde_json::json;

use crate::support::Sandbox;
use crate::support::stream::sync_by_id;

#[test]
fn control_characters_are_escaped_in_results_and_errors() {
    let nasty = "\u{1b}[2J\r\u{9b}\u{7f}\u{202e}\nadd";
    let source = json!({"command": ["sh", "-c", "cat said >&2; exit 1"]});
    let sandbox = Sandbox::default();
    sandbox.file("said", nasty);
    let record = |value: &str| [json!({"id": nasty, nasty: value})];
    sync_by_id(&sandbox, "--mode full_cdc", record("x")).exits(0);
    let listed = sync_by_id(&sandbox, "--mode full_cdc --dry-run", record(nasty)).exits(0);
    let as_json = sync_by_id(&sandbox, "--mode full_cdc --dry-run --json", record(nasty)).exits(0);
    assert_eq!(as_json.messages()[0]["changes"][0]["after"][nasty], nasty);
    assert!(!listed.stdout.contains("\nadd"), "{}", listed.stdout);

    let sandbox =
        sandbox.with(json!({"streams": {"t": {"mode": "replace", "refresh": "every 1 day", "source": source}}}));
    let failed = sandbox.run(&["run", "--once"], "").exits(1);
    for text in [listed.stdout, as_json.stdout, failed.stderr] {
        assert!(text.contains("[2J"), "{text:?}");
        assert!(!text.contains(['\u{1b}', '\r', '\u{9b}', '\u{7f}', '\u{202e}']), "{text:?}");
    }
}
