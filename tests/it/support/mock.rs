//! Small servers that stand in for token endpoints, webhooks and a company's proxy.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use bytes::Bytes;
use hyper::{Request, Response};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::Value as Json;

pub struct Mock {
    pub url: String,
    seen: Arc<Mutex<Vec<Request<Bytes>>>>,
}

impl Mock {
    /// `answer` is given each request with its body uncompressed.
    pub fn start(answer: impl Fn(&Request<Bytes>) -> Response<Bytes> + Send + Sync + 'static) -> Self {
        Self::serve(None, answer)
    }

    /// Speaks https with a certificate from an authority of its own, which is returned as PEM.
    pub fn secure(answer: impl Fn(&Request<Bytes>) -> Response<Bytes> + Send + Sync + 'static) -> (Self, String) {
        let mut authority = rcgen::CertificateParams::default();
        authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        authority.distinguished_name.push(rcgen::DnType::CommonName, "A company");
        let authority = rcgen::CertifiedIssuer::self_signed(authority, rcgen::KeyPair::generate().unwrap()).unwrap();
        let key = rcgen::KeyPair::generate().unwrap();
        let leaf = rcgen::CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &authority).unwrap();
        #[expect(deprecated, reason = "ring lacks post-quantum key exchange")]
        let tls = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let tls = tls.with_single_cert(vec![leaf.der().clone()], key.serialize_der().try_into().unwrap()).unwrap();
        (Self::serve(Some(Arc::new(tls)), answer), authority.pem())
    }

    fn serve(
        tls: Option<Arc<ServerConfig>>,
        answer: impl Fn(&Request<Bytes>) -> Response<Bytes> + Send + Sync + 'static,
    ) -> Self {
        let scheme = if tls.is_some() { "https" } else { "http" };
        Self::listen(scheme, move |socket, note| {
            let answer = |request: Request<Bytes>| {
                note(request.clone());
                answer(&request)
            };
            match &tls {
                Some(tls) => exchange(StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), socket), answer),
                None => exchange(socket, answer),
            }
        })
    }

    /// A proxy that tunnels to loopback for whoever sends this `Proxy-Authorization`.
    pub fn proxy(authorization: &'static str) -> Self {
        Self::listen("http", move |mut near, note| {
            let request = read_request(&mut near)?;
            note(request.clone());
            if header(&request, "proxy-authorization") != authorization {
                return near.write_all(b"HTTP/1.1 407 Who\r\n\r\n");
            }
            let mut far = TcpStream::connect(("127.0.0.1", request.uri().port_u16().unwrap()))?;
            near.write_all(b"HTTP/1.1 200 Open\r\n\r\n")?;
            let (mut from, mut to) = (near.try_clone()?, far.try_clone()?);
            thread::spawn(move || io::copy(&mut from, &mut to));
            io::copy(&mut far, &mut near).map(drop)
        })
    }

    fn listen(
        scheme: &str,
        handle: impl Fn(TcpStream, &dyn Fn(Request<Bytes>)) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self { url: format!("{scheme}://{}", listener.local_addr().unwrap()), seen: Arc::default() };
        let shared = Arc::new((handle, mock.seen.clone()));
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let shared = shared.clone();
                thread::spawn(move || shared.0(socket, &|request| shared.1.lock().unwrap().push(request)));
            }
        });
        mock
    }

    pub fn seen(&self) -> Vec<Request<Bytes>> {
        self.seen.lock().unwrap().clone()
    }
}

fn read_request(socket: impl Read) -> io::Result<Request<Bytes>> {
    let mut reader = BufReader::new(socket);
    let lines: Vec<_> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let words: Vec<_> = lines.first().ok_or(io::ErrorKind::UnexpectedEof)?.split(' ').collect();
    let headers = lines[1..].iter().filter_map(|line| line.split_once(": "));
    let head = headers.fold(Request::builder(), |head, (name, value)| head.header(name, value));
    let request = head.method(words[0]).uri(words[1]).body(Bytes::new()).unwrap();
    let mut body = vec![0; header(&request, "content-length").parse().unwrap_or(0)];
    reader.read_exact(&mut body)?;
    if header(&request, "content-encoding") == "gzip" {
        body = io::read_to_string(flate2::read::GzDecoder::new(&body[..]))?.into();
    }
    Ok(request.map(|_| body.into()))
}

fn exchange(mut socket: impl Read + Write, answer: impl Fn(Request<Bytes>) -> Response<Bytes>) -> io::Result<()> {
    let reply = answer(read_request(&mut socket)?);
    let head =
        format!("HTTP/1.1 {}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n", reply.status(), reply.body().len());
    socket.write_all(&[head.as_bytes(), reply.body()].concat())?;
    socket.flush()
}

pub fn reply(status: u16, body: Json) -> Response<Bytes> {
    Response::builder().status(status).body(body.to_string().into()).unwrap()
}

/// A header's value, which is empty if it was not sent.
pub fn header<'a>(request: &'a Request<Bytes>, name: &str) -> &'a str {
    request.headers().get(name).map_or("", |value| value.to_str().unwrap())
}

/// A request's body, whether that is JSON or a form.
pub fn body(request: &Request<Bytes>) -> Json {
    serde_json::from_slice(request.body()).unwrap_or_else(|_| form_urlencoded::parse(request.body()).collect())
}
