//! HTTP/1.1 messages as bytes: a request's head, and a reply's head and framing (RFC 9112). `httparse` reads the syntax.

use std::io;
use std::mem::MaybeUninit;

use bytes::{Buf, Bytes};
use http::header::{CONNECTION, CONTENT_LENGTH, HOST, PROXY_AUTHORIZATION, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Version};
use httparse::{ParserConfig, Status};

use crate::origin::Origin;

/// Bounds a reply's head, its trailers, and the line before a chunk.
const LARGEST_HEAD: usize = 128 << 10;
const MOST_HEADERS: usize = 100;
/// For the headers that the router adds to a reply.
const SPARE_HEADERS: usize = 5;

fn invalid(problem: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem)
}

/// The head of a request whose body has `length` bytes.
pub(super) fn request_head<B>(request: &Request<B>, length: usize, origin: &Origin) -> Bytes {
    let mut head = Vec::with_capacity(512);
    let mut write = |parts: &[&[u8]]| parts.iter().for_each(|part| head.extend_from_slice(part));
    let (uri, proxy) = (request.uri(), origin.forwarding_proxy());
    write(&[request.method().as_str().as_bytes(), b" "]);
    if proxy.is_some() {
        write(&[b"http://", origin.host.as_bytes()]);
    }
    write(&[uri.path().as_bytes()]);
    uri.query().inspect(|query| write(&[b"?", query.as_bytes()]));
    write(&[b" HTTP/1.1\r\n"]);

    let mut field =
        |name: &HeaderName, value: &[u8]| write(&[name.as_str().as_bytes(), b": ", value, b"\r\n"]);
    let credentials = proxy.and_then(|proxy| proxy.basic_auth());
    field(&HOST, origin.host.as_bytes());
    credentials.inspect(|credentials| field(&PROXY_AUTHORIZATION, credentials.as_bytes()));
    for (name, value) in request.headers() {
        let is_ours = [HOST, CONTENT_LENGTH, TRANSFER_ENCODING].contains(name)
            || (credentials.is_some() && name == PROXY_AUTHORIZATION);
        if !is_ours {
            field(name, value.as_bytes());
        }
    }
    // Some servers answer 411 to a POST that does not state a length of zero.
    if length > 0 || matches!(*request.method(), Method::POST | Method::PUT | Method::PATCH) {
        field(&CONTENT_LENGTH, itoa::Buffer::new().format(length).as_bytes());
    }
    write(&[b"\r\n"]);
    head.into()
}

/// Takes a reply's head off the front of `unread`, if all of it is there.
pub(super) fn take_head(unread: &mut Bytes) -> io::Result<Option<Response<()>>> {
    let (mut fields, mut parsed) =
        ([const { MaybeUninit::uninit() }; MOST_HEADERS], httparse::Response::new(&mut []));
    let status = ParserConfig::default()
        .allow_obsolete_multiline_headers_in_responses(true)
        .parse_response_with_uninit_headers(
            &mut parsed,
            &unread[..unread.len().min(LARGEST_HEAD)],
            &mut fields,
        );
    let Status::Complete(length) = status.map_err(invalid)? else {
        return check_size(unread).map(|()| None);
    };
    let mut response = Response::new(());
    *response.status_mut() = StatusCode::from_u16(parsed.code.unwrap_or_default()).map_err(invalid)?;
    *response.version_mut() = if parsed.version == Some(0) { Version::HTTP_10 } else { Version::HTTP_11 };
    *response.headers_mut() = HeaderMap::with_capacity(parsed.headers.len() + SPARE_HEADERS);
    for field in &*parsed.headers {
        let name = HeaderName::from_bytes(field.name.as_bytes()).map_err(invalid)?;
        let value = HeaderValue::from_maybe_shared(unread.slice_ref(field.value));
        response.headers_mut().append(name, value.or_else(|_| unfolded(field.value))?);
    }
    unread.advance(length);
    Ok(Some(response))
}

fn unfolded(value: &[u8]) -> io::Result<HeaderValue> {
    let lines: Vec<_> = value.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).collect();
    HeaderValue::from_bytes(&lines.join(&b' ')).map_err(invalid)
}

