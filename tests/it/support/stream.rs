//! The stream `s`: its settings, its records, and the ways to send them.

use serde_json::{Value as Json, json};

use super::person::enter;
use super::{Finished, Sandbox, lines};

/// A sandbox whose stream `s` has these settings.
pub fn with_stream(settings: Json) -> Sandbox {
    Sandbox::default().with(json!({"streams": {"s": settings}}))
}

pub fn configure(sandbox: &mut Sandbox, settings: Json) {
    sandbox.config["streams"] = json!({"s": settings});
}

pub fn list(records: Json) -> Vec<Json> {
    serde_json::from_value(records).unwrap()
}

/// Runs `sync` on a list of records. Every mode but `append_only` has the key `id`.
#[track_caller]
pub fn sync(sandbox: &Sandbox, mode: &str, records: Json) -> Finished {
    let key: &[_] = if mode == "append_only" { &[] } else { &["--key", "id"] };
    sandbox.run(&[&["sync", "--stream", "s", "--mode", mode], key].concat(), lines(list(records))).exits(0)
}

/// Sends records as the sync engine does, with the version `v`.
#[track_caller]
pub fn write(sandbox: &Sandbox, records: Json) -> Finished {
    let catalog = r#"{"streams":[{"stream":{"name":"s","primary_key":[["id"]],"newer_than_field":"v"}}]}"#;
    let message = |data| json!({"type": "record", "record": {"stream": "s", "data": data}});
    sandbox.run(&["write", "--catalog", catalog], lines(list(records).into_iter().map(message))).exits(0)
}

/// One record for each letter.
pub fn records(keys: &str) -> Json {
    keys.chars().map(|key| json!({"id": key, "name": key.to_ascii_uppercase()})).collect()
}

/// The first column of the tab `s`, in order.
pub fn ids(sandbox: &Sandbox) -> String {
    sandbox.tab("s").rows[1..].iter().map(|row| row[0].shown.as_str()).collect()
}

/// The tab `s` has `id`, `name`, and a person's `Notes` beside each record.
pub fn annotated(keys: &str) -> Sandbox {
    let sandbox = Sandbox::default();
    sync(&sandbox, "mirror", records(keys));
    enter(&sandbox, "s", 0, 2, json!("Notes"));
    keys.chars().zip(1..).for_each(|(key, row)| enter(&sandbox, "s", row, 2, json!(format!("about {key}"))));
    sandbox
}

/// The reads and the writes since this was last asked.
pub fn calls(sandbox: &Sandbox) -> (usize, usize) {
    let (writes, reads): (Vec<_>, Vec<_>) = sandbox.emulator.take_calls().into_iter().partition(|call| call.is_write);
    (reads.len(), writes.len())
}

/// Syncs JSON Lines into the stream `s`, by the key `id`.
pub fn sync_by_id(sandbox: &Sandbox, flags: &str, records: impl IntoIterator<Item = Json>) -> Finished {
    sync_input(sandbox, &format!("--key id {flags}"), lines(records))
}

/// Runs `sync` on input in any format.
pub fn sync_input(sandbox: &Sandbox, flags: &str, input: impl AsRef<[u8]>) -> Finished {
    sandbox.run_line(&format!("sync --stream s {flags}"), input)
}
