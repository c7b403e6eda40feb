//! The connection to Redis or Valkey.

use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, IntoConnectionInfo, ProtocolVersion, PushInfo, PushKind,
    RedisError, TlsCertificates,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::sync::mpsc;

use super::protocol::{Command, SCRIPT, Update, VERSION, to_ms};
use evenkeel_core::ConfigError;

/// A server that takes longer to answer counts as down.
pub(super) const REPLY_TIMEOUT: Duration = Duration::from_secs(1);

/// Why a session ended or never began. It holds no password.
pub(super) type ServerError = String;

pub(super) struct Server {
    client: Client,
    /// The host and port alone.
    pub(super) address: String,
    pub(super) prefix: String,
    pub(super) lease: Duration,
}

impl Server {
    pub(super) fn new(
        url: &str,
        namespace: &str,
        lease: Duration,
        ca_pem: Option<Vec<u8>>,
    ) -> Result<Self, ConfigError> {
        let unusable = || {
            let problem = "must be like redis://HOST:6379, or rediss://USER:PASSWORD@HOST:6379/0 for TLS, with \
                           any / ? # or % in the password percent-encoded";
            ConfigError::new("url", problem)
        };
        // An unescaped password would be read as the host, which is logged.
        let after_host = url.split_once("://").and_then(|(_, rest)| rest.split_once(['/', '?', '#']));
        if after_host.is_some_and(|(host, rest)| !host.is_empty() && rest.contains(['@', '#'])) {
            return Err(unusable());
        }
        let info = url.into_connection_info().map_err(|_| unusable())?;
        if matches!(info.addr(), ConnectionAddr::TcpTls { insecure: true, .. }) {
            return Err(ConfigError::new(
                "url",
                "cannot turn certificate checks off; give the server's CA certificate instead",
            ));
        }
        // RESP3 carries published messages and replies on one connection.
        let settings = info.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
        let info =
            info.set_redis_settings(settings).set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let address = info.addr().to_string();
        let client = match ca_pem {
            None => Client::open(info).map_err(|_| unusable())?,
            Some(pem) => trusting(info, pem)?,
        };
        Ok(Self { client, address, prefix: format!("evenkeel:v{VERSION}:{{{namespace}}}:"), lease })
    }

    /// Connects, listens for `member`, and makes sure that the server takes writes.
    pub(super) async fn open(&self, member: &str, number: u64) -> Result<(Session, Inbox), ServerError> {
        let (pushes, inbox) = mpsc::unbounded_channel();
        let mut connection = self.connect(AsyncConnectionConfig::new().set_push_sender(pushes)).await?;

        // Channels, unlike keys, are common to all of a server's databases.
        let channels =
            format!("{}db{}:", self.prefix, self.client.get_connection_info().redis_settings().db());
        for channel in [format!("{channels}all"), format!("{channels}{member}:{number}")] {
            connection.subscribe(channel).await.map_err(trouble)?;
        }
        let mut prepare = redis::pipe();
        prepare
            .pset_ex(format!("{}probe", self.prefix), 1, 1000)
            .ignore()
            .cmd("SCRIPT")
            .arg("LOAD")
            .arg(SCRIPT);
        let (script,): (String,) = prepare.query_async(&mut connection).await.map_err(trouble)?;

        let mut command = redis::cmd("EVALSHA");
        command
            .arg(script)
            .arg(1)
            .arg(&self.prefix)
            .arg(channels)
            .arg(member)
            .arg(number)
            .arg(to_ms(self.lease));
        Ok((Session { connection, command }, Inbox(inbox)))
    }

    /// Connects for a script that publishes nothing.
    pub(super) async fn load(&self, source: &str) -> Result<Script, ServerError> {
        let mut connection = self.connect(AsyncConnectionConfig::new()).await?;
        let hash = redis::cmd("SCRIPT").arg("LOAD").arg(source).query_async(&mut connection).await;
        Ok(Script { hash: hash.map_err(trouble)?, connection })
    }

