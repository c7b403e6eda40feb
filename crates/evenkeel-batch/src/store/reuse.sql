-- Tables for `batch ask`, `batch embed` and `batch run --update`. An evenkeel that does not know them works as before.

-- The line that stands for a request, by the two halves of the request's hash. `cap` is the line's token limit, which
-- is no part of the hash. A job that `--update` has replaced keeps its rows here, and the results that nothing has
-- taken over.
CREATE TABLE evenkeel_batch_requests (
    high BIGINT NOT NULL,
    low BIGINT NOT NULL,
    job BIGINT NOT NULL,
    line BIGINT NOT NULL,
    cap BIGINT NOT NULL,
    PRIMARY KEY (high, low, job)
) {clustered};

-- What is sent in place of a line's own body, after `repairs` answers that were refused.
CREATE TABLE evenkeel_batch_repairs (
    job BIGINT NOT NULL,
    line BIGINT NOT NULL,
    repairs BIGINT NOT NULL,
    body {bytes} NOT NULL,
    PRIMARY KEY (job, line)
);

-- What the next call was expected to cost when `--max-cost` last paused the job, whose digest was then `digest`.
CREATE TABLE evenkeel_batch_pauses (
    job BIGINT NOT NULL PRIMARY KEY,
    digest TEXT NOT NULL,
    nanodollars BIGINT NOT NULL
);

-- The hash of each table that was written. Only such a file is replaced.
CREATE TABLE evenkeel_batch_outputs (
    digest TEXT NOT NULL PRIMARY KEY
);
