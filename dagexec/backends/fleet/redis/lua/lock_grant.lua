-- Grants a waiting request, and journals `granted` in its run.
--
-- Arguments: run, task, the request's number, the run's coordinator, the version it decided on.
-- Returns: the fence; or nil if the request or the run is not as the caller saw it.
-- include journal
-- include locks

local run, task, number, me, seen = unpack(ARGV)
local id = request_id(run, task)
local request = status_of(id)
local reordered, last_fence = unpack(redis.call('HMGET', key.lock_counters(), 'reordered', 'fence'))
if not request or request.state ~= 'waiting' or request.number ~= tonumber(number)
  or tonumber(reordered or 0) > tonumber(seen) or redis.call('HGET', key.run(run), 'owner') ~= me
then
  return nil
end

-- The time keeps fences growing even if a failover drops the last few.
request.state, request.fence = 'granted', math.max((last_fence or 0) + 1, clock[1] * 1e6 + clock[2])
redis.call('HSET', key.lock_counters(), 'fence', string.format('%.0f', request.fence))
set_status(id, request)
notify(run, me, false) -- The caller collects its news in the same request.
append(run, cmsgpack.pack({'granted', tonumber(task), request.fence}))
return request.fence
