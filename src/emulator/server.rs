//! The loopback HTTP server. It adds gzip, latency and faults to what `handle` does.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::thread::JoinHandle;

use bytes::Bytes;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use super::refusal::Refusal;
use super::{Calls, Effect, Emulator, consent, fault, page, respond, route};

/// Google does not document its own. Level 1 is no guide to it: zlib-rs then skips Huffman coding by frequency.
const GZIP_LEVEL: u32 = 3;

/// A running HTTP server. Dropping it stops the server.
pub struct Server {
    address: SocketAddr,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Server {
    /// The base URL, such as `http://127.0.0.1:8085`, with no trailing slash.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub(super) fn start(emulator: Emulator, port: u16) -> io::Result<Self> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = {
            let _context = runtime.enter();
            TcpListener::from_std(listener)?
        };
        runtime.spawn(accept(listener, emulator));
        let (stop, stopped) = oneshot::channel();
        let thread =
            std::thread::Builder::new().name("emulator".into()).spawn(move || drop(runtime.block_on(stopped)))?;
        Ok(Self { address, running: Some((stop, thread)) })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            drop(thread.join());
        }
    }
}

async fn accept(listener: TcpListener, emulator: Emulator) {
    loop {
        let Ok((stream, _)) = listener.accept().await else { continue };
        drop(stream.set_nodelay(true));
        let emulator = emulator.clone();
        // A task of its own lets a call run on after its client has left, as the service's do.
        let service = service_fn(move |request| {
            let call = tokio::spawn(exchange(emulator.clone(), request));
            async { call.await? }
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

/// An error closes the connection with no reply.
async fn exchange(emulator: Emulator, request: Request<Incoming>) -> io::Result<Response<Full<Bytes>>> {
    if request.method() == Method::GET && matches!(request.uri().path(), "/" | "/favicon.ico") {
        let html = page::render(emulator.state().books.values().map(|(book, _)| book));
        return Response::builder()
            .header(header::CONTENT_TYPE, "text/html; charset=utf-8")
            .header(header::CONTENT_SECURITY_POLICY, "default-src 'none'; style-src 'unsafe-inline'")
            .body(html.into())
            .map_err(io::Error::other);
    }
    if request.method() == Method::GET && request.uri().path() == "/consent" {
        return match consent::redirect(request.uri().query().unwrap_or_default()) {
            Ok(back) => Response::builder()
                .status(302)
                .header(header::LOCATION, back)
                .body(Full::default())
                .map_err(io::Error::other),
            Err(refusal) => Ok(respond(Err(refusal)).map(Full::new)),
        };
    }
    let (head, body) = request.into_parts();
    let mut request = Request::from_parts(head, body.collect().await.map_err(io::Error::other)?.to_bytes());
    let received = request.body().len();
    let mut response = match decompress(&mut request) {
        Ok(()) => perform(&emulator, &request).await,
        Err(error) => Some(respond(Err(format!("The body is not valid gzip: {error}").into()))),
    };
    // Google compresses only for a client that also has "gzip" in its User-Agent.
    if let Some(response) = &mut response
        && says_gzip(&request, header::ACCEPT_ENCODING)
        && says_gzip(&request, header::USER_AGENT)
    {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::new(GZIP_LEVEL));
        encoder.write_all(response.body())?;
        *response.body_mut() = encoder.finish()?.into();
        response.headers_mut().insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    }
    emulator.state().record(&request, received, response.as_ref());
    response.map(|response| response.map(Full::new)).ok_or_else(|| io::Error::other("scripted hang-up"))
}

fn says_gzip(request: &Request<Bytes>, name: HeaderName) -> bool {
    request.headers().get(name).and_then(|value| value.to_str().ok()).is_some_and(|value| value.contains("gzip"))
}

fn decompress(request: &mut Request<Bytes>) -> io::Result<()> {
    if says_gzip(request, header::CONTENT_ENCODING) {
        let mut plain = Vec::new();
        GzDecoder::new(request.body().as_ref()).read_to_end(&mut plain)?;
        *request.body_mut() = plain.into();
    }
    Ok(())
}

/// Gives `None` to hang up.
async fn perform(emulator: &Emulator, request: &Request<Bytes>) -> Option<Response<Bytes>> {
    let kind = route::classify(request);
    let (effect, latency) = {
        let mut state = emulator.state();
        (fault::take_due(&mut state.faults, kind), state.options.latency)
    };
    if !latency.is_zero() {
        tokio::time::sleep(latency).await;
    }
    let apply = || emulator.state().answer(request);
    let refuse = |status| match (status, kind) {
        (400, Calls::Token) => Refusal::oauth("invalid_grant", "Token has been expired or revoked."),
        // The window is reported as just closing, since the next call will be let through.
        (429, _) => Refusal::over_quota(kind == Calls::Write, 60, super::gate::epoch_seconds().saturating_sub(60)),
        _ => Refusal::usual(status),
    };
    Some(respond(match effect {
        None => apply(),
        Some(Effect::Refuse(status)) => Err(refuse(status)),
        Some(Effect::ApplyThenRefuse(status)) => {
            drop(apply());
            Err(refuse(status))
        }
        Some(Effect::HangUp) => return None,
        Some(Effect::ApplyThenHangUp) => {
            drop(apply());
            return None;
        }
        Some(Effect::Stall(time)) => {
            tokio::time::sleep(time).await;
            apply()
        }
        Some(Effect::EditFirst(requests)) => {
            match emulator.edit(route::spreadsheet_id(request.uri().path()).unwrap_or_default(), requests) {
                Ok(_) => apply(),
                Err(problem) => Err(format!("The scripted edit failed: {problem}").into()),
            }
        }
    }))
}
