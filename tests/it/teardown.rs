//! What `teardown` removes, and what it leaves.

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};
use sheetsync::emulator::{Calls, Effect, Fault};

use crate::support::Sandbox;
use crate::support::bookkeeping::{edit_entry, metadata};
use crate::support::stream::sync_by_id;

#[test]
fn teardown_deletes_only_the_hidden_tabs_on_record_whatever_becomes_of_its_reply() {
    for effect in [Effect::ApplyThenHangUp, Effect::ApplyThenRefuse(503), Effect::HangUp] {
        let sandbox = Sandbox::rich();
        sync_by_id(&sandbox, "--mode full_cdc", [json!({"id": 1})]).exits(0);
        let hidden = |id, title| json!({"addSheet": {"properties": {"sheetId": id, "title": title, "hidden": true}}});
        sandbox.edit(json!([hidden(7, "sheetsync-settings"), hidden(8, "sheetsync-abcd1234")]));
        edit_entry(&sandbox, |entry| entry["stages"] = json!([{"sheet": 8, "tab": "s", "at": 0}]));
        sandbox.emulator.inject(Fault { on: Calls::Write, skip: 0, effect });
        sandbox.run(&["teardown"], "").exits(0);
        assert_eq!(sandbox.titles(), ["Sheet1", "Overview", "s", "sheetsync-settings"]);
        assert_eq!(metadata(&sandbox), [] as [Json; 0]);
    }
}
