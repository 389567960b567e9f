//! Reads the JSON files in which Google hands out credentials. serde's messages can quote their input, so none is
//! passed on.

use std::sync::Arc;

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value as Json};

use super::GOOGLE_TOKEN_URL;
use super::credentials::{ExternalAccount, GoogleCredentials, Impersonation, TokenSource, WorkforceUser};
use crate::error::{Error, ErrorKind, Result};
use crate::net::http;
use crate::net::secret::Secret;

pub const NEW_KEY: &str =
    "Use the JSON file from the service account's Keys page in the Google Cloud console, unchanged.";
const NEW_FILE: &str = "Use the file as gcloud or the Google Cloud console wrote it.";
const QUOTA_PROJECT: &str = "/quota_project_id";
const IMPERSONATION_URL: &str = "/service_account_impersonation_url";

#[derive(Debug)]
pub struct CredentialsFile {
    pub credentials: GoogleCredentials,
    pub quota_project: Option<String>,
}

impl CredentialsFile {
    pub fn parse(json: &str) -> Result<Self> {
        let fields: Map<String, Json> = serde_json::from_str(&encoding_rs::UTF_8.decode(json.as_bytes()).0)
            .map_err(|why| bad_key(&format!("is not a JSON object (line {}, column {})", why.line(), why.column())))?;
        let file = Json::Object(fields);
        Ok(Self { credentials: credentials(&file)?, quota_project: optional(&file, QUOTA_PROJECT) })
    }
}

fn bad_key(why: &str) -> Error {
    Error::new(ErrorKind::Config, format!("the service account key {why}")).advise(NEW_KEY)
}

fn bad_file(why: &str) -> Error {
    Error::new(ErrorKind::Config, format!("the credentials file {why}")).advise(NEW_FILE)
}

fn optional(file: &Json, pointer: &str) -> Option<String> {
    file.pointer(pointer)?.as_str().filter(|text| !text.is_empty()).map(Into::into)
}

fn required(file: &Json, pointer: &str) -> Result<String> {
    optional(file, pointer).ok_or_else(|| bad_file(&format!("has no `{}`", pointer[1..].replace('/', "."))))
}

/// An address that a token will be sent to.
fn endpoint(file: &Json, pointer: &str) -> Result<String> {
    let url = required(file, pointer)?;
    http::private_uri(&url).map_err(|error| error.at(format_args!("the credentials file's `{}`", &pointer[1..])))?;
    Ok(url)
}

fn credentials(file: &Json) -> Result<GoogleCredentials> {
    let has = |field: &str| file.get(field).is_some();
    match file["type"].as_str() {
        Some("authorized_user") => user(file),
        Some("external_account") if optional(file, IMPERSONATION_URL).is_some() => impersonated(file, external(file)?),
        Some("external_account") => external(file),
        Some("external_account_authorized_user") => workforce(file),
        Some("impersonated_service_account") if file["source_credentials"].is_object() => {
            impersonated(file, credentials(&file["source_credentials"]).map_err(|it| it.at("`source_credentials`"))?)
        }
        Some("impersonated_service_account") => Err(bad_file("has no `source_credentials`")),
        _ if has("private_key") => key(file),
        // Google's Python library saves a user's token with no type.
        None if has("refresh_token") => user(file),
        None if has("installed") || has("web") => {
            Err(bad_file("describes an OAuth client, which nobody has signed in to")
                .advise("Run `sheetsync login` with its `client_id` and `client_secret`, and leave this file out."))
        }
        None | Some("service_account") => key(file),
        Some(_) => Err(bad_file("has a `type` that is not supported").advise(
            "Use service_account, authorized_user, external_account, external_account_authorized_user or \
             impersonated_service_account.",
        )),
    }
}

fn key(file: &Json) -> Result<GoogleCredentials> {
    if let Some(field) = ["client_email", "private_key"].into_iter().find(|field| !file[field].is_string()) {
        return Err(bad_key(&format!("has no `{field}`")));
    }
    let mut key = file.clone();
    if key["token_uri"].is_null() {
        key["token_uri"] = GOOGLE_TOKEN_URL.into();
    }
    let key = serde_json::from_value(key).map_err(|_| bad_key("has a field that is not text"))?;
    Ok(GoogleCredentials::ServiceAccount { key, subject: None })
}

fn user(file: &Json) -> Result<GoogleCredentials> {
    Ok(GoogleCredentials::User {
        client_id: required(file, "/client_id")?,
        client_secret: Secret::new(required(file, "/client_secret")?),
        refresh_token: Secret::new(required(file, "/refresh_token")?),
        access_token: None,
    })
}

fn workforce(file: &Json) -> Result<GoogleCredentials> {
    Ok(GoogleCredentials::Workforce(Arc::new(WorkforceUser {
        token_url: endpoint(file, "/token_url")?,
        client_id: required(file, "/client_id")?,
        client_secret: Secret::new(required(file, "/client_secret")?),
        refresh_token: Secret::new(required(file, "/refresh_token")?).into(),
    })))
}

