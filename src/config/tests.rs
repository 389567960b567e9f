use pretty_assertions::assert_eq;
use serde_json::json;

use super::*;
use crate::error::{Error, ErrorKind};
use crate::google::GoogleCredentials;
use crate::model::stream::{Absent, FieldType, Mode, Oversize, Stream, StreamOptions, distinct_tabs};
use crate::sources::stripe::STRIPE_DIALECT;

fn env(name: &str) -> Option<String> {
    let known = [("TITLE", "a: ${b}"), ("GOOGLE_CLIENT_ID", "env-id"), ("GOOGLE_CLIENT_SECRET", "env-secret")];
    known.iter().find(|(known, _)| *known == name).map(|(_, value)| (*value).to_owned())
}

/// Loads `text` from a file of that name. Errors show the name without its folder.
fn file(name: &str, text: &str) -> Result<Config> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name).display().to_string();
    std::fs::write(&path, text).unwrap();
    Config::parse(&Document::read("--config", &path)?, &env)
        .map_err(|error| Error { message: error.message.replace(&path, name), ..error })
}

fn yaml(text: &str) -> Result<Config> {
    file("c.yaml", text)
}

#[track_caller]
fn refused<T>(result: Result<T>, expected: &str) {
    let Err(error) = result else { panic!("accepted, but wanted: {expected}") };
    let text = error.to_string().replace("\n  ", " | ");
    assert_eq!(error.kind, ErrorKind::Config);
    assert!(text.contains(expected), "wanted: {expected}\n   got: {text}");
    assert!(!text.contains("hush"), "leaked: {text}");
}

#[test]
fn a_config_of_the_typescript_connector_loads_and_is_given_back() {
    let mut given = json!({"client_id": "id", "client_secret": "hush", "access_token": null, "refresh_token": "hush",
        "spreadsheet_id": "", "batch_size": 0.5});
    let config = Config::load(Some(&given.to_string())).unwrap();
    assert_eq!((config.spreadsheet_id.as_deref(), config.spreadsheet_title.as_deref()), (None, None));
    assert!(!format!("{config:?}").contains("hush"));
    given["spreadsheet_id"] = "new".into();
    assert_eq!(config.with_spreadsheet_id("new"), given);
}

#[test]
fn only_yaml_reads_the_environment() {
    let text = r#"{"spreadsheet_title": "${TITLE} $${TITLE} $5"}"#;
    for name in ["c.json", "c"] {
        assert_eq!(file(name, &format!("\u{feff}{text}")).unwrap().spreadsheet_title.unwrap(), "${TITLE} $${TITLE} $5");
    }
    let config = yaml(&format!("\u{feff}{text}")).unwrap();
    assert_eq!(config.spreadsheet_title.as_ref().unwrap(), "a: ${b} ${TITLE} $5");
    assert_eq!(config.with_spreadsheet_id("x")["spreadsheet_title"], "${TITLE} $${TITLE} $5");
}

#[test]
fn null_and_nothing_mean_unset() {
    for text in ["", "# only a comment\n", "max_cells:\nstreams:\n", "streams: {a: null, b: {types: {c: null}}}"] {
        assert_eq!(yaml(text).unwrap().max_cells, 20_000_000);
    }
}