    pub(super) async fn connect(
        &self,
        config: AsyncConnectionConfig,
    ) -> Result<MultiplexedConnection, ServerError> {
        if matches!(self.client.get_connection_info().addr(), ConnectionAddr::TcpTls { .. }) {
            // The client takes the process's default, and rustls panics if it has none and two to choose from.
            #[allow(deprecated, reason = "ring builds with a C compiler alone")]
            let _ = rustls::crypto::ring::default_provider().install_default();
        }
        let config =
            config.set_connection_timeout(Some(2 * REPLY_TIMEOUT)).set_response_timeout(Some(REPLY_TIMEOUT));
        self.client.get_multiplexed_async_connection_with_config(&config).await.map_err(trouble)
    }
}

pub(super) struct Script {
    connection: MultiplexedConnection,
    hash: String,
}

impl Script {
    /// The arguments are those that `start.lua` reads.
    pub(super) async fn run<T: redis::FromRedisValue>(
        &mut self,
        server: &Server,
        member: &str,
        number: u64,
        batch: &str,
    ) -> Result<T, ServerError> {
        let mut command = redis::cmd("EVALSHA");
        command.arg(&self.hash).arg(1).arg(&server.prefix).arg("").arg(member).arg(number);
        command.arg(to_ms(server.lease)).arg(batch).query_async(&mut self.connection).await.map_err(trouble)
    }
}

fn trusting(info: redis::ConnectionInfo, pem: Vec<u8>) -> Result<Client, ConfigError> {
    let wrong = |problem| ConfigError::new("ca_pem", problem);
    if !matches!(info.addr(), ConnectionAddr::TcpTls { .. }) {
        return Err(wrong("is set, but the URL does not ask for TLS; begin it with rediss://"));
    }
    let no_certificate = || wrong("has no usable PEM certificate (-----BEGIN CERTIFICATE-----)");
    CertificateDer::from_pem_slice(&pem).map_err(|_| no_certificate())?;
    Client::build_with_tls(info, TlsCertificates { client_tls: None, root_cert: Some(pem) })
        .map_err(|_| no_certificate())
}

/// This member's use of one connection, from joining until the connection ends.
pub(super) struct Session {
    connection: MultiplexedConnection,
    /// All but the batch.
    command: redis::Cmd,
}

impl Session {
    /// Runs `steps`. Batches reach the server in the order in which their futures are first polled.
    pub(super) fn run(
        &self,
        steps: Vec<Command>,
    ) -> impl Future<Output = Result<Vec<Update>, ServerError>> + use<> {
        let (mut connection, mut command) = (self.connection.clone(), self.command.clone());
        // Without this, tokio's task budget could hold one batch back and let the next overtake it.
        tokio::task::unconstrained(async move {
            command.arg(serde_json::to_vec(&steps).map_err(|error| error.to_string())?);
            let replies: Vec<String> = command.query_async(&mut connection).await.map_err(trouble)?;
            replies.iter().map(|text| parse(text.as_bytes())).collect()
        })
    }
}

/// The updates that other members' batches cause.
pub(super) struct Inbox(mpsc::UnboundedReceiver<PushInfo>);

impl Inbox {
    pub(super) async fn next(&mut self) -> Result<Update, ServerError> {
        loop {
            let push = self.0.recv().await.filter(|push| push.kind != PushKind::Disconnection);
            if let Some(message) = redis::Msg::from_push_info(push.ok_or("the connection was closed")?) {
                return parse(message.get_payload_bytes());
            }
        }
    }
}

fn parse(text: &[u8]) -> Result<Update, ServerError> {
    serde_json::from_slice(text).map_err(|_| "it sent a message that is not evenkeel's".into())
}

pub(super) fn trouble(error: RedisError) -> ServerError {
    match error.code() {
        _ if error.is_timeout() => "it did not answer in time".into(),
        Some("WRONGPASS" | "NOAUTH") => "it refused the user or password, or needs one".into(),
        // A server that does not know HELLO quotes its arguments, the password among them.
        _ if error.to_string().contains("HELLO") => "it is older than Redis 6".into(),
        _ => error.to_string(),
    }
}