fn external(file: &Json) -> Result<GoogleCredentials> {
    let field = match optional(file, "/credential_source/format/type").as_deref() {
        None | Some("text") => None,
        Some("json") => Some(required(file, "/credential_source/format/subject_token_field_name")?),
        Some(_) => return Err(bad_file("has a `credential_source.format.type` that is neither text nor json")),
    };
    Ok(GoogleCredentials::External(Box::new(ExternalAccount {
        audience: required(file, "/audience")?,
        subject_token_type: required(file, "/subject_token_type")?,
        token_url: endpoint(file, "/token_url")?,
        source: token_source(&file["credential_source"])?,
        field,
        user_project: optional(file, "/workforce_pool_user_project"),
    })))
}

fn token_source(source: &Json) -> Result<TokenSource> {
    let unsupported = |what: &str| {
        bad_file(&format!("takes its token from {what}, which is not supported"))
            .advise("Have the platform write an OIDC token to a file, and name that as `credential_source.file`.")
    };
    match (optional(source, "/file"), optional(source, "/url")) {
        _ if source.get("environment_id").is_some() => Err(unsupported("a signed AWS request")),
        _ if source.get("executable").is_some() => Err(unsupported("a program")),
        (Some(path), _) => Ok(TokenSource::File(path.into())),
        (None, Some(url)) => {
            http::token_source_uri(&url).map_err(|error| error.at("the credentials file's `credential_source.url`"))?;
            let headers: Option<_> = serde_json::from_value(source["headers"].clone())
                .map_err(|_| bad_file("has `credential_source.headers` that are not all text"))?;
            Ok(TokenSource::Url { url: Secret::new(url), headers: headers.unwrap_or_default() })
        }
        (None, None) => Err(bad_file("has no `credential_source` with a `file` or a `url`")),
    }
}

fn impersonated(file: &Json, source: GoogleCredentials) -> Result<GoogleCredentials> {
    let url = endpoint(file, IMPERSONATION_URL)?;
    let (url, account) = url
        .strip_suffix(":generateAccessToken")
        .and_then(|url| Some((url, url.rsplit_once("/serviceAccounts/")?.1)))
        .ok_or_else(|| bad_file("has a `service_account_impersonation_url` that names no service account"))?;
    // gcloud writes bare addresses, and the API wants resource names.
    let resource = |name: &str| format!("projects/-/serviceAccounts/{}", name.rsplit('/').next().unwrap_or(name));
    Ok(GoogleCredentials::Impersonated(Box::new(Impersonation {
        source,
        // An `external_account` file is its own source.
        quota_project: optional(file.get("source_credentials").unwrap_or(file), QUOTA_PROJECT),
        account: percent_decode_str(account).decode_utf8_lossy().into(),
        url: url.into(),
        delegates: file["delegates"].as_array().into_iter().flatten().filter_map(Json::as_str).map(resource).collect(),
        subject: None,
    })))
}

#[cfg(test)]
mod tests {
    use pretty_assertions::assert_eq;
    use serde_json::json;

    use super::*;

    #[test]
    fn an_unusable_file_is_told_apart_and_never_quoted() {
        let external = |source: Json| {
            json!({"type": "external_account", "audience": "a", "subject_token_type": "t",
                "token_url": "https://sts.invalid", "credential_source": source})
        };
        let user =
            json!({"type": "authorized_user", "client_id": "i", "client_secret": "hush", "refresh_token": "hush"});
        let impersonating = |url: &str, source: &Json| {
            json!({"type": "impersonated_service_account", "service_account_impersonation_url": url,
                "source_credentials": source})
        };
        for (file, part) in [
            (json!({"installed": {"client_secret": "hush"}}), "sheetsync login"),
            (json!({"type": "hush"}), "`type` that is not supported"),
            (json!({"type": "service_account", "client_email": "hush"}), "has no `private_key`"),
            (json!({"type": "authorized_user", "client_id": "i", "client_secret": "hush"}), "has no `refresh_token`"),
            (external(json!(null)), "has no `credential_source`"),
            (external(json!({"environment_id": "aws1", "url": "https://hush.invalid"})), "AWS"),
            (external(json!({"executable": {"command": "hush"}})), "from a program"),
            (external(json!({"url": "http://hush.invalid"})), "must start with https://"),
            (external(json!({"url": "https://a.invalid", "headers": ["hush"]})), "not all text"),
            (external(json!({"file": "f", "format": {"type": "json"}})), "format.subject_token_field_name"),
            (impersonating("https://hush.invalid/x", &user), "names no service account"),
            (impersonating("http://hush.invalid", &user), "must start with https://"),
            (impersonating("https://a.invalid", &json!("hush")), "has no `source_credentials`"),
        ] {
            let error = CredentialsFile::parse(&file.to_string()).unwrap_err();
            let text = error.to_string();
            assert_eq!(
                (error.kind, text.contains(part), text.contains("hush")),
                (ErrorKind::Config, true, false),
                "{text}"
            );
        }
    }
}
