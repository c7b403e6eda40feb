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
