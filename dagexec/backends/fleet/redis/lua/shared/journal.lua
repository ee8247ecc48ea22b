-- include clock
-- include wake
-- A journal holds the events that its run's owner has not committed yet, after one that it has.
-- That one keeps the list in being, so a journal that is missing has been lost.

local function entry(event)
  return '\146\203' .. struct.pack('>d', NOW) .. event -- In MessagePack, [time, event].
end

local function start_journal(run)
  redis.call('UNLINK', key.journal(run))
  redis.call('RPUSH', key.journal(run), '', entry(cmsgpack.pack({'begun'})))
  redis.call('HSET', key.run(run), 'acted', 1, 'read', 1, 'gate', 0, 'trimmed', 0)
end

-- Adds an encoded event to a run's journal, and returns the journal's new length.
local function append(run, event)
  local length = redis.call('RPUSHX', key.journal(run), entry(event))
  if length == 0 then error({err = 'DAMAGED its journal is missing'}) end
  return length
end

-- Has a run's owner look at it: at once if `urgent`, otherwise when it next wakes.
local function notify(run, owner, urgent)
  if owner and owner ~= '' then
    redis.call('SADD', key.unread(owner), run)
    if urgent then wake(owner) end
  end
end

-- Adds an event to an unfinished run's journal and wakes its owner. With `closes_gate`, nothing
-- is claimed until the owner has acted on it.
local function post(run, event, closes_gate)
  local owner, finished = unpack(redis.call('HMGET', key.run(run), 'owner', 'finished'))
  if not owner or finished then return false end
  notify(run, owner, true) -- First, so that the owner also learns of a journal that is damaged.
  local position = append(run, event)
  if closes_gate then redis.call('HSET', key.run(run), 'gate', position) end
  return true
end
