use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use evenkeel::ErrorKind;
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use http::Response;
use http::response::Builder;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use tempfile::NamedTempFile;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::{Barrier, mpsc};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::*;

const MAX_STREAMS: u32 = 10;

/// A TLS server on loopback with a certificate of its own.
struct Server {
    url: String,
    port: u16,
    ca_file: NamedTempFile,
    connections: Arc<AtomicUsize>,
}

impl Server {
    async fn start<F>(protocol: &str, serve: impl Fn(TlsStream<TcpStream>) -> F + Send + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        Self::presenting(CertificateParams::new(["127.0.0.1".to_owned()]).unwrap(), protocol, serve).await
    }

    async fn presenting<F>(
        certificate: CertificateParams,
        protocol: &str,
        serve: impl Fn(TlsStream<TcpStream>) -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let signing_key = KeyPair::generate().unwrap();
        let certificate = certificate.self_signed(&signing_key).unwrap();
        let key = PrivateKeyDer::try_from(signing_key.serialize_der()).unwrap();
        let chain = vec![certificate.der().clone()];
        #[allow(deprecated, reason = "ring is the only provider that is built")]
        let mut config = ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key).unwrap();
        config.alpn_protocols = vec![protocol.into()];
        let acceptor = TlsAcceptor::from(Arc::new(config));
        let ca_file = NamedTempFile::new().unwrap();
        std::fs::write(&ca_file, certificate.pem().replace('\n', "\r\n")).unwrap();

        let ((listener, port), connections) = (listen().await, Arc::new(AtomicUsize::new(0)));
        let counter = connections.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                counter.fetch_add(1, SeqCst);
                if let Ok(secured) = acceptor.accept(socket).await {
                    tokio::spawn(serve(secured));
                }
            }
        });
        Self { url: format!("https://127.0.0.1:{port}/v1"), port, ca_file, connections }
    }

    async fn answering<F>(
        protocol: &'static str,
        answer: impl Fn(Request<Incoming>) -> F + Clone + Send + 'static,
    ) -> Self
    where
        F: Future<Output = Response<String>> + Send + 'static,
    {
        Self::start(protocol, move |socket| {
            let answer = answer.clone();
            let service = service_fn(move |request| answer(request).map(Ok::<_, Infallible>));
            async move {
                let (socket, mut multiplexed) =
                    (TokioIo::new(socket), http2::Builder::new(TokioExecutor::new()));
                let _ = match protocol {
                    "h2" => {
                        multiplexed
                            .max_concurrent_streams(MAX_STREAMS)
                            .serve_connection(socket, service)
                            .await
                    }
                    _ => http1::Builder::new().serve_connection(socket, service).await,
                };
            }
        })
        .await
    }

    /// Answers with the request's HTTP version, once `together` requests are waiting.
    async fn naming_the_version(protocol: &'static str, together: usize) -> Self {
        let barrier = Arc::new(Barrier::new(together));
        Self::answering(protocol, move |request| {
            let barrier = barrier.clone();
            async move {
                assert!(!request.headers().contains_key("proxy-authorization"));
                let version = format!("{:?}", request.version());
                BodyExt::collect(request).await.unwrap();
                barrier.wait().await;
                Response::new(version)
            }
        })
        .await
    }

    fn client(&self, proxies: Proxies) -> Client {
        Client::with_proxies(Some(&std::fs::read_to_string(self.ca_file.path()).unwrap()), proxies).unwrap()
    }

    async fn burst(&self, client: &Client, calls: usize) -> Vec<String> {
        try_join_all((0..calls).map(|_| fetch(client, post(&self.url, true)))).await.unwrap()
    }
}

/// A proxy that tunnels to `port` for the user `me` with the password `p@ss`, and reports each request's head.
async fn proxy_to(port: u16) -> (u16, mpsc::UnboundedReceiver<String>) {
    let ((listener, proxy_port), (heads, seen)) = (listen().await, mpsc::unbounded_channel());
    tokio::spawn(async move {
        while let Ok((mut caller, _)) = listener.accept().await {
            let head = read_through(&mut caller, "\r\n\r\n").await;
            let status = if head.contains("Basic bWU6cEBzcw==") { "200 Connected" } else { "407 Who" };
            heads.send(head).unwrap();
            caller.write_all(format!("HTTP/1.1 {status}\r\n\r\n").as_bytes()).await.unwrap();
            let mut server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut caller, &mut server).await });
        }
    });
    (proxy_port, seen)
}

