//! Stream names for Stripe's objects. They are the sync engine's.

const RENAMED: [(&str, &str); 4] = [
    ("radar_early_fraud_warning", "early_fraud_warnings"),
    ("entitlements_active_entitlement", "active_entitlements"),
    ("entitlements_feature", "features"),
    ("item", "checkout_session_line_items"),
];

/// The stream for an `object` field, such as `checkout.session`.
pub fn stream_for_object(object: &str) -> String {
    let name = object.replace('.', "_");
    match RENAMED.iter().find(|(object, _)| *object == name) {
        Some((_, stream)) => (*stream).into(),
        None if name.ends_with('s') => name,
        None => name + "s",
    }
}

/// The stream that a list's `url` covers. A list of events, or of one parent's children, covers none.
pub fn stream_for_url(url: &str) -> Option<String> {
    let path = url.split('?').next()?.strip_prefix("/v1/")?;
    let path = path.strip_suffix("/search").unwrap_or(path);
    if path == "events" || path.matches('/').count() > 1 {
        return None;
    }
    let singular = match path.strip_suffix("ies") {
        Some(stem) => format!("{stem}y"),
        None => path.strip_suffix('s')?.into(),
    };
    Some(stream_for_object(&singular.replace('/', ".")))
}
