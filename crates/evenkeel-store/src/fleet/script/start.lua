-- This file starts two scripts, each of which applies one member's batch atomically. `ledger.lua` makes one, and the
-- other files make the one whose steps and news `protocol.rs` describes. Times are milliseconds on the server's clock.

local prefix, channels, me = KEYS[1], ARGV[1], ARGV[2]
local session, lease = tonumber(ARGV[3]), tonumber(ARGV[4])
local my_inbox = channels .. me .. ':' .. ARGV[3]

local clock = redis.call('TIME')
local now = clock[1] * 1000 + clock[2] / 1000

local DAY = 86400

local steps, replies = {}, {}

-- Lua would write a large number with an exponent.
local function whole(number)
  return string.format('%.0f', number)
end

local function number_at(key, field)
  return tonumber(redis.call('HGET', key, field)) or 0
end

-- Has `key` outlive every lease in it, and `longer` still.
local function keep(key, longer)
  redis.call('PEXPIRE', key, whole(lease + 60000 + (longer or 0)))
end

local function reply(news)
  replies[#replies + 1] = cjson.encode(news)
end

-- False if nobody listens: that member has died, or will ask again in a new session.
local function tell(inbox, news)
  if inbox == my_inbox then
    reply(news)
    return true
  end
  return redis.call('PUBLISH', inbox, cjson.encode(news)) > 0
end

local MEMBERS, REGROUPING = prefix .. 'members', prefix .. 'regrouping'

-- A member's session, and its claims by their numbers.
local function member_key(member)
  return prefix .. 'member:' .. member
end

