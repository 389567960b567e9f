//! `sheetsync login`: sends a person to the consent page, and waits on loopback for the browser to come back.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::process::Stdio;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::{connect, stdio};
use crate::error::{Error, ErrorKind, Result};
use crate::google::login::{self, AGAIN, Attempt};
use crate::net::http::{self, Https, Transport};
use crate::net::secret::Secret;
use crate::schedule::command;

const PATIENCE: Duration = Duration::from_secs(600);
const TOKEN_DEADLINE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// The id of an OAuth client of type Desktop app; else the config's, or GOOGLE_CLIENT_ID
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// Its secret; else the config's, or GOOGLE_CLIENT_SECRET
    #[arg(long, value_name = "SECRET")]
    client_secret: Option<String>,
    #[command(flatten)]
    config: connect::ConfigFlag,
    /// Only print the consent page's address
    #[arg(long)]
    no_browser: bool,
    /// The consent page
    #[arg(long, value_name = "URL", default_value = "https://accounts.google.com/o/oauth2/v2/auth")]
    consent_url: String,
}

pub async fn run(args: Args) -> Result<()> {
    let config = args.config.load()?;
    let (client, token_url) = config.oauth_client(args.client_id, args.client_secret.map(Secret::new))?;
    http::private_uri(&args.consent_url).map_err(|error| error.at("--consent-url"))?;
    let token_url = http::private_uri(token_url)?;
    let file = login::required_file()?;

    let deaf = |cause| Error::io(ErrorKind::Io, "cannot listen on 127.0.0.1", cause);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(deaf)?;
    let attempt = Arc::new(Attempt::new(client, format!("http://{}", listener.local_addr().map_err(deaf)?))?);
    let url = attempt.consent_url(&args.consent_url);
    tracing::info!("to let sheetsync edit your spreadsheets, open this in a browser on this machine:");
    stdio::print([&url])?;
    if !args.no_browser {
        open_browser(&url);
    }
    let late = |_| Error::new(ErrorKind::Access, "no consent came within 10 minutes").advise(AGAIN);
    let code = tokio::time::timeout(PATIENCE, await_code(listener, &attempt)).await.map_err(late)??;

    let request = Request::post(token_url)
        .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
        .body(attempt.trade(&code).into())
        .expect("the URL is already parsed");
    let reply = Https::new().send(request, TOKEN_DEADLINE).await.map_err(|cause| {
        Error::new(ErrorKind::Unavailable, format!("cannot reach the token endpoint: {cause}"))
            .advise(AGAIN)
            .caused_by(cause)
    })?;
    attempt.granted(reply.status().as_u16(), reply.body())?.save(&file)?;
    tracing::info!("logged in; the login is saved in {}", file.display());
    Ok(())
}

/// Runs the first of the system's launchers that is installed. The address is printed too, so a failure costs nothing.
fn open_browser(url: &str) {
    command::restore_huge_pages();
    let launchers = open::commands(url);
    std::thread::spawn(move || {
        launchers.into_iter().any(|mut launcher| {
            launcher.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status().is_ok()
        })
    });
}

/// Browsers open spare connections and leave them idle, so all are served at once.
async fn await_code(listener: TcpListener, attempt: &Arc<Attempt>) -> Result<Secret> {
    let mut visits = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => if let Ok((socket, _)) = accepted {
                visits.spawn(visit(socket, attempt.clone()));
            },
            Some(visited) = visits.join_next() => if let Ok(Some(code)) = visited {
                return code;
            },
        }
    }
}

async fn visit(socket: TcpStream, attempt: Arc<Attempt>) -> Option<Result<Secret>> {
    let answer = OnceLock::new();
    let service = service_fn(|request: Request<_>| {
        let (status, text) = match attempt.code(request.uri().query().unwrap_or_default()) {
            Some(code) if answer.get_or_init(|| code.clone()).is_ok() => (200, "Thank you. Go back to the terminal."),
            Some(_) => (200, "Consent was not given. Go back to the terminal."),
            None => (400, "This is not the login that sheetsync is waiting for."),
        };
        let page = Response::builder().status(status).header(CONTENT_TYPE, "text/plain");
        std::future::ready(Ok::<_, Infallible>(page.body(Full::new(Bytes::from(text))).expect("the head is fixed")))
    });
    http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(socket), service).await.ok();
    answer.into_inner()
}
