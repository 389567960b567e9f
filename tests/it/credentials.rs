//! Each kind of credentials, from its file to a row, against a mock of Google's token services.

use std::sync::LazyLock;

use base64::Engine;
use pretty_assertions::assert_eq;
use rsa::pkcs8::{EncodePrivateKey, LineEnding};
use serde_json::{Value as Json, json};

use crate::support::environment::sync;
use crate::support::mock::{Mock, body, header, reply};
use crate::support::process::assert_mentions;
use crate::support::{Finished, Sandbox, with};

const SHEETS: &str = "https://www.googleapis.com/auth/spreadsheets";
const CLOUD: &str = "https://www.googleapis.com/auth/cloud-platform";
const ACCOUNT: &str = "/v1/projects/-/serviceAccounts/bot@example.invalid";
const METADATA: &str = "/computeMetadata/v1/instance/service-accounts/default/token";

pub fn key_file() -> Json {
    static KEY: LazyLock<String> = LazyLock::new(|| {
        let key = rsa::RsaPrivateKey::new(&mut rsa::rand_core::OsRng, 2048).unwrap();
        key.to_pkcs8_pem(LineEnding::LF).unwrap().to_string()
    });
    json!({"type": "service_account", "client_email": "bot@example.invalid", "private_key": *KEY})
}

/// Google's services, with the emulator as the Sheets API. The path that ends in `refused` answers with a refusal.
fn google(refused: &'static str) -> (Sandbox, Mock) {
    let sandbox = Sandbox::default();
    let emulator = sandbox.emulator.clone();
    let mock = Mock::start(move |request| match request.uri().path() {
        path if path.starts_with(ACCOUNT) && path.ends_with(refused) => {
            reply(403, json!({"error": {"message": "Permission denied."}}))
        }
        path @ (METADATA | "/oidc") if path.ends_with(refused) => reply(404, json!("hush")),
        path if path.ends_with(refused) => reply(400, json!({"error": "invalid_grant"})),
        "/oidc" => reply(200, json!({"value": "hush.from.url"})),
        "/token" | "/sts" | METADATA => {
            reply(200, json!({"access_token": "emulator", "token_type": "Bearer", "expires_in": 3600}))
        }
        path if path.ends_with(":signJwt") => reply(200, json!({"signedJwt": "signed.by.google"})),
        path if path.ends_with(":generateAccessToken") => {
            reply(200, json!({"accessToken": "emulator", "expireTime": "2999-01-01T00:00:00Z"}))
        }
        _ => emulator.handle(request.clone()),
    });
    let urls = json!({"access_token": null, "api_url": mock.url, "token_url": format!("{}/token", mock.url)});
    (sandbox.with(urls), mock)
}

fn user_file() -> Json {
    json!({"type": "authorized_user", "client_id": "i", "client_secret": "hush", "refresh_token": "hush"})
}

fn external_file(mock: &Mock, source: Json) -> Json {
    json!({"type": "external_account", "audience": "pool", "subject_token_type": "jwt",
        "token_url": format!("{}/sts", mock.url), "credential_source": source})
}

/// The file that the action google-github-actions/auth writes.
fn github_file(mock: &Mock) -> Json {
    let source = json!({"url": format!("{}/oidc?audience=pool", mock.url), "headers": {"Authorization": "Bearer hush"},
        "format": {"type": "json", "subject_token_field_name": "value"}});
    let mut file = external_file(mock, source);
    file["service_account_impersonation_url"] = format!("{}{ACCOUNT}:generateAccessToken", mock.url).into();
    file
}

fn impersonating_file(mock: &Mock) -> Json {
    json!({"type": "impersonated_service_account", "delegates": ["via@example.invalid"], "source_credentials": user_file(),
        "service_account_impersonation_url": format!("{}{ACCOUNT}:generateAccessToken", mock.url)})
}

fn sync_with(sandbox: &Sandbox, file: &Json) -> Finished {
    sandbox.file("credentials.json", file.to_string());
    let finished = sync(sandbox, &[("GOOGLE_APPLICATION_CREDENTIALS", "credentials.json")]);
    assert!(!finished.stderr.contains("hush"), "{}", finished.stderr);
    finished
}

/// The paths that were asked before the Sheets API.
fn token_paths(mock: &Mock) -> Vec<String> {
    let paths = mock.seen().into_iter().map(|request| request.uri().path().replace(ACCOUNT, ""));
    paths.filter(|path| !path.starts_with("/v4/")).collect()
}

