-- The counters are kept in step with the other tables, so that progress costs no scan.
CREATE TABLE evenkeel_batch_jobs (
    job {key},
    name TEXT NOT NULL UNIQUE,
    digest TEXT NOT NULL,
    lines BIGINT NOT NULL,
    answered BIGINT NOT NULL DEFAULT 0,
    dead BIGINT NOT NULL DEFAULT 0,
    input_tokens BIGINT NOT NULL DEFAULT 0,
    output_tokens BIGINT NOT NULL DEFAULT 0,
    nanodollars BIGINT NOT NULL DEFAULT 0
);

-- What to send. It never changes. Each line is in exactly one of the next two tables.
CREATE TABLE evenkeel_batch_lines (
    job BIGINT NOT NULL,
    line BIGINT NOT NULL,
    custom_id TEXT NOT NULL,
    url TEXT NOT NULL,
    headers TEXT NOT NULL,
    owner TEXT NOT NULL,
    body {bytes} NOT NULL,
    PRIMARY KEY (job, line)
);

-- A line can be leased from `due` on. While it is, `worker` is not 0 and `due` is the lease's end.
CREATE TABLE evenkeel_batch_queue (
    job BIGINT NOT NULL,
    line BIGINT NOT NULL,
    due BIGINT NOT NULL DEFAULT 0,
    worker BIGINT NOT NULL DEFAULT 0,
    deliveries BIGINT NOT NULL DEFAULT 0,
    strikes BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (job, line)
) {clustered};

-- `kind` is empty for an answer. `status` is 0 if no provider replied.
CREATE TABLE evenkeel_batch_results (
    job BIGINT NOT NULL,
    line BIGINT NOT NULL,
    kind TEXT NOT NULL,
    flaw TEXT NOT NULL,
    status BIGINT NOT NULL,
    request_id TEXT NOT NULL,
    content_type TEXT NOT NULL,
    message TEXT NOT NULL,
    body {bytes} NOT NULL,
    settled BIGINT NOT NULL,
    PRIMARY KEY (job, line)
);

CREATE INDEX evenkeel_batch_troubles ON evenkeel_batch_results (job, kind, flaw) WHERE kind <> '' OR flaw <> '';
