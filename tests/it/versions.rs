//! Versions keep late updates out of a tab.

use pretty_assertions::assert_eq;
use serde_json::json;

use crate::support::engine::{puts, seeded, set, write};
use crate::support::person::text;

#[test]
fn text_typed_over_a_version_does_not_freeze_its_record() {
    let sandbox = seeded(json!({}), 1);
    set(&sandbox, 1..2, 1..2, text("checked"), "userEnteredValue");
    write(&sandbox, puts(1..2, 2));
    assert_eq!(sandbox.tab("s").rows[1][1].shown, "2");
}
