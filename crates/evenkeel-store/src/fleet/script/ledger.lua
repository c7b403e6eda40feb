-- The ledger, whose batches `spend/store.rs` describes. Money is in billionths of a dollar. A total expires with its
-- period, which is what starts the next from zero.

local function month_end(second)
  local lengths, ends, year = { 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31 }, 0, 1970
  while true do
    lengths[2] = year % 4 == 0 and (year % 100 ~= 0 or year % 400 == 0) and 29 or 28
    for _, days in ipairs(lengths) do
      ends = ends + days * DAY
      if second < ends then return ends end
    end
    year = year + 1
  end
end

local function period_end(per)
  local second = tonumber(clock[1])
  if per == 'month' then return month_end(second) end
  local length = ({ hour = 3600, day = DAY, week = 7 * DAY })[per]
  -- 1 January 1970 was a Thursday.
  return second + length - (second + 3 * DAY) % length
end

local function open_total(per, name)
  local key = prefix .. 'spend:' .. name
  local stored = redis.call('HMGET', key, 'ends', 'born', 'spent', 'restored')
  if not stored[1] then
    stored = { whole(period_end(per)), whole(now), 0, 0 }
    redis.call('HSET', key, 'ends', stored[1], 'born', stored[2], 'spent', 0, 'restored', 0)
    redis.call('EXPIREAT', key, stored[1])
  end
  return {
    key = key, holds = prefix .. 'holds:' .. name, missing = prefix .. 'missing:' .. name,
    pledges = prefix .. 'pledges:' .. name,
    ends = tonumber(stored[1]), born = tonumber(stored[2]),
    spent = tonumber(stored[3]), restored = tonumber(stored[4]),
  }
end

local function reserved(total)
  local sum = 0
  for _, held in ipairs(redis.call('HVALS', total.holds)) do sum = sum + held end
  return sum
end

local function set_hold(total, holder, held)
  redis.call('HDEL', total.missing, holder)
  if held == 0 then return redis.call('HDEL', total.holds, holder) end
  redis.call('HSET', total.holds, holder, whole(held))
  keep(total.holds, total.ends * 1000 - now)
end

-- Their sum is kept with the total, so that it need not be added up for each call.
local function set_pledge(total, job, amount)
  local sum = number_at(total.key, 'pledged') + amount - number_at(total.pledges, job)
  redis.call('HSET', total.key, 'pledged', whole(math.max(0, sum)))
  if amount == 0 then return redis.call('HDEL', total.pledges, job) end
  redis.call('HSET', total.pledges, job, whole(amount))
  redis.call('EXPIREAT', total.pledges, whole(total.ends))
end

-- After a long stall of the server every member has lapsed, so each is given time to come back.
local GRACE_MS = 3000

local function is_dead(total, holder)
  local member = string.match(holder, '^[^.]*')
  if member == me or (tonumber(redis.call('ZSCORE', MEMBERS, member)) or 0) > now then return false end
  redis.call('HSETNX', total.missing, holder, whole(now))
  keep(total.missing)
  return now - number_at(total.missing, holder) > GRACE_MS
end

-- The calls of a member that died are still billed. If it was only cut off, what it reports next is set
-- against this guess.
local function bill_the_dead(total)
  for _, member in ipairs(redis.call('HKEYS', total.holds)) do
    if is_dead(total, member) then
      local held, field = number_at(total.holds, member), 'by:' .. member
      total.spent = total.spent + held
      redis.call('HSET', total.key, field, whole(number_at(total.key, field) + held))
      set_hold(total, member, 0)
    end
  end
end

-- Puts back what the member has seen and the server has lost.
local function restore(total, seen)
  if seen.ends ~= total.ends then return end
  -- What a total that began anew has counted since comes on top of the old one.
  local began_anew = seen.born ~= 0 and seen.born ~= total.born
  local lost = math.max(0, seen.spent - (began_anew and total.restored or total.spent))
  total.spent, total.restored = total.spent + lost, total.restored + lost
end

-- A member reports all that it has ever spent, so a report that is repeated counts once.
local function settle(report)
  local total, field = open_total(report.per, report.name), 'by:' .. report.holder
  restore(total, report.seen)
  bill_the_dead(total)
  local counted = math.max(number_at(total.key, field), report.seen.counted)
  total.spent = math.min(2e18, total.spent + math.max(0, report.own - counted))
  counted = math.max(counted, report.own)
  redis.call('HSET', total.key, 'spent', whole(total.spent), 'restored', whole(total.restored), field, whole(counted))
  set_hold(total, report.holder, report.held)
  for _, pledge in ipairs(report.pledges) do set_pledge(total, pledge[1], pledge[2]) end
  local held_by_others = math.max(0, reserved(total) - report.held)
  return { total.ends, total.born, total.spent, counted, held_by_others, number_at(total.key, 'pledged') }
end

-- A hash's rows past this many have their models counted together, so that only the config can make it larger.
local MOST_ROWS = 20000

-- A day or a month is a hash from a row's client, deployment and model to its sums, which have spaces between them.
local function add_usage(usage)
  local key, row = prefix .. usage.key, usage.row
  if redis.call('HLEN', key) >= MOST_ROWS and redis.call('HEXISTS', key, row) == 0 then row = usage.other end
  local stored, sums = string.gmatch(redis.call('HGET', key, row) or '', '%d+'), {}
  for column, more in ipairs(usage.sums) do sums[column] = whole((stored() or 0) + more) end
  redis.call('HSET', key, row, table.concat(sums, ' '))
  redis.call('EXPIREAT', key, whole(usage.expires))
end

-- A stalled server may run a batch long after its sender gave up on it and sent the same again.
local batch, last = cjson.decode(ARGV[5]), prefix .. 'ledger:' .. me
if session < number_at(last, 'batch') then return redis.error_reply('a later batch has been run') end
redis.call('HSET', last, 'batch', whole(session))
keep(last, DAY * 1000)
if batch.usage_number > number_at(last, 'usage') then
  redis.call('HSET', last, 'usage', whole(batch.usage_number))
  for _, usage in ipairs(batch.usage) do add_usage(usage) end
end

local standings, notes = {}, {}
for place, report in ipairs(batch.reports) do standings[place] = settle(report) end
for _, note in ipairs(batch.notes) do
  local key = prefix .. 'note:' .. note[1]
  if note[2] == cjson.null then
    redis.call('DEL', key)
  else
    redis.call('SET', key, note[2], 'NX', 'EX', whole(note[3] * DAY))
  end
end
for place, key in ipairs(batch.lookups) do notes[place] = redis.call('GET', prefix .. 'note:' .. key) end
return { standings, notes }
