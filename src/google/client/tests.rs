//! Each case scripts the transport's replies, and checks what was sent and when on a paused clock.

use hyper::Response;
use pretty_assertions::assert_eq;
use tokio::time::sleep;

use super::*;
use crate::net::http::{MockTransport, TransportError};
use crate::net::secret::Secret;

/// Stand-ins for a status, where there was no reply.
const NOT_SENT: u16 = 0;
const LOST: u16 = 1;
const OK: (u16, &str) = (200, "{}");
const ONE: (u16, &str) = (200, r#"{"access_token":"one","expires_in":3600}"#);
const TWO: (u16, &str) = (200, r#"{"access_token":"two","expires_in":3600}"#);

struct Rig {
    client: Client,
    sent: Arc<Mutex<Vec<Request<Bytes>>>>,
    start: Instant,
}

impl Rig {
    /// The script's last reply repeats for ever.
    fn new(credentials: GoogleCredentials, per_minute: u32, script: &[(u16, &'static str)]) -> Self {
        fastrand::seed(7);
        let sent = Arc::new(Mutex::new(Vec::new()));
        let (log, script) = (sent.clone(), script.to_vec());
        let mut transport = MockTransport::new();
        transport.expect_send().times(script.len()..).returning(move |request, _| {
            let mut log = log.lock().unwrap();
            let reply = match script[log.len().min(script.len() - 1)] {
                (NOT_SENT, _) => Err(TransportError::NotSent("refused".into())),
                (LOST, _) => Err(TransportError::Lost("reset".into())),
                (status, body) => Ok(Response::builder().status(status).body(body.into()).unwrap()),
            };
            log.push(request);
            Box::pin(std::future::ready(reply))
        });
        let connection = Connection {
            api_url: "http://localhost/".into(),
            token_url: Some("http://localhost/token".into()),
            credentials,
            quota_project: None,
            reads_per_minute: per_minute,
            writes_per_minute: per_minute,
        };
        let start = Instant::now();
        let client =
            Client { anchor: (Duration::from_secs(1000), start), ..Client::new(connection, Arc::new(transport)) };
        Self { client, sent, start }
    }

    fn plain(script: &[(u16, &'static str)]) -> Self {
        Self::new(GoogleCredentials::AccessToken(Secret::new("given")), 60, script)
    }

    fn user(access_token: Option<&str>, script: &[(u16, &'static str)]) -> Self {
        let (client_secret, refresh_token) = (Secret::new("s&s"), Secret::new("1//r"));
        let access_token = access_token.map(Secret::new);
        Self::new(
            GoogleCredentials::User { client_id: "c".into(), client_secret, refresh_token, access_token },
            60,
            script,
        )
    }

    async fn read(&self) -> Result<Bytes, ErrorKind> {
        self.client.read(&call()).await.map_err(|error| error.kind)
    }

    async fn write(&self) -> &'static str {
        match self.client.write(&call(), Instant::now() + Duration::from_secs(60)).await {
            Ok(Written::Applied(_)) => "applied",
            Ok(Written::Refused(_)) => "refused",
            Ok(Written::NotApplied(_)) => "not applied",
            Ok(Written::Unknown { .. }) => "unknown",
            Err(_) => "failed",
        }
    }

    /// The token that each request carried, or "renew" for a request to the token endpoint.
    fn tokens(&self) -> Vec<String> {
        let token = |header: &HeaderValue| header.to_str().unwrap().replace("Bearer ", "");
        self.sent
            .lock()
            .unwrap()
            .iter()
            .map(|sent| sent.headers().get(AUTHORIZATION).map_or("renew".into(), token))
            .collect()
    }

    fn seconds(&self) -> u64 {
        self.start.elapsed().as_secs()
    }
}

fn call() -> Call {
    Call { spreadsheet: "S".into(), suffix: "", fields: None, body: None }
}

fn throttled(window_start: u64) -> (u16, &'static str) {
    let details = json!([{"metadata": {"window_start_time": window_start.to_string()}}]);
    (429, json!({"error": {"details": details}}).to_string().leak())
}

#[tokio::test(start_paused = true)]
async fn a_call_becomes_an_escaped_url() {
    let rig = Rig::plain(&[OK]);
    let body = Some("{}".into());
    let post = Call { spreadsheet: "a-b_/?".into(), suffix: ":getByDataFilter", fields: Some("a(b.c)".into()), body };
    rig.client.read(&call()).await.unwrap();
    rig.client.read(&post).await.unwrap();
    let lines: Vec<_> =
        rig.sent.lock().unwrap().iter().map(|sent| format!("{} {}", sent.method(), sent.uri())).collect();
    assert_eq!(
        lines,
        [
            "GET http://localhost/v4/spreadsheets/S?prettyPrint=false",
            "POST http://localhost/v4/spreadsheets/a-b_%2F%3F:getByDataFilter?prettyPrint=false&fields=a%28b.c%29",
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_read_outlasts_setbacks_for_a_bounded_time() {
    let (done, gave_up) = (Ok(Bytes::from("{}")), Err(ErrorKind::Unavailable));
    for (script, outcome, seconds) in [
        (vec![(503, "<html>"), (409, ""), (LOST, ""), (200, r#"{"cut"#), OK], &done, 3..5),
        (vec![throttled(980), OK], &done, 41..42),
        (vec![throttled(u64::MAX), OK], &done, 61..62),
        (vec![throttled(5), OK], &done, 1..2),
        (vec![(429, ""), (429, ""), OK], &done, 3..5),
        (vec![(500, "")], &gave_up, 268..301),
        (vec![(429, "")], &gave_up, 268..301),
        (vec![(NOT_SENT, "")], &gave_up, 5..11),
        (vec![(503, ""), (NOT_SENT, "")], &gave_up, 268..301),
        (vec![(400, "")], &Err(ErrorKind::Rejected), 0..1),
        (vec![(401, "")], &Err(ErrorKind::Access), 0..1),
    ] {
        let rig = Rig::plain(&script);
        assert_eq!(&rig.read().await, outcome, "{script:?}");
        assert!(seconds.contains(&rig.seconds()), "{script:?} took {} s", rig.seconds());
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_is_sent_once_and_says_what_is_known() {
    for (reply, outcome, seconds) in [
        (OK, "applied", 0),
        ((400, ""), "refused", 0),
        ((NOT_SENT, ""), "not applied", 0),
        (throttled(980), "not applied", 41),
        ((503, ""), "unknown", 0),
        ((409, ""), "unknown", 0),
        ((LOST, ""), "unknown", 0),
        ((200, "{"), "unknown", 0),
        ((401, ""), "failed", 0),
        ((403, ""), "failed", 0),
    ] {
        let rig = Rig::plain(&[reply]);
        assert_eq!((rig.write().await, rig.tokens().len(), rig.seconds()), (outcome, 1, seconds), "{reply:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn throttled_writes_back_off_until_one_passes() {
    let rig = Rig::plain(&[(429, ""), (429, ""), (429, ""), OK, (429, "")]);
    for seconds in [1, 2, 4, 0, 1] {
        let start = Instant::now();
        rig.write().await;
        assert_eq!(start.elapsed().as_secs(), seconds);
    }
}

#[tokio::test(start_paused = true)]
async fn every_attempt_is_charged_and_a_late_write_is_not_sent() {
    let rig = Rig::new(GoogleCredentials::AccessToken(Secret::new("given")), 1, &[(503, ""), OK]);
    rig.read().await.unwrap();
    assert_eq!((rig.write().await, rig.seconds()), ("applied", 61));
    assert_eq!((rig.write().await, rig.tokens().len()), ("not applied", 3));
}

#[tokio::test(start_paused = true)]
async fn create_is_repeated_only_when_surely_not_applied() {
    let rig = Rig::plain(&[(NOT_SENT, ""), (429, ""), (200, r#"{"spreadsheetId":"new"}"#)]);
    assert_eq!(rig.client.create("Books", None).await, Ok("new".into()));
    for reply in [(503, ""), (LOST, ""), OK] {
        let rig = Rig::plain(&[reply]);
        assert!(rig.client.create("Books", None).await.unwrap_err().message.contains("may or may not"));
        assert_eq!(rig.tokens().len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_token_is_kept_until_a_minute_before_it_expires() {
    let rig = Rig::user(None, &[ONE, OK, OK, TWO, OK]);
    for pause in [0, 3539, 1] {
        sleep(Duration::from_secs(pause)).await;
        rig.read().await.unwrap();
    }
    assert_eq!(rig.tokens(), ["renew", "one", "one", "renew", "two"]);
    let form = "grant_type=refresh_token&client_id=c&client_secret=s%26s&refresh_token=1%2F%2Fr";
    assert_eq!(rig.sent.lock().unwrap()[0].body(), form);
}

#[tokio::test(start_paused = true)]
async fn a_401_renews_the_token_once() {
    for (script, outcome, tokens) in [
        (vec![(401, ""), ONE, OK], "applied", "given renew one"),
        (vec![(401, ""), ONE, (401, "")], "failed", "given renew one"),
        (vec![(401, ""), (503, ""), (LOST, ""), ONE, OK], "applied", "given renew renew renew one"),
    ] {
        let rig = Rig::user(Some("given"), &script);
        assert_eq!((rig.write().await, rig.tokens().join(" ").as_str()), (outcome, tokens));
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_grant_fails_at_once_with_its_remedy() {
    for (body, remedy) in
        [(r#"{"error":"invalid_grant"}"#, "7 days"), (r#"{"error":"invalid_client"}"#, "`client_secret`")]
    {
        let rig = Rig::user(None, &[(400, body)]);
        let error = rig.client.read(&call()).await.unwrap_err();
        assert_eq!((error.kind, rig.tokens().len()), (ErrorKind::Access, 1));
        assert!(error.to_string().contains(remedy), "{error}");
    }
}