fn check_size(unfinished: &[u8]) -> io::Result<()> {
    match unfinished.len() < LARGEST_HEAD {
        true => Ok(()),
        false => Err(invalid("its headers are larger than 128 KiB")),
    }
}

/// The items of a header that is a list.
fn items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let lists = headers.get_all(name).into_iter();
    lists.flat_map(|list| list.as_bytes().split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}

/// Whether the server will take another request after this reply.
pub(super) fn keeps_alive(response: &Response<()>) -> bool {
    let has = |word: &[u8]| items(response.headers(), CONNECTION).any(|item| item.eq_ignore_ascii_case(word));
    !response.status().is_informational()
        && !has(b"close")
        && (response.version() == Version::HTTP_11 || has(b"keep-alive"))
}

/// What is still to come of a reply's body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Framing {
    Length(u64),
    UntilClosed,
    ChunkSize,
    /// This much of a chunk's data, and then its line end.
    Chunk(u64),
    Trailers,
}

impl Framing {
    pub(super) const ENDED: Self = Self::Length(0);

    pub(super) fn of(response: &Response<()>, method: &Method) -> io::Result<Self> {
        if method == Method::HEAD || matches!(response.status().as_u16(), ..200 | 204 | 304) {
            return Ok(Self::ENDED);
        }
        if let Some(coding) = items(response.headers(), TRANSFER_ENCODING).last() {
            return Ok(if coding.eq_ignore_ascii_case(b"chunked") {
                Self::ChunkSize
            } else {
                Self::UntilClosed
            });
        }
        let mut lengths = items(response.headers(), CONTENT_LENGTH);
        let Some(first) = lengths.next() else { return Ok(Self::UntilClosed) };
        let is_sound = first.iter().all(u8::is_ascii_digit) && lengths.all(|other| other == first);
        let length = str::from_utf8(first).ok().filter(|_| is_sound).and_then(|digits| digits.parse().ok());
        length.map(Self::Length).ok_or_else(|| invalid("its content-length is not one number"))
    }

    /// Takes the next data off the front of `unread`. `None` if more must be read first, or the body has ended.
    pub(super) fn take_data(&mut self, unread: &mut Bytes) -> io::Result<Option<Bytes>> {
        loop {
            let (used, next) = match self {
                _ if unread.is_empty() => return Ok(None),
                Self::Length(0) => return Ok(None),
                Self::UntilClosed => return Ok(Some(std::mem::take(unread))),
                Self::Length(left) | Self::Chunk(left @ 1..) => {
                    let count = (*left).min(unread.len() as u64);
                    *left -= count;
                    return Ok(Some(unread.split_to(count as usize)));
                }
                Self::Chunk(_) => match **unread {
                    [b'\r'] => return Ok(None),
                    [b'\r', b'\n', ..] => (2, Self::ChunkSize),
                    _ => return Err(invalid("a chunk is longer than its stated size")),
                },
                // httparse would read an empty line as the size zero, which ends the body.
                Self::ChunkSize => match httparse::parse_chunk_size(unread) {
                    Ok(Status::Partial) => return check_size(unread).map(|()| None),
                    Ok(Status::Complete((used, size))) if unread[0].is_ascii_hexdigit() => {
                        (used, if size == 0 { Self::Trailers } else { Self::Chunk(size) })
                    }
                    _ => return Err(invalid("a chunk's size is not a number")),
                },
                Self::Trailers if unread.starts_with(b"\r\n") => (2, Self::ENDED),
                Self::Trailers if unread.starts_with(b"\n") => (1, Self::ENDED),
                Self::Trailers => match memchr::memmem::find(unread, b"\r\n\r\n") {
                    Some(end) => (end + 4, Self::ENDED),
                    None => return check_size(unread).map(|()| None),
                },
            };
            unread.advance(used);
            *self = next;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads a reply that arrives in pieces of `size`. Gives its body, and what would still have to come.
    fn read(reply: &[u8], size: usize) -> io::Result<(String, Option<Framing>)> {
        let (mut unread, mut framing, mut body) = (Bytes::new(), None, Vec::new());
        for piece in reply.chunks(size) {
            unread = [&unread, piece].concat().into();
            if framing.is_none() {
                framing =
                    take_head(&mut unread)?.map(|head| Framing::of(&head, &Method::POST)).transpose()?;
            }
            while let Some(framing) = &mut framing
                && let Some(data) = framing.take_data(&mut unread)?
            {
                body.extend_from_slice(&data);
            }
        }
        Ok((String::from_utf8_lossy(&body).into(), framing))
    }

    const WHOLE: [&str; 5] = [
        "HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nonetwo",
        "HTTP/1.0 200\ncontent-length: 6, 6\ncontent-length: 6\n\nonetwo",
        "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n3\r\none\r\n3\r\ntwo\r\n0\r\n\r\n",
        "HTTP/1.1 200 OK\r\ncontent-length: 1\r\ntransfer-encoding: Chunked\r\n\r\n06 \r\nonetwo\r\n0\r\n\r\n",
        "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n6;a=b\r\nonetwo\r\n0\r\nx: 1\r\ny: 2\r\n\r\n",
    ];

    #[test]
    fn a_reply_reads_the_same_in_any_pieces_and_has_not_ended_before_its_last_byte() {
        for reply in WHOLE.map(str::as_bytes) {
            for size in 1..=reply.len() {
                assert_eq!(read(reply, size).unwrap(), ("onetwo".into(), Some(Framing::ENDED)));
                assert_ne!(read(&reply[..size - 1], 7).unwrap().1, Some(Framing::ENDED));
            }
        }
    }

    #[test]
    fn a_damaged_reply_reads_the_same_in_any_pieces() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let mut reply = WHOLE[rng.usize(..WHOLE.len())].as_bytes().to_vec();
            let at = rng.usize(..reply.len());
            reply[at] = *rng.choice(b"\r\n\0 ,:;0f\xff").unwrap();
            assert_eq!(read(&reply, rng.usize(1..9)).ok(), read(&reply, reply.len()).ok(), "{reply:?}");
        }
    }

