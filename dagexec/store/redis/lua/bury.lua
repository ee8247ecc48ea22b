-- Ends a run that cannot be read, so that its tickets and orders are in nobody's way.
--
-- Arguments: run, its coordinator, seconds to keep it.
-- include clock
-- include retention
-- include tickets

local run, me, keep_for = unpack(ARGV)
if redis.call('HGET', key.run(run), 'owner') ~= me then return end
redis.call('HSET', key.run(run), 'status', 'failed', 'finished', NOW, 'owner', '', 'stop', 2)
redis.call('SREM', key.owned(me), run)
for _, queue in ipairs(redis.call('SMEMBERS', key.queues(run))) do
  redis.call('UNLINK', key.ready(run, queue))
end
for _, id in ipairs(redis.call('SMEMBERS', key.run_tickets(run))) do
  if standing(id).state ~= 'claimed' then drop_ticket(run, id) end
end
wake_listeners()
redis.call('DEL', key.queues(run), key.declined(run))
redis.call('ZADD', key.expiring(), NOW + keep_for, run)
for_kept_keys(run, 'EXPIRE', keep_for)