#[test]
fn a_users_file_sends_its_quota_project_unless_the_config_names_one() {
    for (configured, expected) in [(None, "from-file"), (Some("from-config"), "from-config")] {
        let (sandbox, mock) = google("never");
        let (sandbox, mut file) = (sandbox.with(json!({"quota_project": configured})), user_file());
        file["quota_project_id"] = "from-file".into();
        sync_with(&sandbox, &file).exits(0);
        assert_eq!(sandbox.rows("t"), ["id", "a"]);
        assert_eq!(body(&mock.seen()[0])["grant_type"], "refresh_token");
        assert!(mock.seen()[1..].iter().all(|call| header(call, "x-goog-user-project") == expected));
    }
}

#[test]
fn the_variable_names_the_quota_project_after_the_config_and_before_the_file() {
    for (configured, variable, expected) in [(None, "env", "env"), (Some("own"), "env", "own"), (None, "", "file")] {
        let (sandbox, mock) = google("never");
        let file = with(user_file(), json!({"quota_project_id": "file"}));
        let sandbox = sandbox.with(json!({"quota_project": configured, "service_account": file}));
        sync(&sandbox, &[("GOOGLE_CLOUD_QUOTA_PROJECT", variable)]).exits(0);
        assert_eq!(header(&mock.seen()[1], "x-goog-user-project"), expected);
    }
}

#[test]
fn an_impersonation_counts_against_the_quota_project_of_its_source() {
    let (sandbox, mock) = google("never");
    let mut file = impersonating_file(&mock);
    file["source_credentials"]["quota_project_id"] = "callers".into();
    sync_with(&sandbox, &file).exits(0);
    assert_eq!([1, 2].map(|at| header(&mock.seen()[at], "x-goog-user-project").to_owned()), ["callers", ""]);
}

#[test]
fn a_workforce_user_renews_at_the_files_address_with_the_latest_refresh_token() {
    let file = |mock: &Mock| {
        with(user_file(), json!({"type": "external_account_authorized_user", "token_url": format!("{}/sts", mock.url)}))
    };
    let short_lived = json!({"access_token": "emulator", "expires_in": 0, "refresh_token": "hush.next"});
    let (sandbox, mock) = (google("never"), Mock::start(move |_| reply(200, short_lived.clone())));
    sync_with(&sandbox.0, &file(&mock)).exits(0);
    let seen = mock.seen();
    assert_eq!(header(&seen[0], "authorization"), "Basic aTpodXNo");
    assert_eq!(body(&seen[0]), json!({"grant_type": "refresh_token", "refresh_token": "hush"}));
    assert_eq!(body(&seen[1])["refresh_token"], "hush.next");

    let (sandbox, mock) = google("/sts");
    assert_mentions(&sync_with(&sandbox, &file(&mock)).exits(1).stderr, &["invalid_grant", "--login-config"]);
}

#[test]
fn a_workloads_token_is_read_from_a_file_as_it_was_saved() {
    let as_json = json!({"type": "json", "subject_token_field_name": "id"});
    for (content, format) in [("hush.1\r\n", json!(null)), ("\u{feff}{\"id\": \"hush.1\"}", as_json)] {
        let (sandbox, mock) = google("never");
        let source = json!({"file": sandbox.file("oidc", content), "format": format});
        sync_with(&sandbox, &external_file(&mock, source)).exits(0);
        let expected = json!({
            "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
            "requested_token_type": "urn:ietf:params:oauth:token-type:access_token",
            "audience": "pool", "scope": SHEETS, "subject_token_type": "jwt", "subject_token": "hush.1",
        });
        assert_eq!(body(&mock.seen()[0]), expected);
        assert_eq!(header(&mock.seen()[1], "x-goog-user-project"), "");
    }
}

#[test]
fn github_actions_trades_its_token_and_then_impersonates() {
    let (sandbox, mock) = google("never");
    sync_with(&sandbox, &github_file(&mock)).exits(0);
    assert_eq!(token_paths(&mock), ["/oidc", "/sts", ":generateAccessToken"]);
    let seen = mock.seen();
    assert_eq!(
        (header(&seen[0], "authorization"), header(&seen[2], "authorization")),
        ("Bearer hush", "Bearer emulator")
    );
    assert_eq!([&body(&seen[1])["subject_token"], &body(&seen[1])["scope"]], ["hush.from.url", CLOUD]);
    assert_eq!(body(&seen[2]), json!({"scope": [SHEETS], "delegates": []}));
}

