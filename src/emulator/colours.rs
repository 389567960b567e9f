//! A plain colour is read with a twin, as `backgroundColor` is with `backgroundColorStyle`. Only the plain one is stored,
//! so that a write to it changes both.

use serde_json::{Value as Json, json};

const PLAIN: [&str; 4] = ["backgroundColor", "foregroundColor", "tabColor", "color"];

/// The name and the value of a field's twin, if the field is a plain colour.
pub fn twin(name: &str, value: &Json) -> Option<(String, Json)> {
    (PLAIN.contains(&name) && value.is_object()).then(|| (format!("{name}Style"), json!({"rgbColor": value})))
}

/// Removes each twin that only repeats its plain colour.
pub fn drop_twins(sent: &mut Json) {
    match sent {
        Json::Object(fields) => {
            let twins: Vec<_> = fields.iter().filter_map(|(name, value)| twin(name, value)).collect();
            fields.retain(|name, value| !twins.iter().any(|twin| (&twin.0, &twin.1) == (name, value)));
            fields.values_mut().for_each(drop_twins);
        }
        Json::Array(items) => items.iter_mut().for_each(drop_twins),
        _ => {}
    }
}
