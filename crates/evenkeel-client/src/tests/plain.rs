use evenkeel::ErrorKind;
use tokio::io::AsyncWriteExt;
use tokio::join;
use tokio::net::{TcpSocket, TcpStream};

use super::*;

const CHUNKED: &[u8] = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n3\r\none\r\n";

async fn answer(socket: &mut TcpStream, reply: &[u8]) -> String {
    let request = read_through(socket, "{}").await;
    socket.write_all(reply).await.unwrap();
    request
}

async fn accept_and_answer(listener: &TcpListener, reply: &[u8]) -> (TcpStream, String) {
    let mut socket = listener.accept().await.unwrap().0;
    let request = answer(&mut socket, reply).await;
    (socket, request)
}

/// A client with one pooled connection, and the server's end of it.
async fn warmed_up() -> (Client, String, TcpListener, TcpStream) {
    let (client, (listener, port)) = (direct(), listen().await);
    let url = format!("http://127.0.0.1:{port}/v1");
    let (reply, (socket, _)) = join!(fetch(&client, post(&url, true)), accept_and_answer(&listener, OK));
    assert_eq!(reply.unwrap(), "ok");
    (client, url, listener, socket)
}

enum Death {
    Close,
    Reset,
    CloseInsideTheHead,
}

/// The result of a call whose pooled connection dies once the request is read. A fresh one would answer.
async fn call_that_meets(death: Death, idle: Duration, replayable: bool) -> Result<String, Error> {
    let (client, url, listener, mut socket) = warmed_up().await;
    pass(idle).await;
    tokio::spawn(async move {
        read_through(&mut socket, "{}").await;
        match death {
            Death::Close => {}
            Death::Reset => socket.set_zero_linger().unwrap(),
            Death::CloseInsideTheHead => socket.write_all(b"HTTP/1.1 200 O").await.unwrap(),
        }
        drop(socket);
        accept_and_answer(&listener, OK).await
    });
    fetch(&client, post(&url, replayable)).await
}

#[tokio::test]
async fn a_request_names_its_host_and_only_its_path() {
    let (client, (listener, port)) = (direct(), listen().await);
    let request = post(&format!("http://127.0.0.1:{port}/v1/chat?a=b"), true);
    let (_, (_, seen)) = join!(fetch(&client, request), accept_and_answer(&listener, OK));
    assert_eq!(
        seen,
        format!("POST /v1/chat?a=b HTTP/1.1\r\nhost: 127.0.0.1:{port}\r\ncontent-length: 2\r\n\r\n{{}}")
    );
}

#[tokio::test]
async fn one_connection_serves_plain_empty_and_chunked_replies_in_turn() {
    let (client, url, _listener, mut socket) = warmed_up().await;
    let chunked = [CHUNKED, b"3\r\ntwo\r\n0\r\n\r\n"].concat();
    for (reply, text) in
        [(&chunked[..], "onetwo"), (b"HTTP/1.1 204 No Content\r\n\r\n", ""), (OK, "ok")].repeat(100)
    {
        let (got, _) = join!(fetch(&client, post(&url, false)), answer(&mut socket, reply));
        assert_eq!(got.unwrap(), text);
    }
}

#[tokio::test]
async fn a_reply_far_larger_than_the_buffers_arrives_whole() {
    let (client, url, _listener, mut socket) = warmed_up().await;
    let text = "0123456789".repeat(2_000_000);
    let reply = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{text}", text.len());
    tokio::spawn(async move { answer(&mut socket, reply.as_bytes()).await });
    assert!(fetch(&client, post(&url, true)).await.unwrap() == text);
}

#[tokio::test]
async fn a_connection_closed_while_idle_costs_nothing_even_with_side_effects() {
    let (client, url, listener, mut socket) = warmed_up().await;
    socket.shutdown().await.unwrap();
    // The sweeper hangs up in turn, which shows that the close has been seen.
    pass(Duration::from_secs(6)).await;
    assert_eq!(socket.read(&mut [0]).await.unwrap(), 0);
    let (reply, _) = join!(fetch(&client, post(&url, false)), accept_and_answer(&listener, OK));
    assert_eq!(reply.unwrap(), "ok");
}

#[tokio::test]
async fn a_request_that_a_closed_connection_hands_back_is_sent_whole_on_a_new_one() {
    let (client, url, listener, socket) = warmed_up().await;
    drop(socket);
    // Lets the event loop see the close.
    tokio::time::sleep(Duration::from_millis(1)).await;
    let mut request = post(&url, false);
    request.headers_mut().insert("x-kept", 1.into());
    let (reply, (_, seen)) = join!(fetch(&client, request), accept_and_answer(&listener, OK));
    assert_eq!(reply.unwrap(), "ok");
    assert!(seen.starts_with("POST /v1 ") && seen.contains("x-kept: 1"), "{seen}");
}

