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
