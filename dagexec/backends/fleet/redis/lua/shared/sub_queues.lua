-- A sub-queue's name is its queue's, its tasks' needs and its runs' priority, joined by byte 31:
-- see `SubQueue`. Each has its own list of messages, and is noted so that workers can find it.

local function plain_queue(name)
  return string.match(name, '^[^\31]*')
end

local function without_priority(name)
  return string.match(name, '^[^\31]*\31[^\31]+') or plain_queue(name)
end

-- Returns the run of a lane's message, and when it was sent; nothing for any other message.
local function lane_of(message)
  return string.match(message, '"lane": ?"(%S+) ([%d.]+)"')
end

-- Tells the next worker that waits for a queue to look for its sub-queues.
local function announce_sub_queues(queue)
  local bell = key.sub_queue_bell(queue)
  if redis.call('EXISTS', bell) == 0 then redis.call('RPUSH', bell, '1') end
end

-- A list's streak is the run of its newest message, and how many in a row were that run's lanes.
local function streak_of(name)
  local run, count = string.match(redis.call('GET', key.streak(name)) or '', '^(%S*) (%d+)$')
  return run, tonumber(count)
end

-- Puts a Celery message on the queue or sub-queue with this key.
local function push_message(list, message)
  local name = string.sub(list, #key.messages('') + 1)
  if string.find(name, '\31', 1, true) then
    redis.call('ZADD', key.sub_queues(plain_queue(name)), redis.call('TIME')[1], name)
    announce_sub_queues(plain_queue(name))
  end
  redis.call('LPUSH', list, message)
  local run, earlier, count = lane_of(message) or '', streak_of(name)
  redis.call('SET', key.streak(name), run .. ' ' .. (run == earlier and count + 1 or 1), 'EX', '3600')
end

-- Whether a list of messages holds nothing but one run's lanes for one queue.
local function has_only_lanes_of(list, run, queue)
  local name = string.sub(list, #key.messages('') + 1)
  if without_priority(name) ~= queue then return false end
  local latest, count = streak_of(name)
  return latest == run and count >= redis.call('LLEN', list)
end
