//! Finds a whole HTTP response in the bytes received so far.

use crate::parse::Unreadable;
use httparse::Status;

/// For head and body together. Real answers are well under 2 KiB.
const SIZE_LIMIT: usize = 64 * 1024;

/// An HTTP response. It is not `Debug`, as its body may be a token.
pub struct Response {
    pub(crate) status: u16,
    pub(crate) body: Vec<u8>,
    pub(crate) token_seconds: Option<u64>,
    /// The connection can carry another request.
    pub(crate) reusable: bool,
}

impl Response {
    /// `None` while more is to come. `closed` says that the peer has ended the connection.
    pub fn parse(received: &[u8], closed: bool) -> Result<Option<Self>, Unreadable> {
        if received.len() > SIZE_LIMIT {
            return Err(too_large());
        }
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut head = httparse::Response::new(&mut headers);
        let parsed = head
            .parse(received)
            .map_err(|error| Unreadable(format!("it is not HTTP: {error}")))?;
        let (Status::Complete(head_length), Some(status)) = (parsed, head.code) else {
            return Ok(None);
        };
        let header = |name: &str| {
            let header = head
                .headers
                .iter()
                .find(|header| header.name.eq_ignore_ascii_case(name))?;
            Some(str::from_utf8(header.value).unwrap_or_default().trim())
        };
        let lists = |name, word: &str| {
            header(name).is_some_and(|list| {
                list.split(',')
                    .any(|item| item.trim().eq_ignore_ascii_case(word))
            })
        };

        let rest = &received[head_length..];
        let whole = if matches!(status, ..200 | 204 | 304) {
            Some((Vec::new(), rest))
        } else if lists("transfer-encoding", "chunked") {
            chunked_body(rest)?
        } else if let Some(length) = header("content-length") {
            let length = length
                .parse()
                .map_err(|_| Unreadable("its Content-Length is not a number".into()))?;
            rest.split_at_checked(within_limit(length)?)
                .map(|(body, surplus)| (body.to_vec(), surplus))
        } else {
            closed.then(|| (rest.to_vec(), &[][..]))
        };
        let persistent = match head.version {
            Some(0) => lists("connection", "keep-alive"),
            _ => !lists("connection", "close"),
        };
        Ok(whole.map(|(body, surplus)| Self {
            status,
            body,
            token_seconds: header(crate::token::LIFE_HEADER)
                .and_then(|seconds| seconds.parse().ok()),
            reusable: persistent && !closed && surplus.is_empty() && status >= 200,
        }))
    }
}

type BodyAndSurplus<'a> = (Vec<u8>, &'a [u8]);

fn chunked_body(mut rest: &[u8]) -> Result<Option<BodyAndSurplus<'_>>, Unreadable> {
    let malformed = || Unreadable("its chunked encoding is malformed".into());
    let mut body = Vec::new();
    loop {
        let Status::Complete((start, size)) =
            httparse::parse_chunk_size(rest).map_err(|_| malformed())?
        else {
            return Ok(None);
        };
        rest = &rest[start..];
        if size == 0 {
            let mut trailers = [httparse::EMPTY_HEADER; 8];
            return Ok(
                match httparse::parse_headers(rest, &mut trailers).map_err(|_| malformed())? {
                    Status::Complete((end, _)) => Some((body, &rest[end..])),
                    Status::Partial => None,
                },
            );
        }
        let Some((chunk, after)) = rest.split_at_checked(within_limit(size)? + 2) else {
            return Ok(None);
        };
        body.extend_from_slice(chunk.strip_suffix(b"\r\n").ok_or_else(malformed)?);
        rest = after;
    }
}

fn within_limit(length: u64) -> Result<usize, Unreadable> {
    usize::try_from(length)
        .ok()
        .filter(|&length| length <= SIZE_LIMIT)
        .ok_or_else(too_large)
}

fn too_large() -> Unreadable {
    Unreadable(format!(
        "it is too large, over the limit of {} KiB",
        SIZE_LIMIT / 1024
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZED: &str = "HTTP/1.1 200 OK\r\ncontent-LENGTH: 5\r\n\r\nhello";
    const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2;x=y\r\nhe\r\n3\r\nllo\r\n0\r\nTrailer: 1\r\n\r\n";

    fn whole(text: &str, closed: bool) -> Response {
        Response::parse(text.as_bytes(), closed)
            .unwrap()
            .expect("a whole response")
    }

    #[test]
    fn a_response_is_whole_at_its_last_byte_and_no_sooner() {
        for text in [SIZED, CHUNKED] {
            for end in 0..text.len() {
                assert!(
                    Response::parse(&text.as_bytes()[..end], true)
                        .unwrap()
                        .is_none(),
                    "{:?}",
                    &text[..end]
                );
            }
            let response = whole(text, false);
            assert_eq!(
                (response.status, &*response.body, response.reusable),
                (200, &b"hello"[..], true)
            );
        }
    }

    #[test]
    fn a_body_with_no_length_ends_with_the_connection() {
        let text = "HTTP/1.0 200 OK\r\n\r\nhello";
        assert!(Response::parse(text.as_bytes(), false).unwrap().is_none());
        assert_eq!(whole(text, true).body, b"hello");
    }

    #[test]
    fn only_a_clean_persistent_connection_is_reused() {
        for (text, reusable) in [
            ("HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n", true),
            (
                "HTTP/1.1 200 OK\r\nConnection: Close\r\nContent-Length: 0\r\n\r\n",
                false,
            ),
            ("HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n", false),
            (
                "HTTP/1.0 200 OK\r\nConnection: keep-alive\r\nContent-Length: 0\r\n\r\n",
                true,
            ),
            ("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\nsurplus", false),
            ("HTTP/1.1 100 Continue\r\n\r\n", false),
        ] {
            assert_eq!(whole(text, false).reusable, reusable, "{text:?}");
        }
    }

    #[test]
    fn bad_framing_is_refused_with_its_cause() {
        let endless = format!("HTTP/1.1 200 OK\r\n\r\n{}", " ".repeat(SIZE_LIMIT));
        for (text, cause) in [
            ("SSH-2.0\r\n", "not HTTP"),
            (
                "HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n",
                "not a number",
            ),
            (
                "HTTP/1.1 200 OK\r\nContent-Length: 99999999\r\n\r\n",
                "too large",
            ),
            (
                "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nffffffffffffffff\r\n",
                "too large",
            ),
            (
                "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nabc",
                "malformed",
            ),
            (&endless, "too large"),
        ] {
            let error = Response::parse(text.as_bytes(), false).err().expect(cause);
            assert!(error.0.contains(cause), "{error}");
        }
    }

    #[test]
    fn no_changed_byte_causes_a_panic_or_invents_a_body() {
        for text in [SIZED, CHUNKED] {
            for (position, byte) in
                (0..text.len()).flat_map(|at| (0..=u8::MAX).map(move |byte| (at, byte)))
            {
                let mut bytes = text.as_bytes().to_vec();
                bytes[position] = byte;
                if let Ok(Some(response)) = Response::parse(&bytes, true) {
                    assert!(response.body.len() < bytes.len());
                }
            }
        }
    }
}
