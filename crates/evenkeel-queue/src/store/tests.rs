//! One conformance suite, run on both real stores.

use std::collections::BTreeSet;

use evenkeel_testkit::Postgres;
use futures_util::future::join_all;

use super::*;

const HOUR: Duration = Duration::from_secs(3600);

macro_rules! on_both_stores {
    ($($promise:ident),* $(,)?) => {
        mod sqlite {
            $(#[tokio::test]
            async fn $promise() {
                let directory = tempfile::tempdir().unwrap();
                super::$promise(&super::Location::File(directory.path().join("a b?#%é.db"))).await;
            })*
        }

        /// One server for all, because starting one takes longer than the suite.
        #[tokio::test]
        async fn postgres_keeps_every_promise() {
            let server = Postgres::start();
            $(
                println!("{}", stringify!($promise));
                $promise(&server.url().parse().unwrap()).await;
                server.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public");
            )*
        }
    };
}

on_both_stores!(
    workers_that_start_together_load_once_and_share_no_line,
    a_failed_load_leaves_nothing,
    a_cancelled_transaction_rolls_back_and_frees_its_connection,
    a_worker_whose_lease_ran_out_cannot_overwrite_a_newer_result,
    a_renewed_lease_stays_out_of_sight,
    a_deferred_line_comes_back_after_its_wait_with_its_record,
    results_come_in_input_order_and_byte_for_byte,
    only_the_dead_are_redriven,
    repeating_an_exchange_settles_nothing_twice,
    a_cost_is_counted_once_even_if_the_lease_was_lost,
    a_started_line_is_never_leased_again_unless_it_was_given_back,
    leasing_stops_at_the_bytes_that_were_asked_for,
    an_appended_line_is_found_by_its_owner_until_it_is_forgotten,
    a_version_1_store_resumes,
    a_newer_store_is_refused,
);

fn line(number: i64) -> Line {
    let body = format!("{{\"n\":{number}}}").into();
    Line { custom_id: format!("id-{number}"), url: "/v1/embeddings".into(), body, ..Line::default() }
}

fn answer(text: &str) -> Disposition {
    Disposition::Settled(Outcome { status: 200, body: text.to_owned().into(), ..Outcome::default() })
}

fn dead(kind: &str) -> Disposition {
    Disposition::Settled(Outcome { kind: kind.into(), message: "no\0".into(), ..Outcome::default() })
}

async fn revise(store: &Store, lines: i64, redrive: bool) -> Revision<'_> {
    let wanted = |number: i64| Wanted {
        identity: Identity { key: Key::of([&number.to_le_bytes()[..]]), aliases: Vec::new(), variant: 0 },
        sources: Default::default(),
        line: Some(line(number)),
        is_selected: true,
    };
    let terms = Terms { digest: "digest".into(), reuse: Reuse::EarlierVersions, redrive };
    let mut revision = store.revise("job", terms).await.unwrap();
    revision.place((0..lines).map(wanted).collect()).await.unwrap();
    revision
}

struct Worker {
    store: Store,
    job: JobId,
    id: WorkerId,
}

impl Worker {
    async fn join(location: &Location, lines: i64) -> Self {
        let store = Store::create(location).await.unwrap();
        let job = match lines {
            0 => store.ensure_job("job").await.unwrap(),
            _ => revise(&store, lines, false).await.commit().await.unwrap(),
        };
        Self { store, job: job.id, id: WorkerId::random() }
    }

    fn nothing(&self) -> Exchange {
        let (ended, renew, spent) = Default::default();
        Exchange {
            job: self.job,
            worker: self.id,
            visibility_timeout: HOUR,
            ended,
            spent,
            renew,
            want: 0,
            want_bytes: usize::MAX,
            first_line: 0,
        }
    }

    async fn lease(&self, want: usize, visibility_timeout: Duration) -> Vec<i64> {
        let exchange = Exchange { want, visibility_timeout, ..self.nothing() };
        self.store.exchange(&exchange).await.unwrap().leases.iter().map(|lease| lease.number).collect()
    }

    async fn end(&self, ended: Vec<(i64, Disposition)>) -> Totals {
        self.store.exchange(&Exchange { ended, ..self.nothing() }).await.unwrap().totals
    }

    async fn results(&self) -> Vec<(String, Vec<u8>)> {
        let results = self.store.results_of(self.job, 0..1000, usize::MAX).await.unwrap().unwrap();
        results.into_values().map(|settled| (settled.custom_id, settled.outcome.body.to_vec())).collect()
    }
}

