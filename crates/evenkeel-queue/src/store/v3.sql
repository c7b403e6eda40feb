-- Where the lines of a file of requests stand in it. A line that is not listed stands at its own number.
CREATE TABLE evenkeel_batch_places (
    job BIGINT NOT NULL,
    place BIGINT NOT NULL,
    line BIGINT NOT NULL,
    PRIMARY KEY (job, place)
) {clustered};

-- Earlier versions did not hash the lines of such a file. This is 1 until a run has.
ALTER TABLE evenkeel_batch_jobs ADD lacks_keys BIGINT NOT NULL DEFAULT 0;
UPDATE evenkeel_batch_jobs SET lacks_keys = 1 WHERE digest NOT LIKE 'table:%';

-- Who made a call that a gateway queued. Earlier versions put a named client last among the call's headers.
ALTER TABLE evenkeel_batch_lines ADD client TEXT NOT NULL DEFAULT '';
ALTER TABLE evenkeel_batch_lines ADD sender BIGINT NOT NULL DEFAULT 0;
UPDATE evenkeel_batch_lines SET client = rtrim(substr(headers, {find}('
' || headers, '
x-evenkeel-client: ') + 19), '
') WHERE headers LIKE 'x-evenkeel-client: %' OR headers LIKE '%
x-evenkeel-client: %';

-- The deadline that `--within` gave a job. `worker` looks after the job's batches until `due`.
CREATE TABLE evenkeel_batch_deadlines (
    job BIGINT NOT NULL PRIMARY KEY,
    began BIGINT NOT NULL,
    allowed BIGINT NOT NULL,
    micros_per_row BIGINT NOT NULL,
    is_calling BIGINT NOT NULL DEFAULT 0,
    worker BIGINT NOT NULL DEFAULT 0,
    due BIGINT NOT NULL DEFAULT 0
);

-- A batch at a provider. `record` is the JSON of a `Submission`, and `held` is the money that is still set aside for it.
-- Its id is negative, and is the `worker` of its rows in the queue.
CREATE TABLE evenkeel_batch_submissions (
    submission BIGINT NOT NULL PRIMARY KEY,
    job BIGINT NOT NULL,
    source TEXT NOT NULL,
    held BIGINT NOT NULL,
    record TEXT NOT NULL
);

-- How many batches have left the row without a result.
ALTER TABLE evenkeel_batch_queue ADD batches BIGINT NOT NULL DEFAULT 0;
-- 1 for a submitted row that the input no longer has.
ALTER TABLE evenkeel_batch_queue ADD unwanted BIGINT NOT NULL DEFAULT 0;
