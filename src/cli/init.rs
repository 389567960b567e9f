//! `sheetsync init`: looks at a source, and writes a first config for it. It makes no call to Google.

use std::fs::File;
use std::io::{BufReader, Write};
use std::path::Path;
use std::time::Duration;

use jiff::tz::TimeZone;
use serde_json::json;

use super::output;
use crate::config::Config;
use crate::config::starter::{Origin, Starter, URL_VARIABLE, USUAL_FILE, may_hold_password};
use crate::error::{Error, ErrorKind, Result};
use crate::model::stream::{Mode, Stream};
use crate::net::secret::Secret;
use crate::sources::format::{Format, stream_name};
use crate::sources::postgres::{self, Reader, Relation};
use crate::sources::survey;
use crate::sources::table::Flags;
use crate::text::list_truncated;

const SCHEDULE: &str = "every 1 hour";
const NAME_IT: &str = "Name a table or view with `--table`.";
const DATABASE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// A file, a PostgreSQL URL, or the word stripe
    source: String,
    /// The spreadsheet's id, or its URL; without one, `run --create` makes it
    #[arg(long, value_name = "ID|URL")]
    spreadsheet: Option<String>,
    /// PostgreSQL's table or view; by default the database's only one
    #[arg(long, value_name = "NAME")]
    table: Option<String>,
    /// The fields that identify a record; by default the table's primary key, or a file's field that looks like one
    #[arg(long, value_name = "A,B")]
    key: Option<String>,
    /// When to refresh the tab; by default "every 1 hour"
    #[arg(long, value_name = "SCHEDULE")]
    refresh: Option<String>,
    /// The file's format; by default from its extension
    #[arg(long)]
    format: Option<Format>,
    #[command(flatten)]
    csv: Flags,
}

/// A source, and the key that it seems to have.
type Found = (Origin, Option<Vec<String>>);

pub async fn run(args: Args) -> Result<()> {
    if Path::new(USUAL_FILE).symlink_metadata().is_ok() {
        return Err(Error::new(ErrorKind::Config, format!("{USUAL_FILE} is here already, and was not changed"))
            .advise("Add the source to its `streams`, or run this in another folder."));
    }
    let is_database = postgres::is_url(&args.source);
    let is_stripe = args.source == "stripe";
    for (is_in_vain, problem) in [
        (args.table.is_some() && !is_database, "`--table` is for a PostgreSQL URL"),
        (args.format.is_some() && (is_database || is_stripe), "`--format` is for a file"),
        (!args.csv.words.is_empty() && (is_database || is_stripe), "the flags for CSV and workbooks are for a file"),
        (args.key.is_some() && is_stripe, "`--key` is not for Stripe, whose records have their own"),
    ] {
        if is_in_vain {
            return Err(Error::new(ErrorKind::Config, problem).advise("Leave it out."));
        }
    }
    output::show_progress("reading the source");
    let (origin, proposed) = match (is_database, is_stripe) {
        (true, _) => database(&args).await?,
        (_, true) => (Origin::Stripe, None),
        _ => file(&args)?,
    };
    output::end_progress();

    let asked = || output::ask("The fields that identify a record, or a comma for none", &proposed.as_ref()?.join(","));
    let key = args.key.or_else(asked).as_deref().map(fields).or(proposed);
    let refresh = args.refresh.or_else(|| output::ask("When to refresh", SCHEDULE)).unwrap_or(SCHEDULE.into());
    let spreadsheet = args.spreadsheet.or_else(|| output::ask("The spreadsheet's URL, or nothing for a new one", ""));
    let starter = Starter { origin, key, refresh, spreadsheet };
    let text = starter.text()?;
    let written = File::create_new(USUAL_FILE).and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(|cause| Error::io(ErrorKind::Io, format_args!("cannot write {USUAL_FILE}"), cause))?;
    tell_what_is_next(&starter)
}

fn fields(list: &str) -> Vec<String> {
    list.split(',').map(str::trim).filter(|it| !it.is_empty()).map(Into::into).collect()
}

