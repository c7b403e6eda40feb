-- A deployment's line: one queue for the whole fleet, served in turn as permits and rates allow.

local UNITS = { 'requests', 'tokens' }
-- As in `policy/priority.rs`: low claims leave one part in PARTS, for so long after any other claim.
local PARTS, HEADROOM_MS = 5, 300000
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
      turns = prefix .. 'turns:' .. name, headroom = prefix .. 'headroom:' .. name,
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

local function leaves_room(line, claim)
  return claim.is_low and redis.call('EXISTS', line.headroom) == 1
end

-- `ahead` is the share of the queue that goes before the claim.
local function rate_wait(line, claim, ahead)
  local wait, spare = 0, leaves_room(line, claim) and 1 / PARTS or 0
  for unit, bucket in pairs(line.buckets) do
    -- A call larger than the whole allowance goes once that is full.
    local need = math.min(claim.cost[unit] + spare * bucket.capacity, bucket.capacity)
    local short = ahead * bucket.queued + need - bucket.level
    if short > 1e-6 then wait = math.max(wait, short / bucket.per_ms) end
  end
  return wait
end

local function has_permit(line, claim)
  local limit = claim.terms.concurrency
  if limit == 0 then return true end
  -- After an outage, members that are not back yet are still using their shares.
  local expected = tonumber(redis.call('HGET', REGROUPING, 'expected'))
  if expected then
    local back = redis.call('HLEN', REGROUPING) - 1
    limit = math.max(1, math.floor(limit * math.min(1, back / expected)))
  end
  if leaves_room(line, claim) then limit = math.max(1, limit - math.ceil(limit / PARTS)) end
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
  if not dequeue(line, claim) then return true end
  return_turn(line, claim)
  return false
end

-- Lets the first claim go, or drops it. False if it must wait.
local function serve_first(line, claim, score)
  if not has_permit(line, claim) then return false end
  local wait = rate_wait(line, claim, 0)
  -- The server has no timers, so the member at the front keeps the time.
  local news = wait > 0 and { news = 'wake', line = claim.terms.line, in_ms = wait }
    or { news = 'granted', line = claim.terms.line, id = claim.id }
  local is_heard = tell(claim.inbox, news)
  if is_heard and news.news == 'wake' then return false end
  if is_heard then
    dequeue(line, claim)
    note_served(line, claim, score)
    change_rates(line, 'level', claim.cost, -1)
    start_claim(line, claim)
  else
    remove_claim(line, claim)
  end
  return true
end

local function serve(line)
  while true do
    local entry, score = unpack(redis.call('ZRANGE', line.queue, 0, 0, 'WITHSCORES'))
    if not entry then break end
    local claim = find_claim(string.match(entry, '^(.*):(%d+)$'))
    if not claim then
      redis.call('ZREM', line.queue, entry)
    elseif not serve_first(line, claim, score) then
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
    keep(line.turns)
    keep(line.leases)
  end
end

function steps.ask(step)
  local claim = step.claim
  local line, entry = open_line(claim.terms), entry_of(me, claim.id)
  if step.is_low then claim.is_low = true else redis.call('SET', line.headroom, 1, 'PX', HEADROOM_MS) end
  local score, ahead, length = first_score(claim), 0, redis.call('ZCARD', line.queue)
  if length > 0 then
    claim.client, claim.stride = step.client, math.floor(STRIDE / step.weight)
    score = next_turn(line, claim)
    ahead = redis.call('ZCOUNT', line.queue, '-inf', whole(score)) / length
  end
  local wait = rate_wait(line, claim, ahead)
  local news = { news = 'late', line = claim.terms.line, id = claim.id, wait_ms = wait }
  if wait > step.patience_ms then return reply(news) end

  store_claim(claim)
  if claim.stride then redis.call('ZADD', line.turns, whole(score), lane_of(claim, claim.client)) end
  redis.call('ZADD', line.queue, whole(score), entry)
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