async fn workers_that_start_together_load_once_and_share_no_line(location: &Location) {
    let drain = |_| async {
        let (worker, mut mine) = (Worker::join(location, 300).await, Vec::new());
        while let leased @ [_, ..] = &worker.lease(7, HOUR).await[..] {
            mine.extend_from_slice(leased);
        }
        mine
    };
    let leased = join_all((0..4).map(drain)).await.concat();
    assert_eq!(leased.len(), 300);
    assert_eq!(BTreeSet::from_iter(leased), BTreeSet::from_iter(0..300));
}

async fn a_failed_load_leaves_nothing(location: &Location) {
    let store = Store::create(location).await.unwrap();
    drop(revise(&store, 200, false).await);
    assert!(store.jobs().await.unwrap().is_empty());
    assert_eq!(Worker::join(location, 2).await.lease(9, HOUR).await, [0, 1]);
}

async fn a_cancelled_transaction_rolls_back_and_frees_its_connection(location: &Location) {
    let worker = Worker::join(location, 1).await;
    // More often than there are connections.
    for _ in 0..6 {
        let mut cancelled = worker.store.write().await.unwrap();
        sql("DELETE FROM evenkeel_batch_queue").execute(cancelled.connection()).await.unwrap();
    }
    assert_eq!(worker.lease(1, HOUR).await, [0]);
}

async fn a_worker_whose_lease_ran_out_cannot_overwrite_a_newer_result(location: &Location) {
    let (slow, quick) = (Worker::join(location, 3).await, Worker::join(location, 3).await);
    assert_eq!(slow.lease(3, Duration::ZERO).await, [0, 1, 2]);
    assert_eq!(quick.lease(3, HOUR).await, [0, 1, 2]);
    quick.end(vec![(0, answer("new"))]).await;

    let release = Disposition::Deferred { wait: Duration::ZERO, record: DeliveryCounts::default() };
    slow.end(vec![(0, answer("old")), (1, dead("timeout")), (2, release)]).await;
    assert!(slow.lease(3, HOUR).await.is_empty());

    let totals = quick.end(vec![(1, answer("new"))]).await;
    assert_eq!((totals.answered, totals.dead), (2, 0));
    assert_eq!(quick.results().await, [("id-0".into(), b"new".into()), ("id-1".into(), b"new".into())]);
}

async fn a_renewed_lease_stays_out_of_sight(location: &Location) {
    let (holder, other) = (Worker::join(location, 2).await, Worker::join(location, 2).await);
    holder.lease(2, Duration::ZERO).await;
    holder.store.exchange(&Exchange { renew: vec![0], ..holder.nothing() }).await.unwrap();
    assert_eq!(other.lease(2, HOUR).await, [1]);
}

async fn a_deferred_line_comes_back_after_its_wait_with_its_record(location: &Location) {
    let worker = Worker::join(location, 3).await;
    worker.lease(3, HOUR).await;
    let record = DeliveryCounts { deliveries: 2, row_refusals: 1 };
    let defer = |wait| Disposition::Deferred { wait, record };
    worker.end(vec![(0, defer(Duration::MAX)), (1, defer(Duration::ZERO))]).await;

    let backlog = worker.store.backlog(worker.job).await.unwrap();
    assert_eq!(
        backlog,
        Backlog {
            lines: 3,
            submitted: 0,
            leased: 1,
            delayed: 1,
            with_row_refusals: 2,
            next_in: Duration::ZERO
        }
    );
    let leases = worker.store.exchange(&Exchange { want: 3, ..worker.nothing() }).await.unwrap().leases;
    let leases: Vec<_> =
        leases.into_iter().map(|lease| (lease.number, lease.record, lease.line.body)).collect();
    assert_eq!(leases, [(1, record, line(1).body)]);
    assert!(worker.store.backlog(worker.job).await.unwrap().next_in > HOUR / 2);
}

async fn results_come_in_input_order_and_byte_for_byte(location: &Location) {
    let worker = Worker::join(location, 150).await;
    worker.lease(150, HOUR).await;
    let body = |number: i64| vec![0, 255, number as u8];
    let disposition =
        |number| Disposition::Settled(Outcome { body: body(number).into(), ..Outcome::default() });
    worker.end((0..150).rev().map(|number| (number, disposition(number))).collect()).await;
    let expected: Vec<_> = (0..150).map(|number| (format!("id-{number}"), body(number))).collect();
    assert_eq!(worker.results().await, expected);
    assert!(worker.store.results_of(worker.job, 0..2, 5).await.unwrap().is_none());
}