#[test]
fn mistakes_are_named_and_values_are_not() {
    for (text, expected) in [
        ("spreadsheetId: hush", "unknown key `spreadsheetId` | Did you mean `spreadsheet_id`?"),
        ("streams: {a: {primary_key: id}}", "unknown key `streams.a.primary_key` | Did you mean `key`?"),
        ("streams: {a: {zzz: null}}", "`streams.a.zzz` | The keys here are mode, key,"),
        ("{refresh_token:hush}", "unknown key `refresh_token…`"),
        ("rejects_file: .profile", "`rejects_file` must be a path that ends in .jsonl"),
        ("rejects_file: a.jsonl/../b", "`rejects_file` must be a path that ends in .jsonl"),
        ("max_cells: hush", "`max_cells` must be a whole number from 1 to 20000000"),
        ("reads_per_minute: 0", "`reads_per_minute` must be a whole number from 1 to"),
        ("flush_interval_ms: 1.5", "`flush_interval_ms` must be a whole number"),
        ("client_secret: 12", "`client_secret` must be a string | If it is meant as text, quote it."),
        ("service_account: [hush]", "`service_account` must be a string or an object"),
        ("streams: hush", "`streams` must be an object"),
        ("streams: {a: {key: [id, [hush]]}}", "`streams.a.key[1]` must be a string"),
        ("streams: {a: {mode: yes}}", "Write one of full_cdc, append_only, mirror, replace, and quote it."),
        ("streams: {a: {mode: 1}}", "Write one of full_cdc, append_only, mirror, replace, and quote it."),
        ("streams: {a: {mode: full-cdc}}", "full_cdc, append_only, mirror, replace | Did you mean `full_cdc`?"),
        ("streams: {a: {types: {b: hush}}}", "`streams.a.types.b` is unknown: it must be one of text, number,"),
        ("access_token: hush${NOPE}", "`access_token` needs the environment variable NOPE, which is not set"),
        ("access_token: ${hush", "`access_token` has a `${` that does not start `${NAME}`"),
        ("access_token: hush: hush", "--config c.yaml: not valid YAML at line 1 column"),
        ("access_token: *hush", "not valid YAML at line 1"),
        ("access_token: hush\naccess_token: hush", "at line 2 column 1 | This key appears twice."),
        ("hush", "must be an object of keys and values"),
        ("api_url: http://example.com", "`api_url` may use plain http only on loopback"),
        ("token_url: http://127.0.0.1.example.com/t", "`token_url` may use plain http only on loopback"),
        ("api_url: https://example.com/v4", "`api_url` must be an origin"),
        ("api_url: https://me:hush@example.com", "must not hold a user name"),
        ("api_url: example.com", "must be a URL that starts with https://"),
        ("spreadsheet_id: https://example.com/", "is neither a spreadsheet's id nor its URL"),
        ("spreadsheet_id: https://docs.google.com/spreadsheets/d/e/2PACX/pubhtml", "Publish to the web"),
    ] {
        refused(yaml(text), expected);
    }
}

