//! Set-up as a new user meets it. The test plays the browser.

use crate::support::process::assert_mentions;
use crate::support::{Finished, Running, Sandbox, web};
use pretty_assertions::assert_eq;
use rsa::pkcs8::{EncodePrivateKey, LineEnding};
use serde_json::json;

const SYNC: [&str; 5] = ["sync", "--stream", "t", "--mode", "append_only"];
const FILE: &str = "config/login.json";

fn logged_out() -> Sandbox {
    Sandbox::default().with(json!({"access_token": null}))
}

/// `going` and `returning` alter the address of the consent page and of the redirect.
fn log_in(sandbox: &Sandbox, going: (&str, &str), returning: (&str, &str)) -> Finished {
    let (consent, config) = (format!("{}/consent", sandbox.url()), sandbox.config.to_string());
    let args = ["login", "--no-browser", "--consent-url", &consent, "--client-id", "app", "--config", &config];
    let mut login = Running::start(sandbox.bare(&args).env("GOOGLE_CLIENT_SECRET", "hush"));
    let consented = web::get(&login.line_with("/consent?").replace(going.0, going.1));
    let back = consented.headers()["location"].to_str().unwrap();
    let _idle = std::net::TcpStream::connect(back.split(['/', '?']).nth(2).unwrap()).unwrap();
    assert_eq!(web::get(&back.replace("state=", "state=other")).status(), 400);
    assert_eq!(web::get(&back.replace(returning.0, returning.1)).status(), 200);
    let finished = login.finish();
    for secret in ["hush", "emulator-refresh"] {
        assert!(!finished.stdout.contains(secret) && !finished.stderr.contains(secret));
    }
    finished
}

#[test]
fn later_commands_find_the_login() {
    let sandbox = logged_out();
    assert_mentions(&sandbox.run(&SYNC, "{\"a\":1}").exits(2).stderr, &["sheetsync login"]);
    log_in(&sandbox, ("", ""), ("", "")).exits(0);
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        assert_eq!(sandbox.folder().join(FILE).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    sandbox.run(&SYNC, "{\"a\":1}").exits(0);
    assert_eq!(sandbox.rows("t"), ["a", "1"]);

    for (saved, problem) in [("{\"version\": 2}", "another version"), ("hush", "is damaged")] {
        sandbox.file(FILE, saved);
        assert_mentions(&sandbox.run(&SYNC, "").exits(2).stderr, &[problem, "sheetsync login"]);
    }
}

#[test]
fn a_failed_login_saves_nothing() {
    for (going, returning, problem) in [
        (("", ""), ("code=", "error=access_denied&x="), "consent was not given: access_denied"),
        (("code_challenge=", "code_challenge=other"), ("", ""), "invalid_grant"),
    ] {
        let sandbox = logged_out();
        assert_mentions(&log_in(&sandbox, going, returning).exits(1).stderr, &[problem]);
        assert!(!sandbox.folder().join(FILE).exists());
    }
    assert_mentions(&logged_out().run(&["login", "--no-browser"], "").exits(2).stderr, &["--client-id", "Desktop app"]);
}

#[test]
fn a_service_account_with_no_spreadsheet_is_told_what_to_do() {
    let key = rsa::RsaPrivateKey::new(&mut rsa::rand_core::OsRng, 2048).unwrap().to_pkcs8_pem(LineEnding::LF).unwrap();
    let account = json!({"client_email": "bot@example.invalid", "private_key": *key});
    let sandbox = logged_out().with(json!({"spreadsheet_id": null, "service_account": account}));
    let (catalog, creating) = (r#"{"streams": [{"stream": {"name": "t"}}]}"#, [&SYNC[..], &["--create"]].concat());
    let commands: [&[&str]; 6] = [
        &SYNC,
        &creating,
        &["check"],
        &["teardown"],
        &["setup", "--catalog", catalog],
        &["write", "--catalog", catalog],
    ];
    for command in commands {
        assert_mentions(&sandbox.run(command, "").stderr, &["cannot create", "share it with bot@example.invalid"]);
    }
}

#[test]
fn completions_know_the_commands_and_flags() {
    let script = Running::start(&mut logged_out().bare(&["completions", "bash"])).finish().exits(0).stdout;
    assert_mentions(&script, &["login", "--no-browser"]);
}