    #[test]
    fn framing_that_cannot_be_trusted_is_refused() {
        let (chunked, endless) = ("transfer-encoding: chunked\r\n\r\n", "a".repeat(2 * LARGEST_HEAD));
        for (rest, cause) in [
            ("content-length: 1\r\ncontent-length: 2\r\n\r\n".to_owned(), "not one number"),
            ("content-length: +1\r\n\r\n".to_owned(), "not one number"),
            ("content-length: 99999999999999999999\r\n\r\n".to_owned(), "not one number"),
            ("a: b\r\n".repeat(MOST_HEADERS + 1), "too many headers"),
            (format!("{chunked}1\r\nab\r\n"), "longer than"),
            (format!("{chunked}1\r\na\r\n\r\n\r\n"), "not a number"),
            (format!("{chunked}10000000000000000\r\n"), "not a number"),
            (format!("{chunked}1;{endless}"), "128 KiB"),
            (format!("{chunked}0\r\n{endless}"), "128 KiB"),
        ] {
            let error = read(format!("HTTP/1.1 200 OK\r\n{rest}\r\n\r").as_bytes(), 50_000).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }

    #[test]
    fn the_head_says_whether_a_body_follows_and_whether_the_connection_stays_open() {
        for (head, method, framing, stays_open) in [
            ("1.1 200 OK\r\ncontent-length: 9", Method::HEAD, Framing::ENDED, true),
            ("1.1 204 No Content", Method::DELETE, Framing::ENDED, true),
            ("1.1 101 Switching Protocols", Method::GET, Framing::ENDED, false),
            ("1.1 200 OK\r\nconnection: x, Close", Method::GET, Framing::UntilClosed, false),
            ("1.0 200 OK\r\ncontent-length: 9", Method::GET, Framing::Length(9), false),
            (
                "1.0 200 OK\r\ncontent-length: 9\r\nconnection: keep-alive",
                Method::GET,
                Framing::Length(9),
                true,
            ),
        ] {
            let response = take_head(&mut format!("HTTP/{head}\r\n\r\n").into()).unwrap().unwrap();
            assert_eq!(
                (Framing::of(&response, &method).unwrap(), keeps_alive(&response)),
                (framing, stays_open)
            );
        }
    }
}
