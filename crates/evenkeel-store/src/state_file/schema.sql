-- Money is in billionths of a US dollar, and times are Unix seconds. An empty `client` stands for everyone in the
-- first two tables, and for calls with no named client in the third.

-- What has been spent in the hour, day, week and month that end at `ends`.
CREATE TABLE evenkeel_state_totals (
    client TEXT NOT NULL,
    per TEXT NOT NULL,
    ends BIGINT NOT NULL,
    spent BIGINT NOT NULL,
    PRIMARY KEY (client, per)
) WITHOUT ROWID;

-- What a process has reserved for its running calls, or what is set aside for one background job. From `expires` on
-- it counts as spent, in the period that holds that time.
CREATE TABLE evenkeel_state_holds (
    client TEXT NOT NULL,
    holder TEXT NOT NULL,
    held BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    PRIMARY KEY (client, holder)
) WITHOUT ROWID;

-- The totals of each day, and again of each month. Days are in UTC, from 1 January 1970.
CREATE TABLE evenkeel_state_usage (
    first_day BIGINT NOT NULL,
    last_day BIGINT NOT NULL,
    client TEXT NOT NULL,
    deployment TEXT NOT NULL,
    model TEXT NOT NULL,
    calls BIGINT NOT NULL,
    input_tokens BIGINT NOT NULL,
    cached_tokens BIGINT NOT NULL,
    output_tokens BIGINT NOT NULL,
    used BIGINT NOT NULL,
    wasted BIGINT NOT NULL,
    unpriced_tokens BIGINT NOT NULL,
    PRIMARY KEY (last_day, first_day, client, deployment, model)
) WITHOUT ROWID;

-- Who made each thing that a provider stores, how large it is, and what is owed for each job, by a hash of its id.
CREATE TABLE evenkeel_state_notes (
    key BLOB NOT NULL PRIMARY KEY,
    note TEXT NOT NULL,
    expires BIGINT NOT NULL
) WITHOUT ROWID;

CREATE INDEX evenkeel_state_notes_by_age ON evenkeel_state_notes (expires);
