//! Versions keep late updates out of a tab.

use std::fs;

use pretty_assertions::assert_eq;
use serde_json::json;

use crate::support::engine::{cache_file, deletes, ids, puts, seeded, set, write};
use crate::support::person::text;

#[test]
fn the_last_500_deletes_stop_late_updates_even_without_a_cache() {
    let sandbox = seeded(json!({}), 501);
    write(&sandbox, deletes(1..2, 5));
    write(&sandbox, deletes(2..502, 5));
    fs::remove_file(cache_file(&sandbox)).unwrap();
    write(&sandbox, puts(1..502, 4));
    assert_eq!(ids(&sandbox), [1]);
    write(&sandbox, puts(2..3, 5) + &puts(3..4, 6));
    assert_eq!(ids(&sandbox), [1, 3]);
}

#[test]
fn text_typed_over_a_version_does_not_freeze_its_record() {
    let sandbox = seeded(json!({}), 1);
    set(&sandbox, 1..2, 1..2, text("checked"), "userEnteredValue");
    write(&sandbox, puts(1..2, 2));
    assert_eq!(sandbox.tab("s").rows[1][1].shown, "2");
}