#[tokio::test]
async fn a_stream_that_is_dropped_after_its_last_event_leaves_its_connection_in_the_pool() {
    let (client, url, _listener, mut socket) = warmed_up().await;
    let whole = [CHUNKED, b"0\r\n\r\n"].concat();
    let (response, _) = join!(client.send(post(&url, true)), answer(&mut socket, &whole));
    response.unwrap().into_body().frame().await.unwrap().unwrap();
    assert_eq!(join!(fetch(&client, post(&url, true)), answer(&mut socket, OK)).0.unwrap(), "ok");
}

#[tokio::test]
async fn a_request_that_may_have_arrived_is_left_to_the_engine_to_repeat() {
    for (death, replayable) in [(Death::Close, true), (Death::Close, false), (Death::Reset, true)] {
        let error = call_that_meets(death, Duration::ZERO, replayable).await.unwrap_err();
        assert_eq!((error.kind(), error.is_unsent()), (ErrorKind::Network, false));
    }
}

#[tokio::test]
async fn a_request_with_side_effects_is_not_risked_on_a_connection_that_has_idled() {
    let (client, url, listener, _perhaps_dead) = warmed_up().await;
    pass(Duration::from_secs(2)).await;
    let (reply, _) = join!(fetch(&client, post(&url, false)), accept_and_answer(&listener, OK));
    assert_eq!(reply.unwrap(), "ok");
}

#[tokio::test]
async fn a_connection_that_gave_a_5xx_or_idled_for_seconds_is_not_used_again() {
    let failure = b"HTTP/1.1 502 Bad Gateway\r\ncontent-length: 0\r\n\r\n";
    for (last_reply, idle) in [(&failure[..], 0), (OK, 5)] {
        let (client, url, listener, mut socket) = warmed_up().await;
        join!(fetch(&client, post(&url, true)), answer(&mut socket, last_reply)).0.unwrap();
        pass(Duration::from_secs(idle)).await;
        let (reply, _) = join!(fetch(&client, post(&url, true)), accept_and_answer(&listener, OK));
        assert_eq!(reply.unwrap(), "ok");
    }
}

#[tokio::test]
async fn one_silent_connection_takes_those_that_idled_with_it_out_of_the_pool() {
    let (client, (listener, port)) = (direct(), listen().await);
    let url = format!("http://127.0.0.1:{port}/v1");
    let call = || fetch(&client, post(&url, true));
    let (_, _, (mut first, mut second)) = join!(call(), call(), async {
        let mut sockets = (listener.accept().await.unwrap().0, listener.accept().await.unwrap().0);
        join!(answer(&mut sockets.0, OK), answer(&mut sockets.1, OK));
        sockets
    });
    tokio::select! {
        _ = call() => panic!("nothing has answered"),
        _ = read_through(&mut first, "{}") => {}
        _ = read_through(&mut second, "{}") => {}
    }
    assert_eq!(join!(call(), accept_and_answer(&listener, OK)).0.unwrap(), "ok");
}

#[tokio::test]
async fn nothing_is_resent_once_the_reply_has_begun() {
    let error = call_that_meets(Death::CloseInsideTheHead, Duration::from_secs(2), true).await.unwrap_err();
    assert!(error.message().starts_with("broken reply from 127.0.0.1:"), "{error}");
}

#[tokio::test]
async fn a_body_that_ends_short_is_an_error() {
    let no_last_line = [CHUNKED, b"0\r\n"].concat();
    let no_size = [CHUNKED, b"\r\n\r\n"].concat();
    for reply in [CHUNKED, &CHUNKED[..CHUNKED.len() - 4], &no_last_line, &no_size, &OK[..OK.len() - 1]] {
        let (client, url, _listener, mut socket) = warmed_up().await;
        let (got, _) =
            join!(fetch(&client, post(&url, true)), async move { answer(&mut socket, reply).await });
        assert_eq!(got.unwrap_err().kind(), ErrorKind::Network);
    }
}

#[tokio::test]
async fn dropping_the_future_hangs_up() {
    let (client, url, _listener, mut socket) = warmed_up().await;
    tokio::select! {
        _ = client.send(post(&url, true)) => panic!("nothing has answered"),
        _ = read_through(&mut socket, "{}") => {}
    }
    assert_eq!(socket.read(&mut [0]).await.unwrap(), 0);
}

#[tokio::test]
async fn dropping_the_body_hangs_up() {
    let (client, url, _listener, mut socket) = warmed_up().await;
    let (response, _) = join!(client.send(post(&url, true)), answer(&mut socket, CHUNKED));
    let mut body = response.unwrap().into_body();
    assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), "one");
    drop(body);
    assert_eq!(socket.read(&mut [0]).await.unwrap(), 0);
}

