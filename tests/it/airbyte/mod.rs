//! The Airbyte destination, from a source's messages to tabs and states.

mod loads;
mod protocol;

use serde_json::{Value as Json, json};

use crate::support::{Finished, Running, Sandbox, lines};

fn start(sandbox: &Sandbox, streams: &[Json]) -> Running {
    let config = sandbox.file("config.json", sandbox.config.to_string());
    let catalog = sandbox.file("catalog.txt", json!({"streams": streams}).to_string());
    let mut command = sandbox.program(env!("CARGO_BIN_EXE_destination-sheetsync"));
    Running::start(command.arg("write").arg("--config").arg(config).arg("--catalog").arg(catalog))
}

fn write(sandbox: &Sandbox, streams: &[Json], messages: &[Json]) -> Finished {
    let mut running = start(sandbox, streams);
    running.send(lines(messages));
    running.finish()
}

/// `name` is `NAME` or `NAMESPACE/NAME`.
fn descriptor(name: &str) -> Json {
    name.split_once('/')
        .map_or(json!({"name": name}), |(namespace, name)| json!({"name": name, "namespace": namespace}))
}

/// A catalog entry with the key `id` and the cursor `at`.
fn entry(name: &str, mode: &str) -> Json {
    let mut stream = descriptor(name);
    stream["json_schema"] = json!({"properties": {"id": {}, "at": {}}});
    json!({"stream": stream, "destination_sync_mode": mode, "primary_key": [["id"]], "cursor_field": ["at"]})
}

fn record(name: &str, data: Json) -> Json {
    let stream = descriptor(name);
    let record = json!({"stream": stream["name"], "namespace": stream["namespace"], "emitted_at": 1, "data": data});
    json!({"type": "RECORD", "record": record, "state": null})
}

fn state(name: &str, id: u32) -> Json {
    let stream = json!({"stream_descriptor": descriptor(name), "stream_state": {}});
    json!({"type": "STATE", "state": {"type": "STREAM", "id": id, "stream": stream}})
}

fn status(name: &str, status: &str) -> Json {
    let status = json!({"stream_descriptor": descriptor(name), "status": status});
    json!({"type": "TRACE", "trace": {"type": "STREAM_STATUS", "emitted_at": 1.5, "stream_status": status, "error": null}})
}

fn payloads(finished: &Finished, kind: &str) -> Vec<Json> {
    let messages = finished.messages().into_iter().filter(|message| message["type"] == kind.to_uppercase());
    messages.map(|mut message| message[kind].take()).collect()
}

/// The id and the record count of each state that came back.
fn states(finished: &Finished) -> Vec<(u64, f64)> {
    let pair =
        |state: &Json| (state["id"].as_u64().unwrap(), state["destinationStats"]["recordCount"].as_f64().unwrap());
    payloads(finished, "state").iter().map(pair).collect()
}

/// The failure type and the message of the run's one error.
#[track_caller]
fn failure(finished: &Finished) -> String {
    let [trace] = &payloads(finished, "trace")[..] else { panic!("{finished:?}") };
    assert!(finished.code != Some(0) && trace["type"] == "ERROR" && trace["emitted_at"].is_f64());
    format!("{}: {}", trace["error"]["failure_type"].as_str().unwrap(), trace["error"]["message"].as_str().unwrap())
}
