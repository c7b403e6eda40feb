-- The order of a line's queue, by weighted fair queueing. A claim's score is one stride past its client's last claim,
-- or past the last one served if that is later. A heavier client has a shorter stride, and low claims start at LOW.

local STRIDE, LOW = 10000, 2 ^ 50

local function first_score(claim)
  return claim.is_low and LOW or 0
end

local function lane_of(claim, client)
  return (claim.is_low and 'low:' or 'normal:') .. client
end

local function last_score(line, claim, client)
  return tonumber(redis.call('ZSCORE', line.turns, lane_of(claim, client))) or first_score(claim)
end

-- The score for a claim that has others to wait behind.
local function next_turn(line, claim)
  return math.max(last_score(line, claim, claim.client), last_score(line, claim, 'served')) + claim.stride
end

-- Clients with nothing after this claim are forgotten, so the set is never much longer than the queue.
local function note_served(line, claim, score)
  if not claim.stride then return end
  redis.call('ZREMRANGEBYSCORE', line.turns, whole(first_score(claim)), score)
  redis.call('ZADD', line.turns, score, lane_of(claim, 'served'))
end

-- A claim that leaves unserved has not used its client's turn.
local function return_turn(line, claim)
  if claim.stride then redis.call('ZADD', line.turns, 'XX', 'INCR', -claim.stride, lane_of(claim, claim.client)) end
end

