-- A deployment's line: one queue for the whole fleet, served in order as permits and rates allow.

local UNITS = { 'requests', 'tokens' }
local lines = {}

local function open_buckets(key, terms)
  local buckets = {}
  for unit, name in ipairs(UNITS) do
    local per_ms = terms.per_minute[unit] / 60000
    if per_ms > 0 then
      local stored = redis.call('HMGET', key, name, name .. '_at', name .. '_queued')
      local capacity = per_ms * terms.burst_ms
      local level = stored[1] and stored[1] + math.max(0, now - stored[2]) * per_ms or capacity
      buckets[unit] = {
        per_ms = per_ms, capacity = capacity, level = math.min(level, capacity), queued = tonumber(stored[3]) or 0,
      }
    end
  end
  return buckets
end

-- Read once for each batch, and written by `close_lines`.
local function open_line(terms)
  local name = terms.line
  if not lines[name] then
    local rates = prefix .. 'rates:' .. name
    lines[name] = {
      queue = prefix .. 'queue:' .. name, leases = prefix .. 'leases:' .. name,
      rates = rates, buckets = open_buckets(rates, terms),
    }
  end
  return lines[name]
end

local function change_rates(line, field, amounts, sign)
  for unit, bucket in pairs(line.buckets) do
    bucket[field] = bucket[field] + sign * amounts[unit]
    bucket.level, bucket.queued = math.min(bucket.level, bucket.capacity), math.max(bucket.queued, 0)
  end
end

local function rate_wait(line, cost, is_last)
  local wait = 0
  for unit, bucket in pairs(line.buckets) do
    -- A call larger than the whole allowance goes once that is full.
    local short = (is_last and bucket.queued or 0) + math.min(cost[unit], bucket.capacity) - bucket.level
    if short > 1e-6 then wait = math.max(wait, short / bucket.per_ms) end
  end
  return wait
end

local function has_permit(line, limit)
  if limit == 0 then return true end
  -- After an outage, members that are not back yet are still using their shares.
  local expected = tonumber(redis.call('HGET', REGROUPING, 'expected'))
  if expected then
    local back = redis.call('HLEN', REGROUPING) - 1
    limit = math.max(1, math.floor(limit * math.min(1, back / expected)))
  end
  redis.call('ZREMRANGEBYSCORE', line.leases, '-inf', now)
  return redis.call('ZCARD', line.leases) < limit
end

local function entry_of(member, id)
  return member .. ':' .. whole(id)
end

local function find_claim(member, id)
  local text = redis.call('HGET', member_key(member), whole(id))
  return text and cjson.decode(text)
end

local function store_claim(claim)
  claim.member, claim.inbox, claim.lease = me, my_inbox, lease
  redis.call('HSET', member_key(me), whole(claim.id), cjson.encode(claim))
end

local function start_claim(line, claim)
  redis.call('ZADD', line.leases, now + claim.lease, entry_of(claim.member, claim.id))
end

local function dequeue(line, claim)
  local was_queued = redis.call('ZREM', line.queue, entry_of(claim.member, claim.id)) == 1
  if was_queued then change_rates(line, 'queued', claim.cost, -1) end
  return was_queued
end

-- True if the claim had started.
local function remove_claim(line, claim)
  redis.call('HDEL', member_key(claim.member), whole(claim.id))
  redis.call('ZREM', line.leases, entry_of(claim.member, claim.id))
  return not dequeue(line, claim)
end

-- Lets the first claim go, or drops it. False if it must wait.
local function serve_first(line, claim)
  if not has_permit(line, claim.terms.concurrency) then return false end
  local wait = rate_wait(line, claim.cost)
  -- The server has no timers, so the member at the front keeps the time.
  local news = wait > 0 and { news = 'wake', line = claim.terms.line, in_ms = wait }
    or { news = 'granted', line = claim.terms.line, id = claim.id }
  local is_heard = tell(claim.inbox, news)
  if is_heard and news.news == 'wake' then return false end
  if is_heard then
    dequeue(line, claim)
    change_rates(line, 'level', claim.cost, -1)
    start_claim(line, claim)
  else
    remove_claim(line, claim)
  end
  return true
end

local function serve(line)
  while true do
    local entry = redis.call('ZRANGE', line.queue, 0, 0)[1]
    if not entry then break end
    local claim = find_claim(string.match(entry, '^(.*):(%d+)$'))
    if not claim then
      redis.call('ZREM', line.queue, entry)
    elseif not serve_first(line, claim) then
      return
    end
  end
  for _, bucket in pairs(line.buckets) do bucket.queued = 0 end
end

local function close_lines()
  for name, line in pairs(lines) do
    serve(line)
    local levels, refill = { 0, 0 }, 0
    for unit, bucket in pairs(line.buckets) do
      local field = UNITS[unit]
      redis.call('HSET', line.rates, field, bucket.level, field .. '_at', now, field .. '_queued', bucket.queued)
      levels[unit], refill = bucket.level, math.max(refill, (bucket.capacity - bucket.level) / bucket.per_ms)
    end
    if next(line.buckets) then
      keep(line.rates, math.min(refill, 366 * DAY * 1000))
      reply({ news = 'levels', line = name, levels = levels })
    end
    keep(line.queue)
    keep(line.leases)
  end
end

function steps.ask(step)
  local claim = step.claim
  local line, entry = open_line(claim.terms), entry_of(me, claim.id)
  local wait = rate_wait(line, claim.cost, true)
  local news = { news = 'late', line = claim.terms.line, id = claim.id, wait_ms = wait }
  if wait > step.patience_ms then return reply(news) end

  store_claim(claim)
  local last = redis.call('ZRANGE', line.queue, -1, -1, 'WITHSCORES')[2] or 0
  redis.call('ZADD', line.queue, last + 1, entry)
  change_rates(line, 'queued', claim.cost, 1)
  serve(line)
  news.news = 'queued'
  if redis.call('ZSCORE', line.queue, entry) then reply(news) end
end

function steps.resume(step)
  store_claim(step.claim)
  start_claim(open_line(step.claim.terms), step.claim)
end

function steps.release(step)
  local claim = find_claim(me, step.id)
  if not claim then return end
  local line = open_line(claim.terms)
  if remove_claim(line, claim) then change_rates(line, 'level', step.unused, 1) end
end

function steps.tend(step)
  local line = open_line(step.terms)
  for _, id in ipairs(step.renew) do redis.call('ZADD', line.leases, now + lease, entry_of(me, id)) end
  if step.first_waiting and find_claim(me, step.first_waiting) then
    -- A server that is short of memory may have evicted the queue.
    local entry = entry_of(me, step.first_waiting)
    if not (redis.call('ZSCORE', line.queue, entry) or redis.call('ZSCORE', line.leases, entry)) then
      reply({ news = 'forgotten' })
    end
  end
end

function steps.drain(step)
  for unit, bucket in pairs(open_line(step.terms).buckets) do
    bucket.level = math.min(bucket.level, step.levels[unit])
  end
end

