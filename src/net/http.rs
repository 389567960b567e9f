//! The one way onto the network. Callers see whole, uncompressed bodies, and a failure says whether
//! the request may have arrived. Redirects are never followed, and plain http never leaves this machine.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr};
use std::pin::Pin;
use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use flate2::Compression;
use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;
use http_body_util::{BodyExt, Full};
use hyper::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HeaderValue, USER_AGENT};
use hyper::{Request, Response, Uri};

use super::connect::{self, Pool, pool_for};
use crate::error::{Error, ErrorKind, Result};

/// A larger body is compressed less thoroughly, to save CPU in a backfill.
const BULK_ABOVE_BYTES: usize = 1 << 20;
const BULK_GZIP_LEVEL: u32 = 2;
const GZIP_ABOVE_BYTES: usize = 1000;
/// Google compresses a reply only for an agent whose name holds "gzip".
const AGENT: &str = concat!("sheetsync/", env!("CARGO_PKG_VERSION"), " (gzip)");

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TransportError {
    /// The request surely never reached the server.
    #[error("{0}")]
    NotSent(String),
    /// The request never reached the server, and will not until a proxy or a certificate is put right.
    #[error("{why}. {remedy}")]
    Blocked { why: String, remedy: &'static str },
    /// The server may have acted on the request.
    #[error("{0}")]
    Lost(String),
}

/// Marks a request for a server that is not known to accept gzip.
#[derive(Clone, Copy)]
pub struct Uncompressed;

pub type Sending = Pin<Box<dyn Future<Output = Result<Response<Bytes>, TransportError>> + Send>>;

#[cfg_attr(test, mockall::automock)]
pub trait Transport: Send + Sync {
    /// Makes one attempt. `deadline` runs until the last byte of the reply.
    fn send(&self, request: Request<Bytes>, deadline: Duration) -> Sending;
}

/// The real network. Each scheme's pool is made on first use, so a local run never loads certificates.
#[derive(Default)]
pub struct Https {
    secure: OnceLock<Pool<Full<Bytes>>>,
    plain: OnceLock<Pool<Full<Bytes>>>,
}

impl Https {
    pub fn new() -> Self {
        Self::default()
    }
}

impl Transport for Https {
    fn send(&self, request: Request<Bytes>, deadline: Duration) -> Sending {
        let uri = request.uri();
        if !is_private(uri) && !is_metadata_server(uri) {
            return Box::pin(std::future::ready(Err(TransportError::NotSent(HTTPS_ONLY.into()))));
        }
        let pool = if is_https(uri) { &self.secure } else { &self.plain }.get_or_init(|| pool_for(uri)).clone();
        Box::pin(async move {
            let late = |_| TransportError::Lost(format!("no complete reply within {} s", deadline.as_secs()));
            tokio::time::timeout(deadline, exchange(pool, request)).await.map_err(late)?
        })
    }
}

const HTTPS_ONLY: &str = "the address must start with https:// (plain http is allowed only on loopback)";

/// Parses an address that credentials will be sent to.
pub fn private_uri(url: &str) -> Result<Uri> {
    let uri = url.parse().map_err(|why| Error::new(ErrorKind::Config, format!("not a URL: {why}")))?;
    if is_private(&uri) { Ok(uri) } else { Err(Error::new(ErrorKind::Config, HTTPS_ONLY)) }
}

fn is_https(uri: &Uri) -> bool {
    uri.scheme_str() == Some("https")
}

fn is_private(uri: &Uri) -> bool {
    let is_loopback = |host: &str| {
        host.eq_ignore_ascii_case("localhost")
            || host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
    };
    is_https(uri) || (uri.scheme_str() == Some("http") && uri.host().is_some_and(is_loopback))
}

/// Parses an address that a token will be fetched from, which may be a cloud machine's metadata server.
pub fn token_source_uri(url: &str) -> Result<Uri> {
    url.parse().ok().filter(is_metadata_server).map_or_else(|| private_uri(url), Ok)
}

/// The host of a virtual machine answers these addresses itself, and only in plain http.
fn is_metadata_server(uri: &Uri) -> bool {
    let is_link_local = |host: &str| host.parse().is_ok_and(|address: Ipv4Addr| address.is_link_local());
    uri.scheme_str() == Some("http")
        && uri.host().is_some_and(|host| host == "metadata.google.internal" || is_link_local(host))
}

async fn exchange(pool: Pool<Full<Bytes>>, request: Request<Bytes>) -> Result<Response<Bytes>, TransportError> {
    let request = encode(request).map_err(|why| TransportError::NotSent(causes(&why)))?;
    let (mut head, body) = pool.request(request.map(Full::new)).await?.into_parts();
    let cut = |why: &dyn std::error::Error| TransportError::Lost(format!("the reply was cut short: {}", causes(why)));
    let mut body = body.collect().await.map_err(|why| cut(&why))?.to_bytes();
    if head.headers.remove(CONTENT_ENCODING).is_some_and(|coding| coding == "gzip") && !body.is_empty() {
        head.headers.remove(CONTENT_LENGTH);
        body = gunzip(&body).map_err(|why| cut(&why))?;
    }
    Ok(Response::from_parts(head, body))
}

impl From<hyper_util::client::legacy::Error> for TransportError {
    fn from(error: hyper_util::client::legacy::Error) -> Self {
        let why = causes(&error);
        match connect::remedy(&error) {
            _ if !error.is_connect() => Self::Lost(why),
            Some(remedy) => Self::Blocked { why, remedy },
            None => Self::NotSent(why),
        }
    }
}

/// hyper's outermost message names only the stage that failed.
fn causes(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {}", causes(cause)))
}

fn encode(request: Request<Bytes>) -> io::Result<Request<Bytes>> {
    let (mut head, mut body) = request.into_parts();
    head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
    head.headers.insert(USER_AGENT, HeaderValue::from_static(AGENT));
    let is_json = head.headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"));
    if is_json && body.len() > GZIP_ABOVE_BYTES && head.extensions.get::<Uncompressed>().is_none() {
        head.headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        body = gzip(&body)?;
    }
    Ok(Request::from_parts(head, body))
}

fn gzip(plain: &[u8]) -> io::Result<Bytes> {
    let level = if plain.len() > BULK_ABOVE_BYTES { Compression::new(BULK_GZIP_LEVEL) } else { Compression::default() };
    let mut encoder = GzEncoder::new(Vec::with_capacity(plain.len() / 8), level);
    encoder.write_all(plain)?;
    Ok(encoder.finish()?.into())
}

fn gunzip(packed: &[u8]) -> io::Result<Bytes> {
    // The trailer states the size, which saves regrowing a large buffer. A cut stream ends in noise, hence the bound.
    let stated = packed.last_chunk().map_or(0, |size| u32::from_le_bytes(*size) as usize);
    let mut plain = Vec::with_capacity(stated.min(64 << 20));
    MultiGzDecoder::new(packed).read_to_end(&mut plain)?;
    Ok(plain.into())
}

#[cfg(test)]
pub mod tests {
    use std::sync::Arc;

    use hyper::service::service_fn;
    use hyper_util::rt::TokioIo;
    use pretty_assertions::assert_eq;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    async fn listen() -> (TcpListener, String) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        (listener, url)
    }

    /// Starts a server on loopback and returns its origin.
    pub async fn serve(answer: impl Fn(Request<Bytes>) -> Response<Bytes> + Send + Sync + 'static) -> String {
        let (listener, url) = listen().await;
        let answer = Arc::new(answer);
        let service = service_fn(move |request: Request<hyper::body::Incoming>| {
            let answer = answer.clone();
            async move {
                let (head, body) = request.into_parts();
                let request = Request::from_parts(head, body.collect().await?.to_bytes());
                Ok::<_, hyper::Error>(answer(request).map(Full::new))
            }
        });
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let server = hyper::server::conn::http1::Builder::new();
                tokio::spawn(server.serve_connection(TokioIo::new(socket), service.clone()));
            }
        });
        url
    }

    async fn get(url: &str, deadline: Duration) -> Result<Response<Bytes>, TransportError> {
        Https::new().send(Request::get(url).body(Bytes::new()).unwrap(), deadline).await
    }

    #[tokio::test]
    async fn only_large_json_is_compressed_and_replies_come_back_plain() {
        let url = serve(|request| {
            assert_eq!(request.headers()[ACCEPT_ENCODING], "gzip");
            assert!(request.headers()[USER_AGENT].to_str().unwrap().contains("gzip"));
            let mut echo = Response::builder().header("wire-bytes", request.body().len());
            if let Some(coding) = request.headers().get(CONTENT_ENCODING) {
                echo = echo.header(CONTENT_ENCODING, coding);
            }
            echo.body(request.into_body()).unwrap()
        })
        .await;
        let https = Https::new();
        for (kind, size, shrinks) in
            [("application/json", 1000, false), ("application/json", 1001, true), ("text/plain", 5000, false)]
        {
            let body = Bytes::from("7".repeat(size));
            let request = Request::post(&url).header(CONTENT_TYPE, kind).body(body.clone()).unwrap();
            let reply = https.send(request, Duration::from_secs(60)).await.unwrap();
            assert_eq!((reply.headers()["wire-bytes"] != size.to_string(), reply.body()), (shrinks, &body));
        }
    }

    #[tokio::test]
    async fn a_failure_says_whether_the_request_may_have_arrived() {
        let (listener, url) = listen().await;
        drop(listener);
        assert!(matches!(get(&url, Duration::from_secs(60)).await, Err(TransportError::NotSent(_))));

        let half = "HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n{";
        let bad_gzip = "HTTP/1.1 200 OK\r\ncontent-encoding: gzip\r\ncontent-length: 1\r\n\r\n{";
        for (reply, stalls) in [("", false), (half, false), (bad_gzip, false), (half, true)] {
            let (listener, url) = listen().await;
            tokio::spawn(async move {
                let (mut socket, _) = listener.accept().await.unwrap();
                assert!(socket.read(&mut [0; 1000]).await.unwrap() > 0);
                socket.write_all(reply.as_bytes()).await.unwrap();
                if stalls {
                    std::future::pending::<()>().await;
                }
            });
            let outcome = get(&url, Duration::from_millis(if stalls { 50 } else { 60_000 })).await;
            assert!(matches!(outcome, Err(TransportError::Lost(_))), "{reply:?}: {outcome:?}");
        }
    }

    #[test]
    fn plain_http_is_for_loopback_only() {
        for url in ["https://example.invalid", "http://localhost:1", "http://127.0.0.2/x", "http://[::1]:1"] {
            assert!(private_uri(url).is_ok(), "{url}");
        }
        for url in ["http://example.invalid", "http://127.0.0.1.invalid", "http://localhost@a.invalid", "localhost", ""]
        {
            assert_eq!(private_uri(url).unwrap_err().kind, ErrorKind::Config, "{url}");
            assert!(token_source_uri(url).is_err(), "{url}");
        }
    }
}
