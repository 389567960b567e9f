//! Real TLS handshakes, straight and through a proxy.

use pretty_assertions::assert_eq;
use serde_json::json;

use crate::credentials::key_file;
use crate::support::environment::sync;
use crate::support::mock::{Mock, reply};
use crate::support::process::assert_mentions;
use crate::support::{Running, Sandbox};

/// The emulator and a Stripe that refuses every key, behind https. Returns the path of the authority's certificate too.
fn behind_tls() -> (Sandbox, String) {
    let sandbox = Sandbox::default();
    let emulator = sandbox.emulator.clone();
    let (front, authority) = Mock::secure(move |request| match request.uri().path().starts_with("/v1/") {
        true => reply(401, json!({})),
        false => emulator.handle(request.clone()),
    });
    let authority = sandbox.file("authority.pem", authority).display().to_string();
    let settings = json!({
        "api_url": front.url, "token_url": format!("{}/token", front.url), "stripe_url": front.url,
        "access_token": null, "client_id": "i", "client_secret": "s", "refresh_token": "r",
    });
    (sandbox.with(settings), authority)
}

#[test]
fn an_unknown_authority_is_refused_until_it_is_trusted() {
    let (sandbox, authority) = behind_tls();
    assert_mentions(&sync(&sandbox, &[]).exits(1).stderr, &["certificate", "set SSL_CERT_FILE"]);
    assert_mentions(&sync(&sandbox, &[("SSL_CERT_FILE", "missing.pem")]).exits(1).stderr, &["gives no PEM"]);
    assert_eq!(sandbox.emulator.take_calls().len(), 0);
    sync(&sandbox, &[("SSL_CERT_FILE", &authority)]).exits(0);
    assert_eq!(sandbox.rows("t"), ["id", "a"]);
}

#[test]
fn every_call_goes_through_the_proxy() {
    let key = json!({"refresh_token": null, "service_account": key_file()});
    for (name, credentials) in [("HTTPS_PROXY", json!({})), ("https_proxy", key)] {
        let (sandbox, authority) = behind_tls();
        let (sandbox, proxy) = (sandbox.with(credentials), Mock::proxy("Basic bWU6aHVAc2g="));
        let url = proxy.url.replace("//", "//me:hu%40sh@");
        let variables = [("SSL_CERT_FILE", &*authority), (name, &url)];
        sync(&sandbox, &variables).exits(0);
        // The server closes each connection, so each call needs a tunnel of its own.
        let calls = sandbox.emulator.take_calls();
        assert_eq!((&*calls[0].path, calls.len()), ("/token", proxy.seen().len()));

        let mut stripe = sandbox.bare(&["stripe", "--config", &sandbox.config.to_string()]);
        let refused = Running::start(stripe.envs(variables).env("STRIPE_API_KEY", "rk_test_1")).finish().exits(1);
        assert_mentions(&refused.stderr, &["does not accept the API key"]);
        assert_eq!(proxy.seen().len(), calls.len() + sandbox.emulator.take_calls().len() + 1);
    }
}

#[test]
fn no_proxy_and_plain_http_go_straight() {
    let ((sandbox, authority), proxy) = (behind_tls(), Mock::proxy(""));
    sync(&sandbox, &[("SSL_CERT_FILE", &authority), ("HTTPS_PROXY", &proxy.url), ("NO_PROXY", "127.0.0.1")]).exits(0);
    sync(&Sandbox::default(), &[("HTTPS_PROXY", &proxy.url), ("HTTP_PROXY", &proxy.url)]).exits(0);
    assert_eq!(proxy.seen().len(), 0);
}

#[test]
fn a_proxy_that_cannot_be_used_is_never_bypassed() {
    let ((sandbox, authority), proxy) = (behind_tls(), Mock::proxy("Basic other"));
    for (user, problem) in [("//me:hush@", "authorization required"), ("//me:hush hush@", "HTTPS_PROXY is not")] {
        let url = proxy.url.replace("//", user);
        let failed = sync(&sandbox, &[("SSL_CERT_FILE", &authority), ("HTTPS_PROXY", &url)]).exits(1);
        assert_mentions(&failed.stderr, &[problem, "USER:PASSWORD"]);
        assert!(!failed.stderr.contains("hush"), "{}", failed.stderr);
    }
    assert_eq!(sandbox.emulator.take_calls().len(), 0);
}