fn file(args: &Args) -> Result<Found> {
    let path = Path::new(&args.source);
    if !path.is_file() {
        // The argument may be another database's URL or an API key, so it is not quoted.
        return Err(Error::new(
            ErrorKind::Config,
            "the source is no file, no PostgreSQL URL and not the word `stripe`",
        )
        .advise("Check the path. A URL must start with postgres://."));
    }
    let format = args.format.map_or_else(|| Format::of_file(path), Ok)?;
    let stream = stream_name(path).unwrap_or_default();
    let input = File::open(path);
    let input =
        input.map_err(|cause| Error::io(ErrorKind::Config, format_args!("cannot read {}", args.source), cause))?;
    let Flags { options, words } = &args.csv;
    options.check(format)?;
    let key = args.key.as_deref().map(fields).unwrap_or_default();
    let surveyed = Stream::new(&stream, if key.is_empty() { Mode::AppendOnly } else { Mode::Mirror }, key);
    let read = || survey::find_key(surveyed, format, options, BufReader::with_capacity(1 << 16, input));
    let proposed = (!format.is_feed()).then(read).transpose()?.map(Vec::from_iter);
    Ok((Origin::File { path: args.source.clone(), stream, format: args.format, csv: words.clone() }, proposed))
}

async fn database(args: &Args) -> Result<Found> {
    let url = Secret::new(&args.source);
    let table = match &args.table {
        Some(table) => table.clone(),
        None => choose_table(&url).await?,
    };
    let key = match Reader::open(&url, &Relation::Table(table.clone()), &TimeZone::UTC, DATABASE_TIMEOUT).await {
        Ok(reader) => Some(reader.shape.primary_key),
        Err(error) if error.kind == ErrorKind::Config => return Err(error),
        Err(error) => match postgres::tables(&url, DATABASE_TIMEOUT).await {
            Ok(tables) => return Err(error.advise(format!("{NAME_IT} The database {}.", listing(tables)))),
            // The config may be meant for another machine, from which the database can be reached.
            Err(_) => {
                tracing::warn!("the table was not checked: {}", error.message);
                None
            }
        },
    };
    Ok((Origin::Postgres { url: args.source.clone(), table }, key))
}

async fn choose_table(url: &Secret) -> Result<String> {
    let listed = postgres::tables(url, DATABASE_TIMEOUT).await;
    let mut tables = listed.map_err(|error| error.advise(format!("Check the URL and the password. {NAME_IT}")))?;
    if tables.len() == 1 {
        return Ok(tables.remove(0));
    }
    let problem = format!("the database {}", listing(tables));
    output::ask(&format!("Which table ({problem})"), "")
        .ok_or_else(|| Error::new(ErrorKind::Config, problem).advise(NAME_IT))
}

fn listing(tables: Vec<String>) -> String {
    if tables.is_empty() { "shows this user no table".into() } else { format!("has {}", list_truncated(tables)) }
}

fn tell_what_is_next(Starter { origin, key, refresh, spreadsheet }: &Starter) -> Result<()> {
    let keyed = match key.as_deref() {
        Some([]) => "no key and ".into(),
        Some(key) => format!("the key {} and ", key.join(",")),
        None => String::new(),
    };
    let secret = match origin {
        Origin::Postgres { url, .. } if may_hold_password(url) => {
            Some(format!("Set {URL_VARIABLE} to the database's URL. It has a password, so the file does not hold it."))
        }
        Origin::Stripe if !Config::default().has_stripe_key() => {
            Some("Set STRIPE_API_KEY to a restricted key that can read.".into())
        }
        _ => None,
    };
    let sign_in = match spreadsheet {
        Some(_) => {
            "Set GOOGLE_APPLICATION_CREDENTIALS to the path of a service account's key, or run \
            `sheetsync login` with an OAuth client of your own."
        }
        None => {
            "Run `sheetsync login` with an OAuth client of your own, as `sheetsync help login` explains. A service \
            account cannot create a spreadsheet: share one with it, and add its URL as `spreadsheet_id`."
        }
    };
    let first: Vec<_> =
        secret.into_iter().chain(Config::default().connection().is_err().then(|| sign_in.into())).collect();
    let next = if spreadsheet.is_some() { "sheetsync run --once" } else { "sheetsync run --once --create" };
    output::record(&json!({"file": USUAL_FILE, "key": key, "refresh": refresh, "first": first, "next": next}));
    output::say([format!("Wrote {USUAL_FILE}, with {keyed}the schedule {refresh:?}.")])?;
    output::say(first)?;
    output::say([format!("Next, run:\n  {next}")])
}