#[tokio::test]
async fn a_burst_shares_one_http2_connection() {
    let server = Server::naming_the_version("h2", 10).await;
    assert_eq!(server.burst(&server.client(Proxies::default()), 10).await, ["HTTP/2.0"; 10]);
    assert_eq!(server.connections.load(SeqCst), 1);
}

#[tokio::test]
async fn calls_beyond_the_servers_stream_limit_get_another_connection() {
    let server = Server::naming_the_version("h2", 150).await;
    assert_eq!(server.burst(&server.client(Proxies::default()), 150).await.len(), 150);
    assert_eq!(server.connections.load(SeqCst), 15);
}

#[tokio::test]
async fn http1_over_tls_runs_side_by_side_and_is_pooled() {
    let server = Server::naming_the_version("http/1.1", 5).await;
    let client = server.client(Proxies::default());
    for _ in 0..3 {
        assert_eq!(server.burst(&client, 5).await, ["HTTP/1.1"; 5]);
    }
    assert_eq!(server.connections.load(SeqCst), 5);
}

#[tokio::test]
async fn a_refused_http2_stream_is_resent_and_a_dropped_body_cancels_its_stream() {
    let (resets, mut seen) = mpsc::unbounded_channel();
    let server = Server::start("h2", move |socket| {
        let resets = resets.clone();
        async move {
            let mut connection = h2::server::handshake(socket).await.unwrap();
            for number in 0.. {
                let Some(Ok((_, mut respond))) = connection.accept().await else { return };
                if number == 1 {
                    respond.send_reset(h2::Reason::REFUSED_STREAM);
                    continue;
                }
                let (mut body, resets) =
                    (respond.send_response(Response::new(()), false).unwrap(), resets.clone());
                tokio::spawn(async move {
                    resets.send(std::future::poll_fn(|cx| body.poll_reset(cx)).await.ok())
                });
            }
        }
    })
    .await;
    let client = server.client(Proxies::default());
    for _ in 0..2 {
        drop(client.send(post(&server.url, false)).await.unwrap());
        assert_eq!(seen.recv().await.unwrap(), Some(h2::Reason::CANCEL));
    }
    assert_eq!(server.connections.load(SeqCst), 1);
}

#[tokio::test]
async fn a_server_that_says_goodbye_after_each_call_costs_nothing() {
    let server = Server::start("h2", |socket| async move {
        let mut connection = h2::server::handshake(socket).await.unwrap();
        while let Some(Ok((request, mut respond))) = connection.accept().await {
            connection.graceful_shutdown();
            tokio::spawn(async move {
                request.into_body().data().await;
                respond.send_response(Response::new(()), true).unwrap();
            });
        }
    })
    .await;
    let client = server.client(Proxies::default());
    for _ in 0..10 {
        assert_eq!(fetch(&client, post(&server.url, false)).await.unwrap(), "");
    }
}

#[tokio::test]
async fn a_replys_headers_are_bounded_in_either_version_and_the_call_counts_as_sent() {
    for protocol in ["h2", "http/1.1"] {
        let server = Server::answering(protocol, |request| async move {
            let kib = request.uri().query().unwrap().parse().unwrap();
            let padding = |reply: Builder, _| reply.header("x-padding", "a".repeat(4 << 10));
            (0..kib).step_by(4).fold(Response::builder(), padding).body("ok".to_owned()).unwrap()
        })
        .await;
        let client = server.client(Proxies::default());
        let with_headers_of = |kib: u32| fetch(&client, post(&format!("{}?{kib}", server.url), false));
        assert_eq!(with_headers_of(120).await.unwrap(), "ok", "{protocol}");
        for kib in [136, 360] {
            let error = with_headers_of(kib).await.unwrap_err();
            assert_eq!((error.kind(), error.is_unsent()), (ErrorKind::Network, false), "{protocol}: {error}");
        }
        assert_eq!(with_headers_of(4).await.unwrap(), "ok", "{protocol}");
    }
}

#[tokio::test]
async fn a_certificate_from_an_unknown_issuer_is_refused_before_anything_is_sent() {
    let server = Server::naming_the_version("h2", 1).await;
    let error = fetch(&direct(), post(&server.url, false)).await.unwrap_err();
    assert!(error.is_unsent() && error.message().contains("unknown issuer"), "{error}");
}

