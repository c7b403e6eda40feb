-- Version 1 had the next six tables in its second release, and not in its first.

CREATE TABLE IF NOT EXISTS evenkeel_batch_sources (job BIGINT, answered BIGINT, source TEXT);

CREATE TABLE IF NOT EXISTS evenkeel_batch_requests (high BIGINT, low BIGINT, job BIGINT, line BIGINT, cap BIGINT);

-- The last exchange whose cost was counted for each worker, so that a repeat of it is not counted again.
CREATE TABLE IF NOT EXISTS evenkeel_batch_receipts (
    job BIGINT NOT NULL,
    worker BIGINT NOT NULL,
    digest TEXT NOT NULL,
    saved BIGINT NOT NULL,
    PRIMARY KEY (job, worker)
);

-- What is sent in place of a line's own body, after `repairs` answers that were refused.
CREATE TABLE IF NOT EXISTS evenkeel_batch_repairs (
    job BIGINT NOT NULL,
    line BIGINT NOT NULL,
    repairs BIGINT NOT NULL,
    body {bytes} NOT NULL,
    PRIMARY KEY (job, line)
);

-- Version 1 kept its guess at the next call's cost here.
DROP TABLE IF EXISTS evenkeel_batch_pauses;

-- The hash of each table that was written. Only such a file is replaced.
CREATE TABLE IF NOT EXISTS evenkeel_batch_outputs (
    digest TEXT NOT NULL PRIMARY KEY
);

-- The lines that stand for a request, by the two halves of the request's hash: one for each `revision` of the job
-- that asked it of a new source.
-- `cap` is the line's token limit, which is no part of the hash. A job that `--update` has replaced keeps its rows
-- here, and the results that nothing has taken over.
CREATE TABLE evenkeel_batch_keys (
    high BIGINT NOT NULL,
    low BIGINT NOT NULL,
    job BIGINT NOT NULL,
    line BIGINT NOT NULL,
    cap BIGINT NOT NULL,
    revision BIGINT NOT NULL,
    PRIMARY KEY (high, low, job, revision)
) {clustered};
INSERT INTO evenkeel_batch_keys SELECT high, low, job, line, cap, 0 FROM evenkeel_batch_requests;
DROP TABLE evenkeel_batch_requests;

-- Who gave each result. See `Origin`.
ALTER TABLE evenkeel_batch_results ADD source TEXT NOT NULL DEFAULT '';
ALTER TABLE evenkeel_batch_results ADD in_place_of TEXT NOT NULL DEFAULT '';
ALTER TABLE evenkeel_batch_results ADD answered_by TEXT NOT NULL DEFAULT '';
CREATE INDEX evenkeel_batch_fallbacks ON evenkeel_batch_results (job, answered_by) WHERE in_place_of <> '';

-- Version 1 kept the source of a table's answer as its message,
UPDATE evenkeel_batch_results SET source = message, message = '' WHERE kind = '' AND message <> '';
-- and for other jobs, how many answers there were when each source took over.
UPDATE evenkeel_batch_results
SET source = coalesce((SELECT s.source FROM evenkeel_batch_sources s WHERE s.job = ranked.job AND s.answered < ranked.place
                       ORDER BY s.answered DESC LIMIT 1), '')
FROM (SELECT job, line, row_number() OVER (PARTITION BY job ORDER BY settled, line) AS place FROM evenkeel_batch_results
      WHERE kind = '' AND job IN (SELECT job FROM evenkeel_batch_sources)) ranked
WHERE evenkeel_batch_results.job = ranked.job AND evenkeel_batch_results.line = ranked.line;
-- It did not say whose the results were that `--update` had left behind.
UPDATE evenkeel_batch_results SET source = (SELECT min(source) FROM evenkeel_batch_sources)
WHERE kind = '' AND job NOT IN (SELECT job FROM evenkeel_batch_jobs)
    AND (SELECT count(DISTINCT source) FROM evenkeel_batch_sources) = 1;
DROP TABLE evenkeel_batch_sources;

-- 1 from just before a call with side effects is sent, until it is known to have had none.
ALTER TABLE evenkeel_batch_queue ADD started BIGINT NOT NULL DEFAULT 0;

-- Version 1 left the output's folder out of a job's name. This is 1 until a run says which folder that was.
ALTER TABLE evenkeel_batch_jobs ADD lacks_folder BIGINT NOT NULL DEFAULT 0;
UPDATE evenkeel_batch_jobs SET lacks_folder = 1;

-- What each worker under `--max-cost` has added to the cost of the job of that name, and has reserved for its open calls.
-- A hold that is not renewed by `expires` is a killed worker's, and is added to the cost.
CREATE TABLE evenkeel_batch_holds (
    name TEXT NOT NULL,
    worker BIGINT NOT NULL,
    counted BIGINT NOT NULL,
    held BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    PRIMARY KEY (name, worker)
);
