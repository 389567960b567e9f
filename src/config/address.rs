//! Spreadsheet ids and URLs. Credentials never travel in the clear beyond this machine.

use std::net::IpAddr;

use hyper::Uri;

use crate::error::{Result, invalid};

/// Reduces an id or a pasted URL to the id.
pub fn spreadsheet_id(text: &str) -> Result<String> {
    let text = text.trim();
    let refuse = |problem| {
        invalid("spreadsheet_id", problem).advise("Open the spreadsheet and copy the URL from the address bar.")
    };
    let after = ["/d/", "?id=", "&id="].iter().find_map(|marker| text.split_once(marker)).map(|(_, after)| after);
    if after.is_some_and(|after| after.starts_with("e/")) {
        return Err(refuse("is a \"Publish to the web\" link, which does not hold the id"));
    }
    let id = after.unwrap_or(text).split(['/', '?', '#', '&']).next().unwrap_or_default();
    if id.is_empty() || !id.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_') {
        return Err(refuse("is neither a spreadsheet's id nor its URL"));
    }
    Ok(id.to_owned())
}

/// The sheet id of the tab that was open when a URL was copied.
pub(super) fn gid(url: &str) -> Option<i32> {
    url.trim().rsplit(['?', '#', '&']).find_map(|part| part.strip_prefix("gid=")?.parse().ok())
}

/// A scheme, host and port, with no trailing slash.
pub(super) fn origin(key: &str, url: &str) -> Result<String> {
    let uri = endpoint(key, url)?;
    if uri.path() != "/" || uri.query().is_some() {
        return Err(invalid(key, "must be an origin, with no path").advise("Remove all after the host and port."));
    }
    Ok(url.trim_end_matches('/').to_owned())
}

pub(super) fn endpoint(key: &str, url: &str) -> Result<Uri> {
    let malformed = || invalid(key, "must be a URL that starts with https://");
    let uri: Uri = url.parse().map_err(|_| malformed())?;
    let host = uri.host().filter(|host| !host.is_empty()).ok_or_else(malformed)?;
    if url.contains('#') || uri.authority().is_some_and(|authority| authority.as_str().contains('@')) {
        return Err(invalid(key, "must not hold a user name, a password or a #fragment"));
    }
    match uri.scheme_str() {
        Some("https") => Ok(uri),
        Some("http") if is_loopback(host) => Ok(uri),
        Some("http") => Err(invalid(key, "may use plain http only on loopback").advise("Use https.")),
        _ => Err(malformed()),
    }
}

pub(super) fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}
