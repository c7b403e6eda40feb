use evenkeel::{BreakerState, Error, ErrorKind, Guarded, Part, Pipeline, PipelineBuilder, Usage};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use tokio::time::{Instant, sleep};

use crate::spend::metered;
use crate::support::*;

type Chars = BoxStream<'static, Result<char, Error>>;

/// In a script, `.` is a second of silence, `!` a reset, `_` a preamble, `$` the last item and a letter a token.
fn spoken(script: &'static str) -> Chars {
    let say = |sign| async move {
        match sign {
            '.' => after(1, async { None }).await,
            '!' => Some(Err(Error::new(Network, "reset"))),
            item => Some(Ok(item)),
        }
    };
    stream::iter(script.chars()).filter_map(say).boxed()
}

fn part(item: &char) -> Part {
    match item {
        '_' => Part::Preamble,
        '$' => Part::Last,
        _ => Part::Token,
    }
}

fn timed() -> PipelineBuilder {
    policy("main").total_timeout(secs(10)).first_token_timeout(secs(3)).idle_timeout(secs(2) + secs(1) / 2)
}

/// Each attempt gets the next script.
async fn open(pipeline: &Pipeline, scripts: &[&'static str]) -> Result<Guarded<Chars, char>, Error> {
    let mut scripts = scripts.iter().copied().map(spoken);
    pipeline.request().stream_with(part, |_| std::future::ready(Ok(scripts.next().unwrap()))).await
}

/// What the reader gets, and the error that ends it.
async fn read(mut stream: Guarded<Chars, char>) -> (String, Option<ErrorKind>) {
    let (mut text, mut error) = (String::new(), None);
    while let Some(item) = stream.next().await {
        assert_eq!(error, None, "an error must be the last item");
        item.map_or_else(|failure| error = Some(failure.kind()), |item| text.push(item));
    }
    (text, error)
}

#[tokio::test(start_paused = true)]
async fn anything_before_the_first_token_is_retried_unseen() {
    for first in ["!", "_!", "", "__", "_....a", "_._._._._.a"] {
        let stream = open(&timed().build().unwrap(), &[first, "_hi$"]).await.unwrap();
        assert_eq!(read(stream).await, ("_hi$".into(), None), "{first}");
    }
    assert_eq!(
        failure(open(&timed().max_attempts(3).build().unwrap(), &["!", "....", "_"]).await),
        (InvalidResponse, 3)
    );
}

#[tokio::test(start_paused = true)]
async fn after_it_a_cut_is_the_last_item_and_nothing_is_retried() {
    let cases = [
        ("a!b", "a", Some(Network)),
        ("a...b", "a", Some(Timeout)),
        ("a._._._b", "a__", Some(Timeout)),
        ("ab", "ab", Some(InvalidResponse)),
        ("a$_", "a$_", None),
        ("a$...._", "a$", None),
        ("a$!", "a$", None),
    ];
    for (script, text, error) in cases {
        let stream = open(&timed().build().unwrap(), &[script]).await.unwrap();
        assert_eq!(read(stream).await, (text.into(), error), "{script}");
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_parts_named_every_item_is_a_token_and_any_end_is_whole() {
    let (pipeline, mut scripts) = (timed().build().unwrap(), ["", "_a"].into_iter().map(spoken));
    let stream = pipeline.stream(|| std::future::ready(Ok(scripts.next().unwrap()))).await.unwrap();
    assert_eq!(read(stream).await, ("_a".into(), None));
}

#[tokio::test(start_paused = true)]
async fn the_total_cuts_no_flowing_stream_and_a_slow_reader_is_not_idleness() {
    let (pipeline, start) = (timed().build().unwrap(), Instant::now());
    let stream = open(&pipeline, &["a..b..c..d..e..f..$"]).await.unwrap();
    assert_eq!((read(stream).await, start.elapsed()), (("abcdef$".into(), None), secs(12)));

    let stream = open(&pipeline, &["a.___.b..$"]).await.unwrap();
    let text: String = stream.then(|item| after(60, async { item })).try_collect().await.unwrap();
    assert_eq!(text, "a___b$");
}

#[tokio::test(start_paused = true)]
async fn an_endless_preamble_is_not_held_without_bound() {
    let pipeline = once().build().unwrap();
    let endless = pipeline.request().stream_with(part, |_| async { Ok(stream::repeat(Ok('_'))) });
    assert_eq!(failure(endless.await), (InvalidResponse, 1));
}

#[tokio::test(start_paused = true)]
async fn the_permit_is_held_until_the_stream_ends_fails_or_is_dropped() {
    let pipeline = timed().concurrency(1, 0).build().unwrap();
    for (script, is_read) in [("a$", true), ("a!", true), ("a....", true), ("a$", false)] {
        let mut stream = Some(open(&pipeline, &[script]).await.unwrap());
        assert_eq!(failure(play(&pipeline, Answer).await), (QueueFull, 0));
        match &mut stream {
            Some(stream) if is_read => while stream.next().await.is_some() {},
            stream => *stream = None,
        }
        play(&pipeline, Answer).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn cut_streams_open_the_breaker_and_a_probes_first_token_closes_it() {
    let pipeline = timed().min_throughput(2).break_duration(secs(5)).build().unwrap();
    for _ in 0..2 {
        read(open(&pipeline, &["a!"]).await.unwrap()).await;
    }
    assert_eq!(pipeline.breaker_state(), BreakerState::Open);
    sleep(secs(5)).await;
    let _unread = open(&pipeline, &["a$"]).await.unwrap();
    assert_eq!(pipeline.breaker_state(), BreakerState::Closed);
}

#[tokio::test(start_paused = true)]
async fn usage_that_is_reported_late_in_a_stream_is_charged() {
    let (limit, pipeline) = metered(1000.0);
    let stream = pipeline.request().stream(|attempt| async move {
        Ok(spoken("a.b").inspect_ok(move |&item| attempt.report_usage(Usage::new(0, item.into()))))
    });
    assert_eq!(stream.await.unwrap().count().await, 2);
    assert_eq!(limit.spent(), f64::from(b'b'));
}
