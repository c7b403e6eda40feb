-- Money, in billionths of a dollar. A total expires with its period, which is what starts the next from zero.

local DAY = 86400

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

-- `which` has the period, and the client unless the overall total is meant.
local function open_total(which)
  local per = which.per
  local name = which.client and per .. ':' .. which.client or per
  local key = prefix .. 'spend:' .. name
  local stored = redis.call('HMGET', key, 'ends', 'born', 'spent', 'restored')
  if not stored[1] then
    stored = { whole(period_end(per)), whole(now), 0, 0 }
    redis.call('HSET', key, 'ends', stored[1], 'born', stored[2], 'spent', 0, 'restored', 0)
    redis.call('EXPIREAT', key, stored[1])
  end
  return {
    key = key, holds = prefix .. 'holds:' .. name, missing = prefix .. 'missing:' .. name,
    ends = tonumber(stored[1]), born = tonumber(stored[2]),
    spent = tonumber(stored[3]), restored = tonumber(stored[4]),
  }
end

local function number_at(key, field)
  return tonumber(redis.call('HGET', key, field)) or 0
end

local function reserved(total)
  local sum = 0
  for _, held in ipairs(redis.call('HVALS', total.holds)) do sum = sum + held end
  return sum
end

local function change_hold(total, member, amount)
  local held = number_at(total.holds, member) + amount
  if held <= 0 then return redis.call('HDEL', total.holds, member) end
  redis.call('HSET', total.holds, member, whole(held))
  keep(total.holds, total.ends * 1000 - now)
end

local function drop_holds(total, member)
  redis.call('HDEL', total.holds, member)
  redis.call('HDEL', total.missing, member)
end

-- After a long stall of the server every member has lapsed, so each is given time to come back.
local GRACE_MS = 3000

local function is_dead(total, member)
  if redis.call('ZSCORE', MEMBERS, member) then return false end
  redis.call('HSETNX', total.missing, member, whole(now))
  keep(total.missing)
  return now - number_at(total.missing, member) > GRACE_MS
end

-- The calls of a member that died are still billed. If it was only cut off, what it reports next is set
-- against this guess.
local function bill_the_dead(total)
  for _, member in ipairs(redis.call('HKEYS', total.holds)) do
    if is_dead(total, member) then
      local held, field = number_at(total.holds, member), 'by:' .. member
      total.spent = total.spent + held
      redis.call('HSET', total.key, field, whole(number_at(total.key, field) + held))
      drop_holds(total, member)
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
function steps.spend(step)
  local total, field = open_total(step), 'by:' .. me
  if step.is_joining then drop_holds(total, me) end
  restore(total, step.seen)
  bill_the_dead(total)
  local counted = math.max(number_at(total.key, field), step.seen.counted)
  total.spent = total.spent + math.max(0, step.own - counted)
  counted = math.max(counted, step.own)
  redis.call('HSET', total.key, 'spent', whole(total.spent), 'restored', whole(total.restored), field, whole(counted))
  reply({
    news = 'spent', per = step.per, client = step.client, held_by_others = reserved(total) - number_at(total.holds, me),
    seen = { ends = total.ends, born = total.born, spent = total.spent, counted = counted },
  })
end

