//! Reads a connection URL as libpq does, with the `PG…` variables for what it leaves out. tokio-postgres knows neither
//! those variables nor the TLS options that check a certificate.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use tokio_postgres::config::SslMode;

use super::tls::{Tls, Trust};
use crate::error::{Error, ErrorKind, Result};
use crate::net::secret::Secret;

const VARIABLES: [(&str, &str); 17] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("service", "PGSERVICE"),
];
const DEFAULTS: [(&str, &str); 2] = [("application_name", "sheetsync"), ("connect_timeout", "10")];
const SCHEMES: [&str; 2] = ["postgres://", "postgresql://"];
const SOCKET_FOLDER: &str = "/var/run/postgresql";

type Options = BTreeMap<String, String>;

pub struct Settings {
    pub client: tokio_postgres::Config,
    pub tls: Tls,
}

impl Settings {
    pub fn read(url: &Secret, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let mut options = options_of(url.expose()).ok_or_else(|| unusable("is not a connection URL"))?;
        let from_environment = VARIABLES.iter().filter_map(|&(option, name)| Some((option, variable(name)?)));
        for (option, value) in from_environment.chain(DEFAULTS.map(|(option, value)| (option, value.into()))) {
            if !value.is_empty() {
                options.entry(option.into()).or_insert(value);
            }
        }
        if options.contains_key("service") {
            return Err(unusable("cannot use a service file, which `service` or PGSERVICE asks for"));
        }
        // The client always asks for UTF-8, and never for GSSAPI.
        options.retain(|option, value| option != "client_encoding" && (option != "gssencmode" || value == "require"));
        let local = if Path::new(SOCKET_FOLDER).is_dir() { SOCKET_FOLDER } else { "localhost" };
        let host = options.get("hostaddr").map_or(local, String::as_str).to_owned();
        let is_socket = options.entry("host".into()).or_insert(host).split(',').all(|host| host.starts_with('/'));
        let (mode, tls) = take_tls(&mut options, variable("HOME"))?;

        let quoted = |value: &str| value.replace('\\', r"\\").replace('\'', r"\'");
        let pairs: String = options.iter().map(|(option, value)| format!("{option}='{}' ", quoted(value))).collect();
        // The parser's own error may quote a piece of a password that has unescaped punctuation.
        let mut client: tokio_postgres::Config =
            pairs.parse().map_err(|_| unusable("has an unknown option, or a port or an option with a wrong value"))?;
        client.ssl_mode(if is_socket { SslMode::Disable } else { mode });
        Ok(Self { client, tls })
    }

    pub fn address(&self) -> String {
        let client = &self.client;
        format!("{:?}", (client.get_hosts(), client.get_ports(), client.get_dbname(), client.get_user()))
    }
}

fn unusable(problem: &str) -> Error {
    Error::new(ErrorKind::Config, format!("`source.postgres` {problem}"))
        .advise("Write postgres://USER:PASSWORD@HOST:PORT/DATABASE, and percent-encode punctuation in the password.")
}

pub fn is_url(text: &str) -> bool {
    SCHEMES.iter().any(|scheme| text.starts_with(scheme))
}

/// Splits a URL into libpq's options, and leaves out the empty ones.
fn options_of(url: &str) -> Option<Options> {
    let rest = SCHEMES.iter().find_map(|scheme| url.trim().strip_prefix(scheme))?;
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (servers, database) = rest.split_once('/').unwrap_or((rest, ""));
    let servers = servers.split(',').map(|server| {
        let (host, port) = server.rsplit_once(':').filter(|_| !server.ends_with(']')).unwrap_or((server, ""));
        (host.trim_matches(['[', ']']), port)
    });
    let (hosts, ports): (Vec<_>, Vec<_>) = servers.unzip();
    let (hosts, ports) = (hosts.join(","), ports.join(","));

    let mut pairs =
        vec![("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", database)];
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        pairs.push(pair.split_once('=')?);
    }
    let decoded = |(option, value): (&str, &str)| {
        Some((option.to_owned(), percent_decode_str(value).decode_utf8().ok()?.into_owned()))
    };
    pairs.into_iter().filter(|(_, value)| !value.trim_matches(',').is_empty()).map(decoded).collect()
}

fn take_tls(options: &mut Options, home: Option<String>) -> Result<(SslMode, Tls)> {
    let mut file = |option: &str, usual_name: &str| {
        let usual = home.as_ref().map(|home| Path::new(home).join(".postgresql").join(usual_name));
        options.remove(option).map(PathBuf::from).or(usual.filter(|path| path.is_file()))
    };
    let roots = file("sslrootcert", "root.crt");
    let identity = file("sslcert", "postgresql.crt").zip(file("sslkey", "postgresql.key"));
    let is_system = roots.as_deref() == Some(Path::new("system"));
    let mode = options.remove("sslmode").unwrap_or_else(|| if is_system { "verify-full" } else { "prefer" }.into());
    let (mode, trust) = match (mode.as_str(), roots.filter(|_| !is_system)) {
        ("disable", _) => (SslMode::Disable, Trust::Anyone),
        ("allow" | "prefer", _) if !is_system => (SslMode::Prefer, Trust::Anyone),
        ("require", None) if !is_system => (SslMode::Require, Trust::Anyone),
        ("require" | "verify-ca", Some(file)) => (SslMode::Require, Trust::File { file, checks_name: false }),
        ("verify-full", Some(file)) => (SslMode::Require, Trust::File { file, checks_name: true }),
        // Anyone can get a certificate from a public authority, so only its name proves anything.
        ("allow" | "prefer" | "require" | "verify-ca" | "verify-full", _) => (SslMode::Require, Trust::System),
        _ => {
            return Err(Error::new(ErrorKind::Config, "`source.postgres` has an unknown `sslmode`")
                .advise("Use disable, allow, prefer, require, verify-ca or verify-full."));
        }
    };
    Ok((mode, Tls { trust, identity }))
}

#[cfg(test)]
mod tests {
    use pretty_assertions::assert_eq;

    use super::*;

    fn read(url: &str) -> Result<Settings> {
        let environment = [("PGHOST", "env.invalid"), ("PGPORT", "6000"), ("PGUSER", "env"), ("PGPASSWORD", "e'\\")];
        Settings::read(&Secret::new(url), |name| Some(environment.iter().find(|it| it.0 == name)?.1.into()))
    }

    #[test]
    fn the_url_wins_over_the_variables() {
        for (url, address, password) in [
            ("postgres://", r#"([Tcp("env.invalid")], [6000], None, Some("env"))"#, "e'\\"),
            ("postgresql://db.invalid/a%20b", r#"([Tcp("db.invalid")], [6000], Some("a b"), Some("env"))"#, "e'\\"),
            ("postgres://me:p@s/s%3F@[::1]:7/x", r#"([Tcp("::1")], [7], Some("x"), Some("me"))"#, "p@s/s?"),
            ("postgres://a:1,b:2?user=me&password=a+b", r#"([Tcp("a"), Tcp("b")], [1, 2], None, Some("me"))"#, "a+b"),
        ] {
            let settings = read(url).unwrap();
            assert_eq!((&*settings.address(), settings.client.get_password()), (address, Some(password.as_bytes())));
        }
    }

    #[test]
    fn an_error_quotes_no_part_of_the_url() {
        for url in ["mysql://me:hunter2@h", "postgres://me:a?hunter2=@h", "postgres://h?sslmode=hunter2", "hunter2"] {
            let error = read(url).err().expect(url);
            assert!(!format!("{error:?}").contains("hunter2"), "{error}");
        }
    }
}
