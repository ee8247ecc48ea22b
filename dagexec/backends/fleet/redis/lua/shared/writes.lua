-- include arguments
-- include journal
-- include locks
-- include signals
-- include sub_queues
-- A list of writes is a count of groups, and for each its kind, a count and that many arguments.

local function for_pairs(action)
  for _ = 1, tonumber(next_argument()) / 2 do action(next_argument(), next_argument()) end
end

local function ask_for_locks(run, task, request)
  -- After a retry or an upgrade, a run asks again for locks that it may never have given up.
  local held = status_of(request_id(run, task))
  if held and held.state == 'granted' then
    post(run, cmsgpack.pack({'granted', task, held.fence}), false)
  end
  add_request(run, task, request)
end

-- In a bundle, each offer follows its length.
local function add_offers(run, count, bundle)
  local members, at = {}, 1
  for position = 2, 2 * count, 2 do
    members[position - 1] = '0'
    members[position], at = struct.unpack('>I4c0', bundle, at)
  end
  redis.call('ZADD', key.ready(run), unpack(members))
end

-- Steps are only a short cut, so those for a lane that has gone or has fallen behind are dropped.
local function add_steps(lane, steps)
  local run, untaken = unpack(redis.call('HMGET', key.lane(lane), 'run', 'steps'))
  if run and #(untaken or '') < 2 ^ 17 then
    redis.call('HSET', key.lane(lane), 'steps', (untaken or '') .. struct.pack('>I4', #steps) .. steps)
  end
end

local function apply_writes(run)
  for _ = 1, tonumber(next_argument()) do
    local kind = next_argument()
    if kind == 'fields' then
      call_with_list('HSET', key.run(run))
    elseif kind == 'values' then
      call_with_list('HSET', key.values(run))
    elseif kind == 'chunks' then
      call_with_list('ZADD', key.records(run))
    elseif kind == 'outdated' then
      for_pairs(function(first, last) redis.call('ZREMRANGEBYSCORE', key.records(run), first, last) end)
    elseif kind == 'phases' then
      for_pairs(function(offset, block) redis.call('SETRANGE', key.phases(run), offset, block) end)
    elseif kind == 'log_index' then
      call_with_list('ZADD', key.log_index(run))
    elseif kind == 'offers' then
      for_pairs(function(count, bundle) add_offers(run, tonumber(count), bundle) end)
    elseif kind == 'steps' then
      for_pairs(add_steps)
    elseif kind == 'messages' then
      for_pairs(push_message)
    elseif kind == 'signals' then
      for _ = 1, tonumber(next_argument()) do record_signals(next_argument()) end
    elseif kind == 'lock_releases' then
      for_pairs(function(task) drop_request(run, request_id(run, task)) end)
      wake_listeners()
    elseif kind == 'lock_requests' then
      for_pairs(function(task, request) ask_for_locks(run, tonumber(task), request) end)
    end
  end
end
