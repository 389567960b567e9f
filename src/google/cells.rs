//! A cell in the API's replies. It has lean types of our own, since there can be millions.

use std::sync::Arc;

use compact_str::CompactString;
use hashbrown::HashMap;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value as Json;
use serde_json::value::RawValue;

use crate::model::cell::{Cell, CellStyle, Chip, Value};

#[derive(Deserialize)]
#[serde(from = "CellData")]
pub struct CellReply {
    value: Value,
    style: Option<Box<UnparsedStyle>>,
    spilled: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CellData {
    user_entered_value: Entered,
    effective_value: Option<IgnoredAny>,
    note: Option<String>,
    user_entered_format: Option<Box<RawValue>>,
    text_format_runs: Option<Box<RawValue>>,
    chip_runs: Option<Box<RawValue>>,
    data_validation: Option<Box<RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entered {
    #[serde(rename = "stringValue")]
    text: Option<CompactString>,
    #[serde(rename = "numberValue")]
    number: Option<f64>,
    #[serde(rename = "boolValue")]
    flag: Option<bool>,
    #[serde(rename = "formulaValue")]
    formula: Option<Box<str>>,
    #[serde(rename = "errorValue")]
    error: Option<Box<ErrorValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ErrorValue {
    r#type: String,
}

impl ErrorValue {
    /// The error as a cell shows it.
    fn name(&self) -> &'static str {
        match self.r#type.as_str() {
            "NULL_VALUE" => "#NULL!",
            "DIVIDE_BY_ZERO" => "#DIV/0!",
            "VALUE" => "#VALUE!",
            "REF" => "#REF!",
            "NAME" => "#NAME?",
            "NUM" => "#NUM!",
            "N_A" => "#N/A",
            _ => "#ERROR!",
        }
    }
}

#[derive(Default, PartialEq, Eq, Hash)]
struct UnparsedStyle {
    note: Option<String>,
    format: Option<Box<str>>,
    runs: Option<Box<str>>,
    chips: Option<Box<str>>,
    validation: Option<Box<str>>,
}

/// The styles met so far. A parsed format takes a kilobyte, and most cells of a column have the same one.
#[derive(Default)]
pub struct StyleInterner(HashMap<Box<UnparsedStyle>, Option<Arc<CellStyle>>>);

impl From<CellData> for CellReply {
    fn from(data: CellData) -> Self {
        let Entered { text, number, flag, formula, error } = data.user_entered_value;
        let value = text
            .map(Value::text)
            .or(number.map(Value::Number))
            .or(flag.map(Value::Bool))
            .or(formula.map(Value::Formula))
            .or(error.map(|error| Value::Error(error.name())));
        let style = UnparsedStyle {
            note: data.note,
            format: data.user_entered_format.map(Into::into),
            runs: data.text_format_runs.map(Into::into),
            chips: data.chip_runs.map(Into::into),
            validation: data.data_validation.map(Into::into),
        };
        Self {
            spilled: value.is_none() && data.effective_value.is_some(),
            value: value.unwrap_or_default(),
            style: (style != UnparsedStyle::default()).then(|| Box::new(style)),
        }
    }
}

impl CellReply {
    pub fn into_cell(self, interner: &mut StyleInterner) -> Cell {
        let style =
            self.style.and_then(|style| interner.0.entry(style).or_insert_with_key(|style| style.parse()).clone());
        Cell { value: self.value, style, spilled: self.spilled }
    }
}

impl UnparsedStyle {
    fn parse(&self) -> Option<Arc<CellStyle>> {
        // The reply was valid JSON, so only a part that is absent gives `None`.
        let json = |text: &Option<Box<str>>| serde_json::from_str::<Json>(text.as_ref()?).ok();
        let style = CellStyle {
            note: self.note.clone().filter(|note| !note.is_empty()),
            format: json(&self.format).filter(|format| format.as_object().is_some_and(|parts| !parts.is_empty())),
            runs: json(&self.runs),
            chips: json(&self.chips).iter().filter_map(Json::as_array).flatten().filter_map(chip).collect(),
            validation: json(&self.validation),
        };
        (style != CellStyle::default()).then(|| Arc::new(style))
    }
}

/// Returns `None` for the runs of plain text, which a read lists too.
fn chip(run: &Json) -> Option<Chip> {
    let properties = run["chip"].as_object()?.values().next()?;
    Some(Chip {
        start: run["startIndex"].as_u64().unwrap_or(0) as usize,
        address: properties["email"].as_str().or(properties["uri"].as_str()).unwrap_or("@").into(),
    })
}

#[cfg(test)]
mod tests {
    use pretty_assertions::assert_eq;
    use serde_json::json;

    use super::*;

    #[test]
    fn errors_and_chips_are_entered_values_with_a_plain_spelling() {
        let error = json!({"errorValue": {"type": "DIVIDE_BY_ZERO"}});
        let runs = json!([
            {"chip": {}},
            {"startIndex": 3, "chip": {"personProperties": {"email": "owner@example.com"}}},
            {"startIndex": 4, "chip": {}},
            {"startIndex": 7, "chip": {"richLinkProperties": {"uri": "https://example.com/a"}}},
        ]);
        for (reply, plain) in [
            (json!({"userEnteredValue": error, "effectiveValue": error}), "#DIV/0!"),
            (
                json!({"userEnteredValue": {"stringValue": "📞 @ @ @"}, "chipRuns": runs}),
                "📞 owner@example.com @ https://example.com/a",
            ),
        ] {
            let reply: CellReply = serde_json::from_str(&reply.to_string()).unwrap();
            let cell = reply.into_cell(&mut StyleInterner::default());
            assert_eq!((cell.spilled, cell.is_copy_only(), cell.plain_value()), (false, true, Value::text(plain)));
        }
    }

    #[test]
    fn only_cells_that_are_styled_alike_share_a_style() {
        let (bold, runs) = (json!({"textFormat": {"bold": true}}), json!([{"startIndex": 1}]));
        let reply = json!([
            {"userEnteredFormat": bold, "userEnteredValue": {"numberValue": 1}},
            {"userEnteredFormat": bold},
            {"userEnteredFormat": bold, "note": "call back"},
            {"userEnteredFormat": bold, "textFormatRuns": runs},
            {"userEnteredFormat": {}, "note": "", "textFormatRuns": null},
        ]);
        let (replies, mut interner) =
            (serde_json::from_str::<Vec<CellReply>>(&reply.to_string()), StyleInterner::default());
        let styles: Vec<_> = replies.unwrap().into_iter().map(|cell| cell.into_cell(&mut interner).style).collect();

        let plain = CellStyle { format: Some(bold), ..CellStyle::default() };
        let (noted, run) = (
            CellStyle { note: Some("call back".into()), ..plain.clone() },
            CellStyle { runs: Some(runs), ..plain.clone() },
        );
        let expected = [Some(&plain), Some(&plain), Some(&noted), Some(&run), None];
        assert_eq!(styles.iter().map(Option::as_deref).collect::<Vec<_>>(), expected);
        assert!(Arc::ptr_eq(styles[0].as_ref().unwrap(), styles[1].as_ref().unwrap()));
    }
}