#[tokio::test]
async fn a_self_signed_ca_is_trusted_only_if_it_is_listed_current_and_for_this_host() {
    for (host, last_year, is_listed, said) in [
        ("127.0.0.1", 4000, true, "ok"),
        ("127.0.0.1", 4000, false, "unknown issuer"),
        ("127.0.0.1", 2000, true, "expired"),
        ("other.example", 4000, true, "not valid for name"),
    ] {
        let mut certificate = CertificateParams::new([host.to_owned()]).unwrap();
        certificate.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        certificate.not_after = date_time_ymd(last_year, 1, 1);
        let server = Server::presenting(certificate, "http/1.1", |mut socket| async move {
            read_through(&mut socket, "{}").await;
            socket.write_all(OK).await.unwrap();
        })
        .await;
        let client = if is_listed { server.client(Proxies::default()) } else { direct() };
        match fetch(&client, post(&server.url, true)).await {
            Ok(reply) => assert_eq!(reply, said),
            Err(error) => assert!(said != "ok" && error.message().contains(said), "{error}"),
        }
    }
}

#[tokio::test]
async fn an_http2_connection_is_idle_from_the_end_of_its_last_call() {
    let server = Server::naming_the_version("h2", 1).await;
    let client = server.client(Proxies::default());
    let long_call = client.send(post(&server.url, true)).await.unwrap();
    pass(Duration::from_secs(15)).await;
    drop(long_call);
    // A call with side effects takes only a connection that was in use a moment ago.
    fetch(&client, post(&server.url, false)).await.unwrap();
    assert_eq!(server.connections.load(SeqCst), 1);
}

#[tokio::test]
async fn an_http2_connection_that_has_gone_silent_is_not_used_again() {
    let (arrivals, mut arrived) = mpsc::unbounded_channel();
    let server = Server::answering("h2", move |request| {
        let arrivals = arrivals.clone();
        async move {
            if request.uri().query().is_some() {
                arrivals.send(()).unwrap();
                std::future::pending::<()>().await;
            }
            Response::new(String::new())
        }
    })
    .await;
    let client = server.client(Proxies::default());
    server.burst(&client, 1).await;
    tokio::select! {
        _ = client.send(post(&format!("{}?silent", server.url), true)) => panic!("nothing has answered"),
        _ = arrived.recv() => {}
    }
    server.burst(&client, 1).await;
    assert_eq!(server.connections.load(SeqCst), 2);
}

#[test]
fn a_ca_file_without_a_certificate_is_refused_at_once() {
    let file = NamedTempFile::new().unwrap();
    let error = Client::new(Some(&std::fs::read_to_string(file.path()).unwrap())).err().unwrap();
    assert!(format!("{error:#}").contains("no PEM certificate"), "{error:#}");
}

#[tokio::test]
async fn https_is_tunnelled_with_the_proxys_credentials() {
    for (protocol, version) in [("h2", "HTTP/2.0"), ("http/1.1", "HTTP/1.1")] {
        let server = Server::naming_the_version(protocol, 1).await;
        let (port, mut heads) = proxy_to(server.port).await;
        let client =
            server.client(proxies(&[("HTTPS_PROXY", &format!("http://me:p%40ss@127.0.0.1:{port}"))]));
        assert_eq!(server.burst(&client, 1).await, [version]);
        assert!(heads.try_recv().unwrap().starts_with(&format!("CONNECT 127.0.0.1:{} ", server.port)));
    }
}

#[tokio::test]
async fn a_proxys_refusal_is_named_without_the_password() {
    let server = Server::naming_the_version("h2", 1).await;
    let (port, _heads) = proxy_to(server.port).await;
    let client = server.client(proxies(&[("HTTPS_PROXY", &format!("http://me:wrong@127.0.0.1:{port}"))]));
    let error = fetch(&client, post(&server.url, false)).await.unwrap_err();
    assert!(
        error.is_unsent() && error.message().contains("407") && !error.message().contains("wrong"),
        "{error}"
    );
}

#[tokio::test]
async fn a_host_in_no_proxy_is_called_directly() {
    let server = Server::naming_the_version("h2", 1).await;
    let (port, mut heads) = proxy_to(server.port).await;
    let client = server.client(proxies(&[("HTTPS_PROXY", &format!("127.0.0.1:{port}")), ("NO_PROXY", "*")]));
    assert_eq!(server.burst(&client, 1).await, ["HTTP/2.0"]);
    assert!(heads.try_recv().is_err());
}

#[tokio::test(start_paused = true)]
async fn a_handshake_that_never_ends_times_out_as_unsent() {
    let (_silent, port) = listen().await;
    let error = fetch(&direct(), post(&format!("https://127.0.0.1:{port}/"), false)).await.unwrap_err();
    assert!(error.is_unsent() && error.kind() == ErrorKind::Network, "{error}");
}
