-- Gives a coordinator the new events of the runs that need a look. If the reply is lost, the
-- coordinator adopts its runs afresh.
--
-- Arguments: coordinator.
-- Returns: {microseconds by Redis's clock, number of orphans, {news, ...}}, where news is
--   {run, how many events came before, entries}, {run, -1, what is damaged}, or {run} for a run
--   that is no longer the caller's.
-- include clock
-- include wake
local MOST_ENTRIES, MOST_BYTES = 256, 4 * 2 ^ 20
local me = ARGV[1]
local news, bytes = {}, 0

local function news_of(run)
  local owner, read, trimmed = unpack(redis.call('HMGET', key.run(run), 'owner', 'read', 'trimmed'))
  if owner ~= me then return {run} end
  if not trimmed then return nil end -- It is yet to be upgraded.
  local entries = redis.call('LRANGE', key.journal(run), read, digits(read + MOST_ENTRIES - 1))
  if #entries == 0 and redis.call('LLEN', key.journal(run)) < tonumber(read) then
    return {run, -1, 'its journal is missing'}
  end
  if #entries == MOST_ENTRIES then redis.call('SADD', key.unread(me), run) end
  redis.call('HINCRBY', key.run(run), 'read', digits(#entries))
  for _, entry in ipairs(entries) do bytes = bytes + #entry end
  return {run, trimmed + read - 1, entries}
end

for _, run in ipairs(redis.call('SPOP', key.unread(me), '500')) do
  if bytes > MOST_BYTES then
    redis.call('SADD', key.unread(me), run)
  else
    local is_read, found = pcall(news_of, run)
    news[#news + 1] = is_read and found or not is_read and {run, -1, found.err or found} or nil
  end
end
if redis.call('EXISTS', key.unread(me)) == 1 then wake(me) end
return {digits(NOW * 1e6), redis.call('ZCARD', key.orphans()), news}
