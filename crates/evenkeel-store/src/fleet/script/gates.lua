-- Pauses, parking and open breakers. Members hear of each at once; the set is for those that join later.

local GATES, MOST_GATES = prefix .. 'gates', 8192

local function reply_with_gates()
  local gates = redis.call('ZRANGEBYSCORE', GATES, now, '+inf', 'WITHSCORES')
  for index = 1, #gates, 2 do
    reply({ news = 'gate', gate = gates[index], left_ms = gates[index + 1] - now, from = '' })
  end
end

function steps.gate(step)
  if not step.left_ms then
    redis.call('ZREM', GATES, step.gate)
  elseif now + step.left_ms > (tonumber(redis.call('ZSCORE', GATES, step.gate)) or 0) then
    redis.call('ZADD', GATES, now + step.left_ms, step.gate)
    redis.call('ZREMRANGEBYSCORE', GATES, '-inf', now - 1)
    redis.call('ZREMRANGEBYRANK', GATES, 0, -MOST_GATES - 1)
    keep(GATES, redis.call('ZRANGE', GATES, -1, -1, 'WITHSCORES')[2] - now)
  else
    return
  end
  tell(channels .. 'all', { news = 'gate', gate = step.gate, left_ms = step.left_ms, from = me })
end

