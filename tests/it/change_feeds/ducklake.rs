//! DuckLake's table changes.

use pretty_assertions::assert_eq;
use serde_json::json;

use super::{check, orders, refused, sync};
use crate::support::Sandbox;

const DUCKLAKE: &str = "--format ducklake --mode full_cdc --key id --stream t";

#[test]
fn ducklake_rows_give_one_result_in_any_order() {
    let at = |snapshot, rowid, change: &str, id, v| {
        let change = if change.ends_with("image") { format!("update_{change}") } else { change.into() };
        json!({"snapshot_id": snapshot, "rowid": rowid, "change_type": change, "id": id, "v": v})
    };
    for (rows, expected) in [
        ([at(9, 0, "insert", "a", 1), at(10, 0, "preimage", "a", 1), at(10, 0, "postimage", "a", 2)], "a,2"),
        ([at(1, 0, "insert", "a", 1), at(1, 0, "preimage", "a", 1), at(1, 0, "postimage", "z", 2)], "z,2"),
        ([at(1, 0, "insert", "a", 1), at(1, 0, "delete", "a", 1), at(1, 1, "insert", "b", 2)], "b,2"),
        ([at(1, 0, "preimage", "a", 1), at(1, 0, "postimage", "a", 2), at(2, 0, "delete", "a", 2)], ""),
        ([at(1, 1, "insert", "a", 1), at(1, 2, "insert", "a", 2), at(2, 0, "delete", "a", 0)], "a,2"),
        ([at(1, 0, "preimage", "a", 0), at(1, 1, "insert", "b", 1), at(1, 1, "insert", "b", 1)], "b,1"),
    ] {
        orders(&rows).iter().for_each(|order| check(DUCKLAKE, &[&[at(0, 0, "insert", "a", 0)], order], "t", expected));
    }
    let sandbox = Sandbox::default();
    sync(&sandbox, DUCKLAKE, &[at(1, 0, "insert", "a", 1)]).exits(0);
    assert_eq!(sandbox.rows("t"), ["id,v", "a,1"]);

    let bare = |change, id| json!({"change_type": change, "id": id, "v": 1});
    let in_order = [bare("delete", "a"), bare("insert", "a"), bare("insert", "b"), bare("delete", "b")];
    check(DUCKLAKE, &[&in_order], "t", "a,1");
    refused(DUCKLAKE, &[at(1, 0, "insert", "a", 1), bare("insert", "b")], &["line 2", "only some rows"]);
    refused(DUCKLAKE, &[bare("upsert", "a")], &["line 1", "change_type"]);
    refused(DUCKLAKE, &[json!({"change_type": "delete"})], &["line 1", "key field"]);
}
