//! Lays a preset under the config, whose own settings win.

use serde_json::Value;

use super::{Choices, Config};
use crate::error::{Result, invalid};
pub use crate::finance::Preset;
use crate::finance::derived::FINANCE_DIALECT;
use crate::finance::names::NAMED;
use crate::finance::reports::Output;
use crate::finance::{Workbook, tabs};
use crate::model::look::{CurrencyIn, Look};
use crate::model::stream::{FieldType, Mode, Money, Stream, distinct_tabs};
use crate::selection::options;
use crate::sources::format::Format;
use crate::sources::stripe::Resource;
use crate::sources::stripe::pull::StripeStream;

impl Config {
    pub(super) fn preset_streams(&self) -> Vec<&'static str> {
        self.preset.map(tabs::streams).unwrap_or_default()
    }

    /// A stream that has a `refresh` stays as it is, since `sheetsync run` writes it too, and knows no preset.
    pub(super) fn with_preset(&self, resource: &Resource, mut stream: Stream) -> Result<Stream> {
        let Some(preset) = self.preset else { return Ok(stream) };
        if self.streams.get(&stream.name).is_some_and(|own| own.refresh.is_some()) {
            tracing::warn!("stream {:?}: the preset does not apply to it, since it has a `refresh`", stream.name);
            return Ok(stream);
        }
        let given = |key: &str| self.given.0.get(key).unwrap_or(&Value::Null);
        if given("money").is_null() && given("streams")[&stream.name]["money"].is_null() {
            stream.options.money = Money::Major;
        }
        stream.columns = stream.columns.or_else(|| tabs::columns(preset, resource.stream));
        self.streams.get(&stream.name).map(|own| own.add_extra_columns(&mut stream)).transpose()?;
        for day in tabs::DAYS.into_iter().filter(|day| stream.columns.as_ref().is_some_and(|it| it.contains_key(*day)))
        {
            stream.types.entry(day.into()).or_insert(FieldType::Date);
        }
        stream.dialect = Some(&FINANCE_DIALECT);
        stream.look = Look { currency: Some(CurrencyIn::Row(&["currency"])), ..Look::default() };
        options::keep_needed_fields(&mut stream)?;
        check_names(&mut stream)?;
        Ok(stream)
    }

    /// The preset's reports, if there is a preset.
    pub fn reports(&self, streams: &[StripeStream]) -> Result<Option<Workbook>> {
        let Some(preset) = self.preset else { return Ok(None) };
        let mode = Some(Mode::Replace);
        let choices = Choices { mode, key: None, newer_than: None, allow_mass_delete: false, format: Format::Jsonl };
        let named: Vec<_> = self.streams.keys().cloned().collect();
        let outputs = Output::all(preset, |name| self.command_stream(name, &choices), &named)?;
        let all = streams.iter().map(|it| &it.stream).chain(outputs.iter().flat_map(Output::streams));
        distinct_tabs(&all.cloned().collect::<Vec<_>>())?;
        Ok(Some(Workbook { preset, outputs }))
    }
}

/// A name is looked up after its record is converted. So `where` cannot test it, and it is no misspelling that records
/// lack it.
fn check_names(stream: &mut Stream) -> Result<()> {
    for named in &NAMED {
        let (name, id) = (named.name_field, named.id_field);
        if named.is_shown_in(stream) && stream.filter.0.iter().any(|condition| condition.path == name) {
            let key = format!("streams.{}.where.{name}", stream.name);
            return Err(invalid(&key, "tests a name that the preset looks up only after `where`")
                .advise(format!("Test `{id}`, which holds the id and outlasts a rename.")));
        }
        if stream.columns.as_ref().is_some_and(|columns| columns.contains_key(id)) {
            stream.named_paths.retain(|(option, path)| *option == "where" || path != name);
        }
    }
    Ok(())
}
