-- Tables that the first stores of version 1 lack. A run adds them, and an evenkeel that does not know them works as before.

-- The job's answers after the first `answered` were asked of `source`, up to the next row's count.
CREATE TABLE evenkeel_batch_sources (
    job BIGINT NOT NULL,
    answered BIGINT NOT NULL,
    source TEXT NOT NULL,
    PRIMARY KEY (job, answered)
);

-- The last exchange whose cost was counted for each worker, so that a repeat of it is not counted again.
CREATE TABLE evenkeel_batch_receipts (
    job BIGINT NOT NULL,
    worker BIGINT NOT NULL,
    digest TEXT NOT NULL,
    saved BIGINT NOT NULL,
    PRIMARY KEY (job, worker)
);
