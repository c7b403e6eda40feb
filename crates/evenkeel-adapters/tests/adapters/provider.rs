//! A provider on a loopback socket that follows a script.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

#[derive(Clone, Copy)]
pub enum Reply {
    Answer,
    Error(u16, &'static str),
    /// Closes the connection without a reply.
    Reset,
    /// Never replies, and notes when the client hangs up.
    Hang,
    /// A stream's preamble, these tokens, and then this end.
    Stream(&'static [&'static str], End),
}

#[derive(Clone, Copy)]
pub enum End {
    Done,
    Cut,
    /// An error event with this code.
    Error(&'static str),
    Hang,
}

pub struct Provider {
    pub url: String,
    requests: Arc<Mutex<Vec<String>>>,
    hang_ups: Arc<Semaphore>,
}

impl Provider {
    /// The script's last reply repeats.
    pub async fn start(script: &'static [Reply]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let provider = Self { url, requests: Arc::default(), hang_ups: Arc::new(Semaphore::new(0)) };
        let (requests, hang_ups) = (provider.requests.clone(), provider.hang_ups.clone());
        tokio::spawn(async move {
            for &reply in script.iter().chain(script.last().into_iter().cycle()) {
                let mut socket = BufReader::new(listener.accept().await.unwrap().0);
                let request = read_request(&mut socket).await;
                requests.lock().push(request);
                tokio::spawn(serve(socket, reply, hang_ups.clone()));
            }
        });
        provider
    }

    /// Each request's head and body, as sent.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().clone()
    }

    pub async fn hung_up_on(&self) {
        self.hang_ups.acquire().await.unwrap().forget();
    }
}

async fn read_request(socket: &mut BufReader<TcpStream>) -> String {
    let mut head = String::new();
    while socket.read_line(&mut head).await.unwrap() > 2 {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    socket.read_exact(&mut body).await.unwrap();
    head + &String::from_utf8(body).unwrap()
}

async fn serve(mut socket: BufReader<TcpStream>, reply: Reply, hang_ups: Arc<Semaphore>) {
    socket.write_all(wire(reply).as_bytes()).await.unwrap();
    if matches!(reply, Reply::Hang | Reply::Stream(_, End::Hang)) {
        let _ = socket.read_u8().await;
        hang_ups.add_permits(1);
    }
}

fn wire(reply: Reply) -> String {
    let head =
        |status, kind| format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-type: {kind}\r\n\r\n");
    let completion = |object, choice: &str| {
        format!(
            r#"{{"id":"1","object":"{object}","created":1,"model":"m","choices":[{{"index":0,{choice}}}]}}"#
        )
    };
    let event = |choice: &str| format!("data: {}\n\n", completion("chat.completion.chunk", choice));
    match reply {
        Reply::Answer => {
            let choice = r#""message":{"role":"assistant","content":"Hello"},"finish_reason":"stop""#;
            head(200, "application/json") + &completion("chat.completion", choice)
        }
        Reply::Error(status, code) => {
            head(status, "application/json")
                + &format!(r#"{{"error":{{"message":"{code}","code":"{code}"}}}}"#)
        }
        Reply::Reset | Reply::Hang => String::new(),
        Reply::Stream(tokens, end) => {
            let mut wire = head(200, "text/event-stream") + &event(r#""delta":{"role":"assistant"}"#);
            wire.extend(tokens.iter().map(|token| event(&format!(r#""delta":{{"content":"{token}"}}"#))));
            if matches!(end, End::Done) {
                wire += &(event(r#""delta":{},"finish_reason":"stop""#) + "data: [DONE]\n\n");
            }
            if let End::Error(code) = end {
                wire += &format!("data: {{\"error\":{{\"code\":\"{code}\"}}}}\n\n");
            }
            wire
        }
    }
}
