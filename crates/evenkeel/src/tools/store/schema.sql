-- Times are milliseconds since 1970, by the database's clock.
CREATE TABLE IF NOT EXISTS evenkeel_tool_calls (
    key TEXT PRIMARY KEY,
    operation TEXT NOT NULL,
    tool TEXT NOT NULL,
    subject TEXT,
    started_at BIGINT NOT NULL,
    run BIGINT,
    leased_until BIGINT NOT NULL,
    result TEXT,
    finished_at BIGINT
);
CREATE INDEX IF NOT EXISTS evenkeel_tool_calls_finished ON evenkeel_tool_calls (finished_at);
