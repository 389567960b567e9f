//! Scheduled streams whose sources are shell scripts.

use serde_json::{Value as Json, json};

use super::Sandbox;

pub fn stream(script: &str) -> Json {
    json!({"mode": "replace", "refresh": "every 100 years", "source": {"command": ["sh", "-c", script]}})
}

pub fn declare(streams: Json) -> Sandbox {
    let sandbox = Sandbox::default().with(json!({"style": "rich", "streams": streams}));
    sandbox.file("data", "{\"id\": 1}\n");
    sandbox
}
