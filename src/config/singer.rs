//! The Singer target's own settings. Each of those that targets of the Singer SDK share is accepted, or refused by name.

use serde_json::{Map, Value, json};

use super::Config;
use crate::error::{Result, invalid};
use crate::sources::protocol::singer::SingerOptions;

/// A setting that sheetsync has no switch for.
struct Fixed {
    name: &'static str,
    /// Whether the value asks for what sheetsync does anyway.
    is_met: fn(&Value) -> bool,
    advice: &'static str,
}

const FLATTEN: &str = "Set `flatten: true`, which spreads objects into columns such as `address.city`.";
const MAPS: &str = "Put it in the tap's settings, or use `where`, `columns` and `exclude` under `streams`.";

const FIXED: [Fixed; 13] = [
    Fixed {
        name: "add_record_metadata",
        is_met: is_unset,
        advice: "Remove it. sheetsync adds no `_sdc_` columns, and needs none for ACTIVATE_VERSION.",
    },
    Fixed {
        name: "hard_delete",
        is_met: |value| value == true,
        advice: "A deleted record's row always goes. To keep the rows of old versions, set \
                 `process_activate_version_messages: false`.",
    },
    Fixed {
        name: "load_method",
        is_met: |value| value == "upsert",
        advice: "Only `upsert` is. To append, set `streams.NAME.key: []`. To drop old rows, have the tap send \
                 ACTIVATE_VERSION.",
    },
    Fixed {
        name: "batch_size_rows",
        is_met: Value::is_u64,
        advice: "Remove it. `max_request_bytes` and `flush_interval_ms` decide the size of a batch.",
    },
    Fixed { name: "flattening_enabled", is_met: is_unset, advice: FLATTEN },
    // These three mean nothing while flattening is off.
    Fixed { name: "flattening_max_depth", is_met: Value::is_u64, advice: FLATTEN },
    Fixed { name: "flattening_max_key_length", is_met: Value::is_u64, advice: FLATTEN },
    Fixed { name: "flattening_separator", is_met: Value::is_string, advice: FLATTEN },
    Fixed { name: "stream_maps", is_met: is_unset, advice: MAPS },
    Fixed { name: "stream_map_config", is_met: is_unset, advice: MAPS },
    Fixed { name: "faker_config", is_met: is_unset, advice: MAPS },
    Fixed {
        name: "batch_config",
        is_met: is_unset,
        advice: "Put it in the tap's settings. The target reads BATCH files without it.",
    },
    Fixed {
        name: "default_target_schema",
        is_met: is_unset,
        advice: "Remove it, since a spreadsheet has no schemas. `streams.NAME.tab` names a stream's tab.",
    },
];

const ACTIVATE: &str = "process_activate_version_messages";
const FINAL_STATE: &str = "require_final_state";
const VALIDATE: &str = "validate_records";

impl Config {
    pub fn load_for_singer(argument: &str) -> Result<(Self, SingerOptions)> {
        Self::load_adapted(argument, take_sdk_settings)
    }

    /// The JSON Schema of the target's config.
    pub fn singer_schema() -> Value {
        let mut schema = Self::schema();
        for (name, description) in [
            (ACTIVATE, "Whether ACTIVATE_VERSION deletes the rows of lower versions."),
            (FINAL_STATE, "Whether a version that was activated before its records needs a STATE after the last one."),
            (VALIDATE, "Whether a record that lacks a `required` property is a bad record."),
        ] {
            schema["properties"][name] =
                json!({"type": ["boolean", "null"], "default": true, "description": description});
        }
        // Meltano takes this mark for a password.
        let properties = schema["properties"].as_object_mut().into_iter().flat_map(Map::values_mut);
        properties
            .filter(|property| property["writeOnly"] == true)
            .for_each(|property| property["secret"] = true.into());
        schema["required"] = json!(["spreadsheet_id"]);
        schema
    }
}

fn take_sdk_settings(given: &mut Map<String, Value>) -> Result<SingerOptions> {
    let mut take = |name: &str| given.shift_remove(name).filter(|value| !value.is_null());
    for Fixed { name, is_met, advice } in FIXED {
        if take(name).is_some_and(|value| !is_met(&value)) {
            return Err(
                invalid(name, "is a setting of the Singer SDK, and this value of it is not supported").advise(advice)
            );
        }
    }
    let mut switch = |name: &str| {
        take(name).map_or(Some(true), |value| value.as_bool()).ok_or_else(|| invalid(name, "must be a boolean"))
    };
    // Some targets have the first switch under the shorter name.
    let activates_versions = switch(ACTIVATE)? & switch("activate_version")?;
    Ok(SingerOptions {
        activates_versions,
        requires_final_state: switch(FINAL_STATE)?,
        validates_records: switch(VALIDATE)?,
    })
}

fn is_unset(value: &Value) -> bool {
    value == false || value == "" || value.as_object().is_some_and(Map::is_empty)
}