async fn only_the_dead_are_redriven(location: &Location) {
    let worker = Worker::join(location, 4).await;
    worker.lease(4, HOUR).await;
    let cut = Disposition::Settled(Outcome { flaw: "cut".into(), ..Outcome::default() });
    worker.end(vec![(0, cut), (1, dead("timeout")), (2, answer("a")), (3, dead("timeout"))]).await;
    let problem = |name: &str, is_dead, count, id: &str| ProblemCount {
        name: name.into(),
        is_dead,
        count,
        example: id.into(),
    };
    assert_eq!(
        worker.store.problems(worker.job).await.unwrap(),
        [problem("timeout", true, 2, "id-1"), problem("cut", false, 1, "id-0")]
    );

    revise(&worker.store, 4, true).await.commit().await.unwrap();
    assert_eq!(worker.lease(4, HOUR).await, [1, 3]);
    let totals = worker.end(Vec::new()).await;
    assert_eq!((totals.answered, totals.dead, totals.lines), (2, 0, 4));
}

async fn repeating_an_exchange_settles_nothing_twice(location: &Location) {
    let worker = Worker::join(location, 1).await;
    worker.lease(1, HOUR).await;
    worker.end(vec![(0, answer("a"))]).await;
    assert_eq!(worker.end(vec![(0, answer("a"))]).await.answered, 1);
}

async fn a_cost_is_counted_once_even_if_the_lease_was_lost(location: &Location) {
    let (slow, quick) = (Worker::join(location, 2).await, Worker::join(location, 2).await);
    slow.lease(2, Duration::ZERO).await;
    quick.lease(2, HOUR).await;
    for (worker, line, total) in
        [(&quick, 0, 7), (&quick, 0, 7), (&quick, 1, 14), (&slow, 1, 21), (&slow, 1, 21)]
    {
        let spent = Spent { nanodollars: 7, ..Spent::default() };
        let exchange = Exchange { ended: vec![(line, answer("a"))], spent, ..worker.nothing() };
        assert_eq!(worker.store.exchange(&exchange).await.unwrap().totals.spent.nanodollars, total);
    }
}

async fn a_started_line_is_never_leased_again_unless_it_was_given_back(location: &Location) {
    let (killed, next) = (Worker::join(location, 3).await, Worker::join(location, 3).await);
    let exchange = Exchange { want: 3, visibility_timeout: Duration::ZERO, ..killed.nothing() };
    let leases = killed.store.exchange(&exchange).await.unwrap().leases.into_iter().take(2);
    killed.end(leases.map(|lease| (lease.number, Disposition::Starting(lease))).collect()).await;
    killed.end(vec![(1, Disposition::Deferred { wait: Duration::ZERO, record: Default::default() })]).await;

    assert_eq!(next.lease(3, HOUR).await, [1, 2]);
    assert_eq!(next.end(Vec::new()).await.dead, 1);
    assert_eq!(next.store.problems(next.job).await.unwrap()[0].name, "outcome_unknown");
}

async fn leasing_stops_at_the_bytes_that_were_asked_for(location: &Location) {
    let worker = Worker::join(location, 9).await;
    for (want_bytes, rows) in [(1, 1), (2 * line(0).body.len(), 2), (2 * line(0).body.len() + 1, 3)] {
        let exchange = Exchange { want: 9, want_bytes, ..worker.nothing() };
        assert_eq!(worker.store.exchange(&exchange).await.unwrap().leases.len(), rows);
    }
}

async fn an_appended_line_is_found_by_its_owner_until_it_is_forgotten(location: &Location) {
    let worker = Worker::join(location, 0).await;
    let (store, job) = (&worker.store, worker.job);
    let append = |wait| store.append(job, Line { owner: "ann".into(), ..line(0) }, wait, 2);
    assert_eq!(append(Duration::ZERO).await.unwrap(), Some(0));
    assert_eq!(append(HOUR).await.unwrap(), Some(1));
    assert_eq!(append(HOUR).await.unwrap(), None);
    assert!(store.find(job, 0, "ann").await.unwrap() == Some(None));

    assert_eq!(worker.lease(2, HOUR).await, [0]);
    worker.end(vec![(0, answer("a"))]).await;
    store.forget(job, HOUR).await.unwrap();
    assert_eq!(store.find(job, 0, "ann").await.unwrap().unwrap().unwrap().body, "a");
    assert!(store.find(job, 0, "bob").await.unwrap().is_none());

    store.forget(job, Duration::ZERO).await.unwrap();
    assert!(store.find(job, 0, "ann").await.unwrap().is_none());
    assert!(store.find(job, 1, "ann").await.unwrap() == Some(None));
}

