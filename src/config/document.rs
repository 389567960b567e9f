//! From a command-line argument to a JSON value. Errors give a position and never the text, which may hold secrets.

use std::path::Path;

use encoding_rs::UTF_8;
use serde_json::{Map, Value};

use super::{Env, child_path};
use crate::error::{Error, ErrorKind, Result, invalid};

/// The text behind a flag that takes inline JSON or a path.
pub struct Document {
    origin: String,
    text: String,
    yaml: bool,
}

impl Document {
    pub fn read(flag: &str, argument: &str) -> Result<Self> {
        let inline = UTF_8.decode(argument.as_bytes()).0;
        if inline.trim_start().starts_with(['{', '[']) && !Path::new(argument).is_file() {
            return Ok(Self { origin: flag.into(), text: inline.into(), yaml: false });
        }
        let origin = shown_path(argument).map_or_else(|| flag.to_owned(), |path| format!("{flag} {path}"));
        let text = read_text(argument)
            .map_err(|error| error.at(&origin).advise("Give the path of a file, or inline JSON that starts with {."))?;
        let extension = Path::new(argument).extension().map(|extension| extension.to_ascii_lowercase());
        let yaml = match extension.as_ref().and_then(|extension| extension.to_str()) {
            Some("yaml" | "yml") => true,
            Some("json") => false,
            _ => !text.trim_start().starts_with(['{', '[']),
        };
        Ok(Self { origin, text, yaml })
    }

    pub(super) fn yaml(origin: &str, text: &str) -> Self {
        Self { origin: origin.into(), text: text.into(), yaml: true }
    }

    pub(super) fn followed_by(self, more: &str) -> Self {
        Self { text: self.text + more, ..self }
    }

    pub(super) fn is_yaml(&self) -> bool {
        self.yaml
    }

    pub fn object(&self) -> Result<Map<String, Value>> {
        let parsed = if self.yaml { parse_yaml(&self.text) } else { parse_json(&self.text) };
        match parsed.map_err(|error| error.at(&self.origin))? {
            Value::Object(object) => Ok(object),
            Value::Null if self.yaml => Ok(Map::new()),
            _ => Err(Error::new(ErrorKind::Config, "must be an object of keys and values").at(&self.origin)),
        }
    }
}

pub(super) fn read_text(path: &str) -> Result<String> {
    let bytes = std::fs::read(path).map_err(|error| Error::io(ErrorKind::Config, "cannot read the file", error))?;
    match UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into()),
        _ => Err(Error::new(ErrorKind::Config, "the file must be saved as UTF-8")),
    }
}

/// The argument, if it is plainly a path. Otherwise it may be mangled JSON or a pasted credential.
pub(super) fn shown_path(argument: &str) -> Option<&str> {
    let plain = !argument.contains(['{', '}', '"', '\'', '=', ',', '\n']) && !argument.contains(": ");
    let named = [".json", ".yaml", ".yml"].iter().any(|extension| argument.ends_with(extension));
    (plain && (named || argument.starts_with(['/', '.', '~']))).then_some(argument)
}

fn parse_json(text: &str) -> Result<Value> {
    // Reading into a `Value` can only fail on syntax, and those messages quote nothing.
    serde_json::from_str(text).map_err(|error| Error::new(ErrorKind::Config, format!("not valid JSON: {error}")))
}

fn parse_yaml(text: &str) -> Result<Value> {
    // Strict booleans keep a field named `y` or `no` a string.
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let place = error.location().map(|at| format!(" at line {} column {}", at.line(), at.column()));
        let advice = match error {
            serde_saphyr::Error::DuplicateMappingKey { .. } => "This key appears twice. Keep one.",
            serde_saphyr::Error::MultipleDocuments { .. } => "The file must hold one document.",
            _ => "Indent with spaces, and quote a value that holds `: ` or starts with punctuation.",
        };
        Error::new(ErrorKind::Config, format!("not valid YAML{}", place.unwrap_or_default())).advise(advice)
    })
}

/// Replaces `${NAME}` in every string. It runs after parsing, so a variable cannot add keys.
pub(super) fn expand(value: &mut Value, path: &str, env: Env) -> Result<()> {
    let outcomes: Vec<_> = match value {
        Value::String(text) => vec![expand_text(text, path, env).map(|expanded| *text = expanded)],
        Value::Array(items) => items.iter_mut().map(|item| expand(item, path, env)).collect(),
        Value::Object(object) => object.iter_mut().map(|(key, it)| expand(it, &child_path(path, key), env)).collect(),
        Value::Null | Value::Bool(_) | Value::Number(_) => Vec::new(),
    };
    outcomes.into_iter().filter_map(Result::err).reduce(|all, next| all.and(Some(next))).map_or(Ok(()), Err)
}

fn expand_text(mut rest: &str, path: &str, env: Env) -> Result<String> {
    let mut expanded = String::new();
    while let Some((before, after)) = rest.split_once("${") {
        expanded.push_str(before);
        if before.ends_with('$') {
            expanded.push('{');
            rest = after;
            continue;
        }
        let (name, after) = after.split_once('}').filter(|(name, _)| is_name(name)).ok_or_else(|| {
            invalid(path, "has a `${` that does not start `${NAME}`").advise("Write `$${` for a literal `${`.")
        })?;
        let unset = || invalid(path, format!("needs the environment variable {name}, which is not set"));
        expanded.push_str(&env(name).ok_or_else(unset)?);
        rest = after;
    }
    Ok(expanded + rest)
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
