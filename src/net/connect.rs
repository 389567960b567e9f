//! Opens connections: straight or through the company's proxy, trusting the system's certificate authorities.

use std::error::Error as StdError;
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};
use std::time::Duration;

use hyper::Uri;
use hyper_rustls::{ConfigBuilderExt, HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::{CertificateError, ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier};
use tokio::net::TcpStream;
use tower_service::Service;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Short, because a write on a connection that the far side has dropped has an unknown outcome.
const IDLE_TIMEOUT: Duration = Duration::from_secs(50);

pub type Pool<B> = Client<HttpsConnector<Route>, B>;
type BoxError = Box<dyn StdError + Send + Sync>;

/// A hyper client for addresses with the scheme of `uri`.
pub fn pool_for<B: hyper::body::Body<Data: Send> + Send>(uri: &Uri) -> Pool<B> {
    static TRUSTING: LazyLock<ClientConfig> = LazyLock::new(trusting);
    let tls = match uri.scheme_str() {
        Some("https") => TRUSTING.clone(),
        _ => tls().with_root_certificates(RootCertStore::empty()).with_no_client_auth(),
    };
    let secure = || HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http().enable_http1();
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let connector = secure().wrap_connector(Route { to_proxy: secure().wrap_connector(tcp.clone()), direct: tcp });
    Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIMEOUT).build(connector)
}

/// A slim container has no certificates of its own, and then gets the built-in list.
pub fn trusting() -> ClientConfig {
    let built_in = |cause| {
        if variable(&["SSL_CERT_FILE"]).is_some() {
            tracing::warn!("SSL_CERT_FILE gives no PEM certificate, so the built-in authorities are trusted: {cause}");
        }
        tls().with_webpki_roots()
    };
    tls().with_native_roots().unwrap_or_else(built_in).with_no_client_auth()
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, which Google does not require")]
pub fn tls() -> ConfigBuilder<ClientConfig, WantsVerifier> {
    ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .with_safe_default_protocol_versions()
        .expect("ring supports the default TLS versions")
}

fn variable(names: &[&str]) -> Option<String> {
    names.iter().filter_map(|name| std::env::var(name).ok()).find(|value| !value.trim().is_empty())
}

/// No variant holds the variable's value, which may have a password in it.
#[derive(Debug, thiserror::Error)]
pub enum ProxyError {
    #[error("HTTPS_PROXY is not the URL of an http or https proxy")]
    Malformed,
    #[error("the proxy at {0} opened no tunnel")]
    NoTunnel(Uri, #[source] BoxError),
}

/// The proxy that the environment names for `uri`. As in curl, a variable in lower case comes first.
pub fn proxy_for(uri: &Uri) -> Result<Option<Intercept>, ProxyError> {
    let Some(proxy) = variable(&["https_proxy", "HTTPS_PROXY"]) else { return Ok(None) };
    choose_proxy(uri, proxy.trim(), &variable(&["no_proxy", "NO_PROXY"]).unwrap_or_default())
}

fn choose_proxy(uri: &Uri, proxy: &str, exempt: &str) -> Result<Option<Intercept>, ProxyError> {
    let matched = |exempt: &str| Matcher::builder().https(proxy).no(exempt).build().intercept(uri);
    // The matcher's `*` leaves out IP addresses, and curl's does not.
    if uri.scheme_str() != Some("https") || exempt.trim() == "*" {
        return Ok(None);
    }
    // The matcher would ignore a proxy that it cannot parse, and the call would go out directly.
    match matched("") {
        Some(proxy) if matches!(proxy.uri().scheme_str(), Some("http" | "https")) => Ok(matched(exempt)),
        _ => Err(ProxyError::Malformed),
    }
}

/// Reaches a host, over which the caller then speaks TLS. A proxy therefore sees only the host's name.
#[derive(Clone)]
pub struct Route {
    direct: HttpConnector,
    to_proxy: HttpsConnector<HttpConnector>,
}

impl Service<Uri> for Route {
    type Response = MaybeHttpsStream<TokioIo<TcpStream>>;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, BoxError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let Self { mut direct, to_proxy } = self.clone();
        Box::pin(async move {
            let Some(proxy) = proxy_for(&uri)? else { return Ok(MaybeHttpsStream::Http(direct.call(uri).await?)) };
            let mut tunnel = Tunnel::new(proxy.uri().clone(), to_proxy);
            if let Some(password) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(password.clone());
            }
            let no_tunnel = |cause: BoxError| ProxyError::NoTunnel(proxy.uri().clone(), cause);
            let opened = tokio::time::timeout(CONNECT_TIMEOUT * 2, tunnel.call(uri)).await;
            Ok(opened.map_err(|late| no_tunnel(late.into()))?.map_err(|cause| no_tunnel(cause.into()))?)
        })
    }
}

/// What to do about a failure to connect, if its cause is in this machine's settings.
pub fn remedy(error: &(dyn StdError + 'static)) -> Option<&'static str> {
    // The `source` of an I/O error skips the error that it wraps.
    let wrapped = error.downcast_ref::<std::io::Error>().and_then(|error| error.get_ref());
    let cause = wrapped.map(|cause| cause as &(dyn StdError + 'static)).or_else(|| error.source());
    cause.and_then(remedy).or(match (error.downcast_ref(), error.downcast_ref()) {
        (
            Some(rustls::Error::InvalidCertificate(
                CertificateError::ExpiredContext { .. } | CertificateError::NotValidYetContext { .. },
            )),
            _,
        ) => Some("Check this machine's clock. If it is right, the server or the proxy needs a new certificate."),
        (Some(rustls::Error::InvalidCertificate(_)), _) => Some(
            "If your company inspects TLS, add its certificate authority to the system's store, or set \
             SSL_CERT_FILE to a PEM file that holds it.",
        ),
        (_, Some(ProxyError::Malformed | ProxyError::NoTunnel(..))) => Some(
            "HTTPS_PROXY takes http://HOST:PORT or http://USER:PASSWORD@HOST:PORT, with any punctuation in the \
             password percent-encoded. The proxy must allow this host, or NO_PROXY must list it.",
        ),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use pretty_assertions::assert_eq;

    use super::*;

    #[test]
    fn the_variables_are_read_as_curl_reads_them() {
        const PROXY: Result<Option<&str>, ()> = Ok(Some("http://proxy.invalid:3128/"));
        for (url, proxy, exempt, expected) in [
            ("https://api.example.invalid", "http://proxy.invalid:3128", "", PROXY),
            ("https://api.example.invalid", "proxy.invalid:3128", "ample.invalid", PROXY),
            ("https://api.example.invalid", "http://me:a%40b@proxy.invalid:3128/", "localhost", PROXY),
            ("https://api.example.invalid", "proxy.invalid:3128", "a.invalid, .Example.invalid", Ok(None)),
            ("https://127.0.0.1:1", "proxy.invalid:3128", "127.0.0.0/8", Ok(None)),
            ("https://127.0.0.1:1", "proxy.invalid:3128", "*", Ok(None)),
            ("http://127.0.0.1:1", "not a proxy", "", Ok(None)),
            ("https://api.example.invalid", "not a proxy", "", Err(())),
            ("https://api.example.invalid", "socks5://proxy.invalid:1080", "", Err(())),
        ] {
            let chosen = choose_proxy(&url.parse().unwrap(), proxy, exempt);
            let chosen = chosen.map(|proxy| proxy.map(|proxy| proxy.uri().to_string())).map_err(drop);
            assert_eq!(chosen, expected.map(|url| url.map(String::from)), "{url} {proxy} {exempt}");
        }
    }
}