async fn execute(location: &Location, statements: &'static str) {
    if let Some(path) = location.file().filter(|path| !path.exists()) {
        std::fs::File::create(path).unwrap();
    }
    let store = Store::at(location).unwrap();
    sqlx::raw_sql(statements).execute(store.database.pool()).await.unwrap();
    store.close().await;
}

async fn a_version_1_store_resumes(location: &Location) {
    let sqlite = include_str!("../../../evenkeel-cli/tests/fixtures/batch/store-v1.sqlite.sql");
    let postgres = include_str!("../../../evenkeel-cli/tests/fixtures/batch/store-v1.postgres.sql");
    execute(location, Store::at(location).unwrap().dialect.pick(sqlite, postgres)).await;
    execute(
        location,
        "UPDATE evenkeel_batch_lines SET headers = 'a: x-evenkeel-client: no\nx-evenkeel-client: ann\n'",
    )
    .await;

    let worker = Worker::join(location, 0).await;
    let mut reading = worker.store.read().await.unwrap();
    let client =
        sql("SELECT 1 FROM evenkeel_batch_lines WHERE client = 'ann'").fetch_all(reading.connection()).await;
    assert_eq!(client.unwrap().len(), 3);
    reading.commit().await.unwrap();
    assert_eq!(worker.lease(9, HOUR).await, [2]);
    let (ended, spent) = (vec![(2, answer("{}"))], Spent { nanodollars: 1, ..Spent::default() });
    let totals = worker.store.exchange(&Exchange { ended, spent, ..worker.nothing() }).await.unwrap().totals;
    assert_eq!((totals.lines, totals.answered, totals.dead, totals.spent.nanodollars), (3, 2, 1, 75_001));
    let ids: Vec<_> = worker.results().await.into_iter().map(|(id, _)| id).collect();
    assert_eq!(ids, ["a", "b", "c"]);
}

async fn a_newer_store_is_refused(location: &Location) {
    Store::create(location).await.unwrap();
    execute(location, "UPDATE evenkeel_batch_schema SET version = 99").await;
    for opened in [Store::create(location).await, Store::open(location).await] {
        assert!(opened.err().unwrap().to_string().contains("a newer evenkeel wrote it"));
    }
}

#[tokio::test]
async fn a_worker_that_freezes_inside_a_transaction_does_not_stop_the_others_for_good() {
    let server = Postgres::start();
    let location = server.url().parse().unwrap();
    let (other, frozen) = (Worker::join(&location, 1).await, Store::at(&location).unwrap());
    let mut unfinished = frozen.write().await.unwrap();
    sql("UPDATE evenkeel_batch_jobs SET dead = 0").execute(unfinished.connection()).await.unwrap();
    assert_eq!(tokio::time::timeout(Duration::from_secs(180), other.lease(1, HOUR)).await.unwrap(), [0]);
    assert!(unfinished.commit().await.is_err());
}

#[tokio::test]
async fn a_server_that_is_down_is_named_as_the_cause_and_its_dropped_connections_are_replaced() {
    let server = Postgres::start();
    let worker = Worker::join(&server.url().parse().unwrap(), 2).await;
    server.crash();
    server.restart();
    assert_eq!(worker.lease(1, HOUR).await, [0]);

    server.crash();
    let error = worker.store.blame(worker.store.jobs().await.unwrap_err()).to_string();
    assert!(error.contains("refused"), "{error}");
    server.restart();
    assert_eq!(worker.lease(1, HOUR).await, [1]);
}

#[cfg(unix)]
#[tokio::test]
async fn a_new_file_is_private_uses_a_write_ahead_log_and_is_one_file_once_closed() {
    use std::os::unix::fs::PermissionsExt;

    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("queue.db");
    let worker = Worker::join(&Location::File(path.clone()), 1).await;
    assert!(directory.path().join("queue.db-wal").exists());
    worker.store.close().await;
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(directory.path().read_dir().unwrap().count(), 1);
}
