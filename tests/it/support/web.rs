//! A blocking HTTP client that shares no code with the product's.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{Request, Response};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, which Google does not require")]
pub fn client<B: hyper::body::Body<Data: Send> + Send>()
-> Client<hyper_rustls::HttpsConnector<hyper_util::client::legacy::connect::HttpConnector>, B> {
    let tls =
        HttpsConnectorBuilder::new().with_provider_and_webpki_roots(Arc::new(rustls::crypto::ring::default_provider()));
    Client::builder(TokioExecutor::new()).build(tls.unwrap().https_or_http().enable_http1().build())
}

pub fn send(request: Request<Bytes>) -> Response<String> {
    let exchange = async {
        let (head, body) = client().request(request.map(Full::new)).await.unwrap().into_parts();
        Response::from_parts(head, String::from_utf8_lossy(&body.collect().await.unwrap().to_bytes()).into_owned())
    };
    block_on(async { tokio::time::timeout(Duration::from_secs(200), exchange).await.unwrap() })
}

pub fn get(url: &str) -> Response<String> {
    send(Request::get(url).body(Bytes::new()).unwrap())
}
