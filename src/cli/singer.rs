//! `target-sheetsync`: a Singer target. Stdout carries the values of STATE messages and nothing else.

use serde_json::json;

use super::{connector, stdio};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::pipeline::blocking;
use crate::sources::protocol::singer::Singer;
use crate::store::Access;

/// A Singer target: stores a tap's messages from stdin in a Google spreadsheet, one tab for each stream.
#[derive(clap::Parser)]
#[command(name = "target-sheetsync", version)]
pub struct Args {
    /// Inline JSON, or the path of a JSON or YAML file
    #[arg(long, short, value_name = "JSON|FILE", required_unless_present = "about")]
    config: Option<String>,
    /// Describe the target and its settings
    #[arg(long)]
    about: bool,
    /// How `--about` is printed
    #[arg(long, requires = "about", ignore_case = true, default_value = "text")]
    format: AboutFormat,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum AboutFormat {
    Text,
    Json,
    Markdown,
}

pub async fn run(args: Args) -> Result<()> {
    let Some(config) = args.config.filter(|_| !args.about) else { return stdio::print(about(args.format)) };
    let signal = stdio::stop_signal()?;
    let (config, options) = Config::load_for_singer(&config)?;
    let sheet = config.spreadsheet(Access::Write)?;
    let source = blocking(Vec::new(), move |sink| {
        Singer::new(&config, options, connector::log_modes).read(stdio::stdin(), sink)
    });
    // An orchestrator takes exit 0 to mean that the tap's whole output was stored.
    if sheet.run_with(source, signal, super::report::as_connector()).await?.was_cancelled() {
        return Err(
            Error::stopped("the end of the input").advise("Run the tap again from the last state that was printed.")
        );
    }
    Ok(())
}

fn about(format: AboutFormat) -> Vec<String> {
    const NAME: &str = "target-sheetsync";
    const DESCRIPTION: &str = "Stores a tap's messages in a Google spreadsheet, one tab for each stream";
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    const CAPABILITIES: [&str; 5] = ["about", "activate-version", "batch", "hard-delete", "validate-records"];
    let schema = Config::singer_schema();
    let settings = schema["properties"].as_object().into_iter().flatten();
    let settings = settings.map(|(key, setting)| (key, setting["description"].as_str().unwrap_or_default()));
    let summary = format!("{DESCRIPTION}.\n\nCapabilities: {}\n", CAPABILITIES.join(", "));
    match format {
        AboutFormat::Json => {
            let about = json!({
                "name": NAME,
                "description": DESCRIPTION,
                "version": VERSION,
                "capabilities": CAPABILITIES,
                "settings": schema,
            });
            vec![format!("{about:#}")]
        }
        AboutFormat::Text => {
            let head = format!("{NAME} {VERSION}\n{summary}\nSettings:");
            [head].into_iter().chain(settings.map(|(key, meaning)| format!("  {key}: {meaning}"))).collect()
        }
        AboutFormat::Markdown => {
            let head = format!("# `{NAME}` {VERSION}\n\n{summary}\n| Setting | Meaning |\n|---|---|");
            [head].into_iter().chain(settings.map(|(key, meaning)| format!("| `{key}` | {meaning} |"))).collect()
        }
    }
}
