-- Extends the leases of some lanes, even those that have run out, unless they were revoked.
--
-- Arguments: the lanes.
-- Returns: for each, its run's stop level; or -1 if it was revoked, or its run is gone.
-- include clock
-- A large fleet renews thousands of lanes a second, so each costs one command of its own.
local levels, stop_of, end_of, renewed = {}, {}, {}, {}
for position, lane in ipairs(ARGV) do
  local run, lease = unpack(redis.call('HMGET', key.lane(lane), 'run', 'lease'))
  levels[position] = -1
  if run then
    stop_of[run] = stop_of[run] or tonumber(redis.pcall('HMGET', key.run(run), 'stop')[1]) or -1
    end_of[lease] = end_of[lease] or string.format('%.3f', NOW + lease)
    levels[position] = stop_of[run]
    renewed[#renewed + 1], renewed[#renewed + 2] = end_of[lease], lane
  end
end
for first = 1, #renewed, 4000 do
  redis.call('ZADD', key.leases(), unpack(renewed, first, math.min(first + 3999, #renewed)))
end
return levels
