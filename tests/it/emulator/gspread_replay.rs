//! Replays traffic that gspread recorded against the real service, and expects the same answers.

use std::path::Path;

use pretty_assertions::assert_eq;
use serde_json::{Value, json};
use sheetsync::emulator::{Emulator, Options};

use crate::support::samples_folder;

const SERVER_IDS: [&str; 2] = ["sheetId", "namedRangeId"];
const IGNORED: [&str; 4] = ["defaultFormat", "spreadsheetTheme", "spreadsheetUrl", "commentUpdateState"];

#[test]
#[ignore = "needs the recordings in ../shared or $SHEETSYNC_SHARED"]
fn shared_recordings_get_the_recorded_answers() {
    let files = std::fs::read_dir(samples_folder().join("gspread")).unwrap().map(|entry| entry.unwrap().path());
    let compared: usize =
        files.filter(|path| path.extension() == Some("jsonl".as_ref())).map(|path| replay(&path)).sum();
    println!("{compared} answers compared");
    assert!(compared > 0);
}

fn replay(path: &Path) -> usize {
    let emulator = Emulator::new(Options::unmetered());
    let (mut ids, mut compared) = (Vec::new(), 0);
    for (line, text) in std::fs::read_to_string(path).unwrap().lines().enumerate() {
        let mut exchange: Value = serde_json::from_str(text).unwrap();
        let [method, uri] = ["method", "uri"].map(|name| exchange[name].as_str().unwrap().to_owned());
        if uri.contains("/drive/") {
            if method == "POST" {
                let id = exchange["response"]["id"].as_str().unwrap();
                let rename = json!({"properties": {"title": exchange["response"]["name"]}, "fields": "title"});
                emulator.add_spreadsheet(id);
                emulator.edit(id, json!([{"updateSpreadsheetProperties": rename}])).unwrap();
            }
            continue;
        }
        translate(&mut exchange["request"], &ids);
        let body = Some(&exchange["request"]).filter(|body| !body.is_null()).map(Value::to_string).unwrap_or_default();
        let request =
            hyper::Request::builder().method(method.as_str()).uri(uri).header("authorization", "Bearer emulator");
        let response = emulator.handle(request.body(body.into()).unwrap());
        let mut answer: Value = serde_json::from_slice(response.body()).unwrap();
        for chosen in ["/replies/0/addSheet/properties/sheetId", "/replies/0/addNamedRange/namedRange/namedRangeId"] {
            ids.extend(exchange["response"].pointer(chosen).cloned().zip(answer.pointer(chosen).cloned()));
        }
        translate(&mut exchange["response"], &ids);
        translate(&mut answer, &[]);
        let status = json!(response.status().as_u16());
        assert_eq!((&status, &answer), (&exchange["status"], &exchange["response"]), "{}:{}", path.display(), line + 1);
        compared += 1;
    }
    compared
}

/// Swaps recorded ids for emulated ones, and drops the fields that are not compared.
fn translate(value: &mut Value, ids: &[(Value, Value)]) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| translate(item, ids)),
        Value::Object(fields) => {
            fields.retain(|name, _| !IGNORED.contains(&name.as_str()));
            for (name, value) in fields {
                match ids.iter().rfind(|(recorded, _)| recorded == value) {
                    Some((_, emulated)) if SERVER_IDS.contains(&name.as_str()) => *value = emulated.clone(),
                    _ => translate(value, ids),
                }
            }
        }
        _ => {}
    }
}
