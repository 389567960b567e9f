//! The cached row map saves reads, and shows what people have deleted or restored.

use std::fs;

use pretty_assertions::assert_eq;
use serde_json::json;

use crate::support::Sandbox;
use crate::support::engine::{cache_file, deletes, ids, puts, seeded, set, write};
use crate::support::process::assert_mentions;

#[test]
fn a_bad_cache_costs_one_rescan_and_a_good_one_none() {
    type Spoil = fn(&Sandbox);
    let cases: [(&str, Spoil, [usize; 2]); 5] = [
        ("good", |_| {}, [0, 0]),
        ("missing", |sandbox| fs::remove_file(cache_file(sandbox)).unwrap(), [1, 0]),
        ("corrupt", |sandbox| fs::write(cache_file(sandbox), "sheetsync row map 1\nnonsense").unwrap(), [1, 0]),
        (
            "stale",
            |sandbox| {
                let old = fs::read(cache_file(sandbox)).unwrap();
                write(sandbox, deletes(2..3, 2));
                write(sandbox, puts(2..3, 3));
                fs::write(cache_file(sandbox), old).unwrap();
            },
            [1, 0],
        ),
        (
            "unwritable",
            |sandbox| {
                fs::remove_dir_all(sandbox.folder().join("cache")).unwrap();
                sandbox.file("cache", "a file in the folder's place");
            },
            [2, 2],
        ),
    ];
    for (name, spoil, expected) in cases {
        let sandbox = seeded(json!({}), 5);
        spoil(&sandbox);
        let scans = [8, 9].map(|version| {
            sandbox.emulator.take_calls();
            write(&sandbox, puts(5..6, version));
            sandbox.emulator.take_calls().iter().filter(|call| call.path.contains("/values:")).count()
        });
        assert_eq!(scans, expected, "{name}");
        let rows = sandbox.rows("s");
        assert_eq!((rows.len(), rows.iter().filter(|row| *row == "5,9").count()), (6, 1), "{name}");
    }
}

#[test]
fn vanished_rows_are_named() {
    let sandbox = seeded(json!({}), 5);
    let range = json!({"sheetId": 1, "dimension": "ROWS", "startIndex": 2, "endIndex": 4});
    sandbox.edit(json!([{"deleteDimension": {"range": range}}]));
    assert_mentions(&write(&sandbox, puts(5..6, 2)).stderr, &["2 rows vanished", r#""2", "3""#, "resync"]);
    assert_eq!(sandbox.rows("s")[1..], ["1,1", "4,1", "5,2"]);
}

#[test]
fn a_restored_version_is_reported() {
    let sandbox = seeded(json!({}), 3);
    let everything = json!({"visibility": "DOCUMENT"});
    let earlier = sandbox.search(everything.clone());

    write(&sandbox, puts(4..5, 1));
    set(&sandbox, 4..5, 0..2, json!({}), "userEnteredValue");
    sandbox.edit(json!([{"deleteDeveloperMetadata": {"dataFilter": {"developerMetadataLookup": everything}}}]));
    for mut entry in earlier {
        entry["location"].as_object_mut().unwrap().remove("locationType");
        sandbox.edit(json!([{"createDeveloperMetadata": {"developerMetadata": entry}}]));
    }
    assert_mentions(&write(&sandbox, puts(5..6, 1)).stderr, &["version history", "lost", "resync"]);
    assert_eq!(ids(&sandbox), [1, 2, 3, 5]);
}

#[test]
fn a_deleted_tab_is_reported_as_it_starts_again() {
    let sandbox = seeded(json!({}), 2);
    sandbox.edit(json!([{"deleteSheet": {"sheetId": 1}}]));
    assert_mentions(&write(&sandbox, puts(3..4, 1)).stderr, &["vanished", "\"1\", \"2\""]);
}
