//! Advice is written with the flags of `sync`. This rewords it for a command that takes those settings from the config.

use std::sync::LazyLock;

use clap::Args;
use regex_lite::{Captures, Regex};
use serde_json::Value;

use crate::error::Error;
use crate::sources::csv;

/// Each flag's key, with the value that the flag stands for if it takes none.
const KEYS: [(&str, &str); 7] = [
    ("mode", "mode"),
    ("key", "key"),
    ("format", "source.format"),
    ("skip-existing", "skip_existing: true"),
    ("allow-mass-delete", "allow_mass_delete: true"),
    ("spreadsheet", "spreadsheet_id"),
    ("stripe-account", "stripe_account"),
];

/// Flags in backticks, with the verb before them, and the start of a key that is offered in their place.
static MENTION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"([Pp]ass )?`--([^`\n]+)`(?:,? or (?:set )?(`[a-z]))?").expect("a valid pattern"));

/// Puts the config's key in place of each flag that is not among `flags`, which are named without their dashes.
pub fn reworded(text: &str, flags: &[impl AsRef<str>]) -> String {
    let takes = |flag: &str| flags.iter().any(|taken| taken.as_ref() == flag);
    let reword = |found: &Captures| {
        let mentioned: Vec<_> = found[2].split(" --").map(|it| it.split_once(' ').unwrap_or((it, ""))).collect();
        let Some(keys) = as_keys(&mentioned, takes) else { return found[0].to_owned() };
        let verb = found.get(1).map_or("", |verb| if verb.as_str() == "Pass " { "Set " } else { "set " });
        format!("{verb}{}", found.get(3).map_or(&*keys, |offered| offered.as_str()))
    };
    MENTION.replace_all(text, reword).into()
}

/// Rewords only the advice, since the message may quote a source.
pub fn advised(error: Error, flags: &[impl AsRef<str>]) -> Error {
    Error { advice: error.advice.as_deref().map(|advice| reworded(advice, flags)), ..error }
}

/// Returns `None` if no flag needs a key in its place.
fn as_keys(mentioned: &[(&str, &str)], takes: impl Fn(&str) -> bool) -> Option<String> {
    let (first, _) = *mentioned.first().filter(|(flag, _)| !takes(flag))?;
    if csv::Options::augment_args(clap::Command::new("csv")).get_arguments().any(|it| it.get_long() == Some(first)) {
        let words = mentioned.iter().map(|(flag, value)| match *value {
            "" => format!("--{flag}, …"),
            value => format!("--{flag}, {}", as_yaml(value)),
        });
        return Some(format!("`csv: [{}]` under `source`", words.collect::<Vec<_>>().join(", ")));
    }
    let as_key = |&(flag, value): &(&str, &str)| {
        let (_, key) = KEYS.iter().find(|(known, _)| *known == flag)?;
        Some(match (key.split_once('.'), value) {
            (_, "") => format!("`{key}`"),
            (Some((parent, key)), _) => format!("`{key}: {value}` under `{parent}`"),
            (None, _) => format!("`{key}: {value}`"),
        })
    };
    Some(mentioned.iter().map(as_key).collect::<Option<Vec<_>>>()?.join(" and "))
}

/// A value that has quotes for the shell is quoted for YAML too.
fn as_yaml(value: &str) -> String {
    if value.contains(',') && !value.starts_with('\'') { Value::from(value).to_string() } else { value.into() }
}

#[cfg(test)]
mod tests {
    use pretty_assertions::assert_eq;

    #[test]
    fn a_flag_that_the_command_lacks_becomes_its_key() {
        for (advice, expected) in [
            ("Pass `--key`, or set `streams.a.key`.", "Set `streams.a.key`."),
            ("Use `--skip-existing` or `skip_existing: true`", "Use `skip_existing: true`"),
            ("Pass `--mode full_cdc` and `--key`.", "Set `mode: full_cdc` and `key`."),
            ("If so, pass `--format csv`.", "If so, set `format: csv` under `source`."),
            (
                "`--totals drop` or `--delimiter ','`",
                "`csv: [--totals, drop]` under `source` or `csv: [--delimiter, ',']` under `source`",
            ),
            ("`--names a,b --header-row 2`", r#"`csv: [--names, "a,b", --header-row, 2]` under `source`"#),
            ("Check `--sheet`.", "Check `csv: [--sheet, …]` under `source`."),
        ] {
            assert_eq!(super::reworded(advice, &["once"]), expected);
        }
        for kept in ["Pass `--key`, or set `key`.", "Pass `--unknown`.", "Run `sheetsync sync --mode replace`."] {
            assert_eq!(super::reworded(kept, &["key"]), kept);
        }
    }
}