#[test]
fn a_broken_argument_is_not_echoed() {
    for (argument, expected) in [
        (r#"{"access_token": "hush""#, "--config: not valid JSON: EOF while parsing an object at line 1 column 23"),
        (r#"'{"access_token": "hush"}'"#, "--config: cannot read the file"),
        ("access_token: hush", "--config: cannot read the file"),
        ("1//hush", "--config: cannot read the file"),
        (r#"["hush"]"#, "--config: must be an object"),
        ("missing.yaml", "--config missing.yaml: cannot read the file"),
    ] {
        refused(Config::load(Some(argument)), expected);
    }
}

#[test]
fn addresses_are_reduced() {
    for text in [
        " 1a-B_c ",
        "1a-B_c/edit",
        "https://docs.google.com/spreadsheets/d/1a-B_c/edit?gid=0#gid=0",
        "docs.google.com/spreadsheets/u/1/d/1a-B_c",
        "https://drive.google.com/open?id=1a-B_c&usp=x",
    ] {
        assert_eq!(yaml(&format!("spreadsheet_id: '{text}'")).unwrap().spreadsheet_id.unwrap(), "1a-B_c");
    }
    for origin in ["http://127.0.0.1:80", "http://[::1]:80", "http://localhost", "https://example.com"] {
        assert_eq!(yaml(&format!("api_url: {origin}/")).unwrap().api_url, origin);
    }
}

fn logged_in() -> Result<Option<GoogleCredentials>> {
    Ok(Some(GoogleCredentials::AccessToken(Secret::new("saved"))))
}

#[test]
fn a_json_config_cannot_send_this_machines_credentials_elsewhere() {
    let json = |config: &Value| Config::parse(&Document::read("--config", &config.to_string()).unwrap(), &env).unwrap();
    let with_key_file = |_: &str| Some("/missing/key.json".to_owned());
    for (key, url, is_safe) in [
        ("api_url", "https://sheets.googleapis.com/", true),
        ("api_url", "http://127.0.0.1:1", true),
        ("token_url", "https://oauth2.googleapis.com/token", true),
        ("api_url", "https://example.invalid", false),
        ("api_url", "https://sheets.googleapis.com.invalid", false),
        ("token_url", "https://example.invalid/token", false),
        ("token_url", "https://oauth2.googleapis.com/other", false),
    ] {
        let (bare, renewing) = (json(&json!({key: url})), json(&json!({key: url, "refresh_token": "r"})));
        let refusals = [
            bare.credentials(&|_| None, logged_in).err(),
            bare.credentials(&with_key_file, logged_in).err(),
            renewing.credentials(&env, logged_in).err(),
            json(&json!({key: url, "metadata_url": "http://127.0.0.1:1"})).credentials(&env, logged_in).err(),
            bare.oauth_client(Some("i".into()), Some(Secret::new("s"))).err(),
        ];
        let guarded = refusals.map(|error| error.is_some_and(|error| error.message.contains("neither Google's")));
        assert_eq!(guarded, [!is_safe; 5], "{url}");
        assert!(json(&json!({key: url, "access_token": "a"})).credentials(&env, logged_in).is_ok(), "{url}");
        assert!(yaml(&format!("{key}: {url}")).unwrap().credentials(&|_| None, logged_in).is_ok(), "{url}");
    }
}

#[test]
fn a_json_config_cannot_have_a_file_of_this_machine_sent_elsewhere() {
    const STS: &str = "https://sts.googleapis.com/v1/token";
    for (token_url, iam, is_safe) in [
        (STS, "iamcredentials.googleapis.com", true),
        (STS, "iamcredentials.googleapis.com.invalid", false),
        ("https://example.invalid/v1/token", "iamcredentials.googleapis.com", false),
    ] {
        let file = json!({
            "type": "external_account", "audience": "a", "subject_token_type": "t", "token_url": token_url,
            "credential_source": {"file": "token.txt"},
            "service_account_impersonation_url": format!("https://{iam}/v1/projects/-/serviceAccounts/a@b:generateAccessToken"),
        });
        let text = json!({"service_account": file}).to_string();
        let json = Config::parse(&Document::read("--config", &text).unwrap(), &env).unwrap();
        assert_eq!(json.credentials(&env, logged_in).is_ok(), is_safe, "{token_url} {iam}");
        assert!(yaml(&text).unwrap().credentials(&env, logged_in).is_ok());
    }
}

#[test]
fn credentials_in_the_config_win() {
    let with_key_file = |name: &str| env(name).or(Some("/missing/key.json".into()));
    let chosen = |text| {
        yaml(text).unwrap().credentials(&with_key_file, logged_in).map(|file| match file.credentials {
            GoogleCredentials::AccessToken(token) => token.expose().to_owned(),
            GoogleCredentials::User { client_id, client_secret, .. } => {
                format!("{client_id} {}", client_secret.expose())
            }
            other => other.describe(),
        })
    };
    assert_eq!(chosen("{access_token: a, refresh_token: ''}").unwrap(), "a");
    assert_eq!(chosen("{access_token: a, refresh_token: r, client_id: ''}").unwrap(), "env-id env-secret");
    assert_eq!(chosen("{refresh_token: r, client_id: i, client_secret: s}").unwrap(), "i s");
    refused(chosen(""), "GOOGLE_APPLICATION_CREDENTIALS /missing/key.json: cannot read the file");
    refused(chosen("service_account: hush"), "service_account: cannot read the file");
    refused(chosen("service_account: {private_key: hush}"), "service_account: ");
    refused(chosen("{metadata_url: 'http://127.0.0.1:1', access_token: hush}"), "cannot be used with");
    refused(chosen("metadata_url: http://example.invalid"), "must be an origin");
    refused(chosen("{service_account: k.json, access_token: hush}"), "cannot be used with");
    refused(yaml("refresh_token: hush").unwrap().credentials(&|_| None, || Ok(None)), "or set GOOGLE_CLIENT_ID");
    refused(
        Config::default().credentials(&|_| None, || Ok(None)),
        "no Google credentials were given | Create a service account",
    );
}

#[test]
fn the_schema_is_one_plain_object_that_allows_null() {
    let schema = Config::schema();
    assert_eq!((&schema["type"], schema.get("required")), (&json!("object"), None));
    for keyword in ["$ref", "$defs", "anyOf", "oneOf", "allOf"] {
        assert!(!schema.to_string().contains(keyword), "{keyword}");
    }
    assert_eq!(schema["properties"]["max_cells"]["type"], json!(["integer", "null"]));
    assert_eq!(schema["properties"]["absent"]["enum"], json!(["clear", "keep", null]));
    assert_eq!(schema["properties"]["refresh_token"]["writeOnly"], true);
}

fn stream(settings: &str, key: &[&str]) -> Result<Stream> {
    let config = yaml(&format!("{{absent: keep, oversize: fail, streams: {{s: {{{settings}}}}}}}"))?;
    config.protocol_stream("s", key.iter().map(|field| field.to_string()).collect(), Some("at".into()))
}

#[test]
fn the_config_overrides_the_source() {
    let keyless = Stream {
        options: StreamOptions { absent: Absent::Keep, oversize: Oversize::Fail, ..StreamOptions::default() },
        dialect: Some(&STRIPE_DIALECT),
        ..Stream::new("s", Mode::AppendOnly, vec![])
    };
    let key = vec!["x".into(), "y".into()];
    let keyed = Stream { mode: Mode::FullCdc, key, newer_than: Some("at".into()), ..keyless.clone() };
    let types = [("n".into(), FieldType::Date)].into();
    let cases: [(_, &[_], _); 7] = [
        ("", &[], keyless.clone()),
        ("mode: append_only, key: []", &["id"], keyless),
        ("", &["x", "y"], keyed.clone()),
        ("key: [x, y], mode: full_cdc", &[], keyed.clone()),
        ("key: 'x, y', newer_than: v", &["id"], Stream { newer_than: Some("v".into()), ..keyed.clone() }),
        ("newer_than: ''", &["x", "y"], Stream { newer_than: None, ..keyed.clone() }),
        (
            "tab: T, absent: clear, types: {n: date}",
            &["x", "y"],
            Stream {
                tab: "T".into(),
                options: StreamOptions { oversize: Oversize::Fail, ..StreamOptions::default() },
                types,
                named_paths: vec![("types", "n".into())],
                ..keyed
            },
        ),
    ];
    for (settings, key, expected) in cases {
        assert_eq!(stream(settings, key).unwrap(), expected, "{settings}");
    }
}

#[test]
fn contradictions_are_refused() {
    refused(stream("mode: full_cdc", &[]), "stream \"s\": mode full_cdc needs a key");
    refused(stream("mode: append_only", &["id"]), "mode append_only forbids a key, but the key is id");
    refused(stream("mode: mirror", &["id"]), "mode mirror needs the complete data");
    refused(stream("mode: replace", &[]), "send increments");
    refused(stream("newer_than: v", &[]), "`newer_than` needs a key");
    refused(stream("key: 'a,'", &[]), "the key has an empty field name");
    refused(stream("", &["a", "a"]), "the key names \"a\" twice");
    refused(stream("tab: ' '", &[]), "1 to 100 characters");
    refused(stream(&format!("tab: {}", "é".repeat(101)), &[]), "1 to 100 characters");
    assert!(stream(&format!("tab: {}", "é".repeat(100)), &[]).is_ok());
}

#[test]
fn streams_need_their_own_tabs() {
    let check = |names: [&str; 2]| distinct_tabs(&names.map(|name| Stream::new(name, Mode::AppendOnly, vec![])));
    assert_eq!(check(["a", "b"]), Ok(()));
    refused(check(["été", "ÉTÉ"]), "streams \"été\" and \"ÉTÉ\" both want the tab");
    refused(check(["a", "a"]), "stream \"a\": it is listed twice");
}

#[test]
fn the_stripe_example_names_streams_that_exist() {
    let example = include_str!("../../docs/stripe.example.yaml");
    let config = yaml(&format!("{example}stripe_api_key: rk_test_1\n")).unwrap();
    assert_eq!(config.stripe_streams(&[], false).unwrap().len(), config.streams.len());
}