#[tokio::test]
async fn an_idle_connection_is_closed_within_a_minute() {
    let (_client, _, _listener, mut socket) = warmed_up().await;
    pass(Duration::from_secs(56)).await;
    assert_eq!(socket.read(&mut [0]).await.unwrap(), 0);
}

#[tokio::test]
async fn a_refused_connection_is_unsent_and_its_message_has_no_query() {
    let bound_but_deaf = TcpSocket::new_v4().unwrap();
    bound_but_deaf.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = bound_but_deaf.local_addr().unwrap();
    let error = fetch(&direct(), post(&format!("http://{address}/v1?key=secret"), false)).await.unwrap_err();
    assert!(error.is_unsent());
    assert!(
        error.message().starts_with(&format!("cannot connect to {address}: Connection refused")),
        "{error}"
    );
}

#[tokio::test]
async fn plain_http_goes_to_the_proxy_whole_and_with_credentials() {
    let ((proxy, proxy_port), (_provider, port)) = (listen().await, listen().await);
    let proxies = proxies(&[("HTTP_PROXY", &format!("http://me:pw@127.0.0.1:{proxy_port}"))]);
    let (client, url) = (Client::with_proxies(None, proxies).unwrap(), format!("http://127.0.0.1:{port}/v1"));
    let (_, (_, seen)) = join!(fetch(&client, post(&url, true)), accept_and_answer(&proxy, OK));
    assert!(seen.starts_with(&format!("POST {url} HTTP/1.1")), "{seen}");
    assert!(seen.contains("proxy-authorization: Basic bWU6cHc="), "{seen}");
}

#[tokio::test]
async fn an_empty_post_states_its_length_and_a_folded_header_is_read() {
    let (client, (listener, port)) = (direct(), listen().await);
    let url = format!("http://127.0.0.1:{port}/v1/batches/b/cancel");
    let request = Request::post(url).body(Payload::new("".into(), false)).unwrap();
    let (reply, seen) = join!(fetch(&client, request), async {
        let mut socket = listener.accept().await.unwrap().0;
        let seen = read_through(&mut socket, "\r\n\r\n").await;
        socket.write_all(b"HTTP/1.1 200 OK\r\nvia: a,\r\n b\r\ncontent-length: 2\r\n\r\nok").await.unwrap();
        seen
    });
    assert!(seen.contains("\r\ncontent-length: 0\r\n"), "{seen}");
    assert_eq!(reply.unwrap(), "ok");
}

#[tokio::test]
async fn interim_replies_are_passed_over_and_a_body_may_end_with_the_connection() {
    let (client, url, _listener, mut socket) = warmed_up().await;
    let reply = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\n\r\nall";
    let (got, _) = join!(fetch(&client, post(&url, true)), async move { answer(&mut socket, reply).await });
    assert_eq!(got.unwrap(), "all");
}

#[tokio::test]
async fn a_connection_with_bytes_after_its_reply_is_not_used_again() {
    let (client, url, listener, mut socket) = warmed_up().await;
    let twice = [OK, b"HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nstray"].concat();
    assert_eq!(join!(fetch(&client, post(&url, true)), answer(&mut socket, &twice)).0.unwrap(), "ok");
    assert_eq!(join!(fetch(&client, post(&url, true)), accept_and_answer(&listener, OK)).0.unwrap(), "ok");
}

#[tokio::test]
async fn a_server_may_answer_before_it_has_read_a_large_request_or_never_read_it() {
    const SIZE: usize = 32 << 20;
    for reads_the_rest in [true, false] {
        let (client, url, _listener, mut socket) = warmed_up().await;
        let request = Request::post(url).body(Payload::new(vec![b'x'; SIZE].into(), true)).unwrap();
        let (got, ()) = join!(fetch(&client, request), async move {
            read_through(&mut socket, "\r\n\r\n").await;
            let (start, end) = OK.split_at(OK.len() - usize::from(reads_the_rest));
            socket.write_all(start).await.unwrap();
            if reads_the_rest {
                socket.read_exact(&mut vec![0; SIZE]).await.unwrap();
                socket.write_all(end).await.unwrap();
            }
        });
        assert_eq!(got.unwrap(), "ok");
    }
}

#[tokio::test]
async fn a_reset_during_the_upload_does_not_pass_for_the_end_of_a_reply() {
    let (client, url, _listener, mut socket) = warmed_up().await;
    let request = Request::post(url).body(Payload::new(vec![b'x'; 32 << 20].into(), true)).unwrap();
    let (got, ()) = join!(fetch(&client, request), async move {
        read_through(&mut socket, "\r\n\r\n").await;
        socket.write_all(b"HTTP/1.1 200 OK\r\n\r\nhalf").await.unwrap();
        socket.set_zero_linger().unwrap();
    });
    assert_eq!(got.unwrap_err().kind(), ErrorKind::Network);
}
