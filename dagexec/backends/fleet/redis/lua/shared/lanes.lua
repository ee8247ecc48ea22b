-- include journal
-- include locks
-- A lane's hash holds its run, queue, last turn and lease; its assignments or '', as `orders`; and
-- the id of their lock request or '', as `ticket`. Any format's coordinator may revoke any lane,
-- so those names are fixed. While attempts share its slot, `extra` counts all but one of them.
-- `steps` has lists of further steps for its chain, each after its length.

local function read_lane(lane)
  local f = redis.call(
    'HMGET', key.lane(lane), 'run', 'queue', 'turn', 'orders', 'ticket', 'lease', 'extra', 'steps')
  if not f[1] then return nil end
  return {
    run = f[1], queue = f[2], turn = tonumber(f[3]), assignments = f[4], request = f[5],
    lease = tonumber(f[6]), extra = tonumber(f[7]), steps = f[8],
  }
end

-- A lane with assignments is busy: it counts once against the run's cap, however large its batch.
local function count_busy(run, queue, change)
  redis.call('HINCRBY', key.run(run), 'busy', change)
  redis.call('HINCRBY', key.run(run), 'busy:' .. queue, change)
end

local function free_locks(state)
  if state.request ~= '' then
    drop_request(state.run, state.request)
    wake_listeners()
    state.request = ''
  end
end

local function close_lane(lane, state)
  redis.call('DEL', key.lane(lane))
  redis.call('ZREM', key.leases(), lane)
  free_locks(state)
  if redis.call('TYPE', key.run(state.run)).ok == 'hash' then
    redis.call('HINCRBY', key.run(state.run), 'closed:' .. state.queue, 1)
    if state.assignments ~= '' then count_busy(state.run, state.queue, -1) end
    if state.extra then redis.call('HINCRBY', key.run(state.run), 'extra', 0 - state.extra) end
    local finished, busy = unpack(redis.call('HMGET', key.run(state.run), 'finished', 'busy'))
    if finished and busy == '0' and state.assignments ~= '' then -- It was set aside while tasks ran.
      drop_request(state.run, request_id(state.run, WHOLE_RUN))
      drop_requests(state.run, is_claimed)
      wake_listeners()
    end
  end
end

-- Ends a lane against its will. Its tasks count as lost, and whatever it sends later is refused.
local function revoke_lane(lane, state)
  close_lane(lane, state)
  pcall(post, state.run, cmsgpack.pack({'lost', lane}), true) -- Its run may be damaged.
end
