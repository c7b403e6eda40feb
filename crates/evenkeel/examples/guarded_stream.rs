//! A stream that is retried unseen until its first token, and cannot end short in silence:
//! `cargo run --example guarded_stream`.

use std::time::Duration;

use evenkeel::{Backoff, Error, ErrorKind, Part, Pipeline};
use futures_util::{Stream, StreamExt, stream};

#[derive(Clone, Copy)]
enum Chunk {
    Role,
    Text(&'static str),
    Done,
}

fn part(chunk: &Chunk) -> Part {
    match chunk {
        Chunk::Role => Part::Preamble,
        Chunk::Text(_) => Part::Token,
        Chunk::Done => Part::Last,
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let pipeline = Pipeline::builder("gpt-6.1-sol")
        .adaptive(true)
        .first_token_timeout(Duration::from_millis(300))
        .idle_timeout(Duration::from_millis(300))
        .backoff(Backoff::constant(Duration::from_millis(20)))
        .build()?;

    // The first attempt stalls before any token, so the reader sees only the second.
    let whole = [Chunk::Role, Chunk::Text("Hello, "), Chunk::Text("world"), Chunk::Done];
    assert_eq!(show(&pipeline, &[&whole[..1], &whole]).await?, "Hello, world");

    // This one stalls after a token, which a retry would show twice. So it is an error.
    let error = show(&pipeline, &[&whole[..2]]).await.err();
    assert_eq!(error.map(|error| error.kind()), Some(ErrorKind::Timeout));
    Ok(())
}

async fn show(pipeline: &Pipeline, replies: &[&[Chunk]]) -> Result<String, Error> {
    let request = pipeline.request();
    let mut chunks =
        request.stream_with(part, |attempt| open(replies[attempt.number() as usize - 1])).await?;

    let mut shown = String::new();
    while let Some(chunk) = chunks.next().await {
        if let Chunk::Text(text) = chunk.inspect_err(|error| println!("[cut short: {error}]"))? {
            print!("{text}");
            shown.push_str(text);
        }
    }
    println!();
    Ok(shown)
}

/// Stands in for a provider that sends `chunks`, and then nothing, without hanging up.
async fn open(chunks: &[Chunk]) -> Result<impl Stream<Item = Result<Chunk, Error>>, Error> {
    Ok(stream::iter(chunks.iter().copied().map(Ok)).chain(stream::pending()))
}