#[test]
fn a_user_impersonates_through_delegates() {
    let (sandbox, mock) = google("never");
    sync_with(&sandbox, &impersonating_file(&mock)).exits(0);
    assert_eq!(token_paths(&mock), ["/token", ":generateAccessToken"]);
    assert_eq!(body(&mock.seen()[1])["delegates"], json!(["projects/-/serviceAccounts/via@example.invalid"]));
}

#[test]
fn a_subject_is_signed_for_by_the_key_or_by_google() {
    let acting = || {
        let (sandbox, mock) = google("never");
        (sandbox.with(json!({"subject": "person@example.invalid"})), mock)
    };
    let check = |claims: &[u8]| {
        let claims: Json = serde_json::from_slice(claims).unwrap();
        assert_eq!(
            ["iss", "sub", "scope"].map(|it| &claims[it]),
            ["bot@example.invalid", "person@example.invalid", SHEETS]
        );
    };
    let (sandbox, mock) = acting();
    sync_with(&sandbox, &key_file()).exits(0);
    let assertion = body(&mock.seen()[0])["assertion"].as_str().unwrap().to_owned();
    check(&base64::engine::general_purpose::URL_SAFE.decode(assertion.split('.').nth(1).unwrap()).unwrap());

    let (sandbox, mock) = acting();
    sync_with(&sandbox, &github_file(&mock)).exits(0);
    assert_eq!(token_paths(&mock), ["/oidc", "/sts", ":signJwt", "/token"]);
    check(body(&mock.seen()[2])["payload"].as_str().unwrap().as_bytes());
    assert_eq!(body(&mock.seen()[3])["assertion"], "signed.by.google");

    assert_mentions(&sync_with(&acting().0, &user_file()).exits(2).stderr, &["`subject` needs a service account"]);
}

#[test]
fn the_metadata_server_is_asked_only_at_the_address_in_the_config() {
    let (sandbox, mock) = google("never");
    assert_mentions(&sync(&sandbox, &[]).exits(2).stderr, &["no Google credentials", "`metadata_url`"]);
    sync(&sandbox.with(json!({"metadata_url": mock.url})), &[]).exits(0);
    let asked = &mock.seen()[0];
    assert_eq!(asked.uri().to_string(), format!("{METADATA}?scopes={SHEETS}"));
    assert_eq!(header(asked, "metadata-flavor"), "Google");

    let (sandbox, mock) = google(METADATA);
    let failed = sync(&sandbox.with(json!({"metadata_url": mock.url})), &[]).exits(1);
    assert_mentions(&failed.stderr, &["HTTP 404", "attached to this machine"]);
}

#[test]
fn each_refusal_names_its_step_and_its_remedy() {
    for (refused, parts) in [
        ("/oidc", ["HTTP 404", "id-token: write"]),
        ("/sts", ["invalid_grant", "attribute condition"]),
        (
            ":generateAccessToken",
            ["act as bot@example.invalid (HTTP 403: Permission denied.)", "Workload Identity User"],
        ),
    ] {
        let (sandbox, mock) = google(refused);
        assert_mentions(&sync_with(&sandbox, &github_file(&mock)).exits(1).stderr, &parts);
    }
    let (sandbox, mock) = google("/token");
    assert_mentions(&sync_with(&sandbox, &impersonating_file(&mock)).exits(1).stderr, &["application-default login"]);
    let missing = external_file(&mock, json!({"file": "missing.jwt"}));
    assert_mentions(&sync_with(&sandbox, &missing).exits(1).stderr, &["missing.jwt", "`credential_source`"]);
    let sandbox = sandbox.with(json!({"subject": "person@example.invalid"}));
    assert_mentions(&sync_with(&sandbox, &key_file()).exits(1).stderr, &["person@example.invalid", "Admin console"]);
}

#[test]
fn a_json_config_lends_a_subject_only_its_own_key() {
    for (key, code) in [(json!("key.json"), 2), (key_file(), 0)] {
        let (sandbox, mock) = google("never");
        sandbox.file("key.json", key_file().to_string());
        let sandbox = sandbox.with(json!({"subject": "person@example.invalid", "service_account": key}));
        sandbox.run_line("sync --stream t --mode append_only", r#"{"id": 1}"#).exits(code);
        assert_eq!(mock.seen().is_empty(), code == 2);
    }
}
