-- Lists what a worker may take a message from, and forgets sub-queues that are no longer used.
--
-- Arguments: the queues that it serves.
-- Returns: nothing if they have no sub-queues. Otherwise, for each queue and sub-queue: {its name,
--   when its oldest message was sent or '' if it has none, 1 if that lane would find a task}.
-- include clock
-- include ready
-- include sub_queues
local REMEMBERED_SECONDS, MOST_REMEMBERED, MOST_LISTED = 60, 64, 4096

local function describe(name)
  local oldest = redis.call('LINDEX', key.messages(name), -1)
  if not oldest then return {name, '', 0} end
  local run, sent_at = lane_of(oldest)
  if not run then return {name, '0', 0} end
  local from, to = offers_on(without_priority(name))
  local offer = redis.pcall('ZRANGE', key.ready(run), from, to, 'BYLEX', 'LIMIT', 0, 1)[1]
  local is_paused = redis.call('HEXISTS', key.paused_queues(), plain_queue(name)) == 1
  return {name, sent_at, offer and not is_paused and 1 or 0}
end

local found = {}
for _, queue in ipairs(ARGV) do
  local known = redis.call('ZRANGE', key.sub_queues(queue), 0, MOST_LISTED - 1, 'WITHSCORES')
  for position = 1, #known, 2 do
    local name, last_used = known[position], tonumber(known[position + 1])
    local entry = describe(name)
    local is_recent = last_used > NOW - REMEMBERED_SECONDS and #known - position < 2 * MOST_REMEMBERED
    if entry[2] ~= '' or is_recent then
      found[#found + 1] = entry
    else
      redis.call('ZREM', key.sub_queues(queue), name)
      redis.call('HDEL', key.heads(), name)
    end
  end
  if redis.call('EXISTS', key.sub_queues(queue)) == 1 then
    announce_sub_queues(queue)
  elseif #known > 0 then
    redis.call('DEL', key.sub_queue_bell(queue))
  end
end
if #found == 0 then return found end
for _, queue in ipairs(ARGV) do found[#found + 1] = describe(queue) end
return found
