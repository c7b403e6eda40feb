-- Who is in the fleet, and the script's entry point.

-- Long enough for every member that can reach the server to have come back.
local REGROUPING_MS = 2000

local function forget(member)
  local fields = redis.call('HGETALL', member_key(member))
  for index = 1, #fields, 2 do
    if fields[index] ~= 'session' then
      local claim = cjson.decode(fields[index + 1])
      remove_claim(open_line(claim.terms), claim)
    end
  end
  redis.call('DEL', member_key(member))
  redis.call('ZREM', MEMBERS, member)
end

function steps.beat()
  redis.call('ZADD', MEMBERS, now + lease, me)
  for _, member in ipairs(redis.call('ZRANGEBYSCORE', MEMBERS, '-inf', now)) do forget(member) end
  keep(MEMBERS)
  keep(member_key(me))
  local expected = tonumber(redis.call('HGET', REGROUPING, 'expected'))
  if expected then redis.call('HSET', REGROUPING, me, 1) end
  reply({ news = 'members', count = math.max(redis.call('ZCARD', MEMBERS), expected or 0) })
end

function steps.join(step)
  forget(me)
  redis.call('HSET', member_key(me), 'session', session)
  if step.members > 1 and redis.call('HSETNX', REGROUPING, 'expected', step.members) == 1 then
    redis.call('PEXPIRE', REGROUPING, REGROUPING_MS)
  end
  steps.beat()
  reply_with_gates()
end

function steps.leave()
  forget(me)
end

-- A stalled server may run a batch long after its sender gave up on it, so only the newest session counts.
local batch = cjson.decode(ARGV[5])
local current = number_at(member_key(me), 'session')
if session == current or (session > current and batch[1].step == 'join') then
  for _, step in ipairs(batch) do steps[step.step](step) end
  close_lines()
else
  reply({ news = 'forgotten' })
end
return replies
