-- include clock
-- include signals
-- A registered workflow's hash holds:
--   id          names its version. Its graph and its snapshot are kept as a run's with this id are.
--   definition  its `Definition`; and `params`, their declarations
--   state       its `WorkflowState`; and `paused`, 1 or 0
--   revision    changes with `state`, and when a coordinator takes it. A change names the one it read.
--   takes       how often a coordinator has taken it since the last change; and `again`, set if
--               one of its runs has ended meanwhile
--   last_run, last_success, missed (a count)
--   covered     the latest scheduled time that has succeeded, or when a run with no time last did
--   forgotten   the latest scheduled time whose success is no longer listed
local KEPT_MISSED, KEPT_TIMES = 1000, 100000
local REVISION = string.format('%.6f', NOW) -- A counter would repeat itself if Redis lost writes.

local function record_missed(name, missed)
  redis.call('HINCRBY', key.workflow(name), 'missed', #missed)
  redis.pcall('LPUSH', key.workflow_missed(name), unpack(missed))
  redis.pcall('LTRIM', key.workflow_missed(name), 0, KEPT_MISSED - 1)
end

-- A change is {revision, state, paused, when to look at it again or '', signals, missed time, ...}.
local function is_outdated(name, change)
  return (redis.call('HGET', key.workflow(name), 'revision') or '') ~= change[1]
end

local function apply_change(name, change)
  local hash, due = key.workflow(name), change[4]
  redis.call('HSET', hash, 'revision', REVISION, 'state', change[2], 'paused', change[3])
  redis.call('HDEL', hash, 'takes')
  if redis.call('HDEL', hash, 'again') == 1 or (due ~= '' and tonumber(due) < NOW) then due = NOW end
  if due == '' then
    redis.call('ZREM', key.workflows_due(), name)
  else
    redis.call('ZADD', key.workflows_due(), due, name)
  end
  record_signals(change[5])
  if #change > 5 then record_missed(name, {unpack(change, 6)}) end
end

-- Notes a run for a scheduled time. A success is marked, and so is known after the run has gone.
local function record_time(name, time, run, has_succeeded)
  local hash, times = key.workflow(name), key.workflow_times(name)
  redis.pcall('ZREM', times, run, run .. '+')
  redis.pcall('ZADD', times, time, has_succeeded and run .. '+' or run)
  local oldest = redis.pcall('ZRANGE', times, 0, -KEPT_TIMES - 1, 'WITHSCORES')
  for at = 1, #oldest, 2 do
    local forgotten = tonumber(redis.call('HGET', hash, 'forgotten')) or 0
    if oldest[at]:sub(-1) == '+' and tonumber(oldest[at + 1]) > forgotten then
      redis.call('HSET', hash, 'forgotten', oldest[at + 1])
    end
    redis.call('ZREM', times, oldest[at])
  end
end

-- A time that is run again has succeeded only if the new run does.
local function forget_successes(name, time)
  local times = key.workflow_times(name)
  for _, run in ipairs(redis.pcall('ZRANGE', times, time, time, 'BYSCORE')) do
    if run:sub(-1) == '+' then redis.call('ZREM', times, run) end
  end
end

-- Decides whether a new run may be stored, and if so records it in its workflow.
-- Its origin is {name}; for a run of a registered workflow, then the version's id and number, its
-- snapshot, the scheduled time and the backfill (each may be ''), and perhaps a change.
-- Returns nil, or the refusal: 'paused' or 'changed'.
local function admit(run, origin)
  local name, id, version, snapshot, time, backfill = unpack(origin, 1, 6)
  local current, paused = unpack(redis.pcall('HMGET', key.workflow(name), 'id', 'paused'))
  local change = {unpack(origin, 7)}
  if id and (id ~= current or (#change > 0 and is_outdated(name, change))) then return 'changed' end
  if paused == '1' then return 'paused' end
  if not id then return nil end
  if #change > 0 then apply_change(name, change) end
  redis.call('HSET', key.run(run), 'version', version)
  if time ~= '' then
    redis.call('HSET', key.run(run), 'scheduled_for', time)
    forget_successes(name, time)
    record_time(name, time, run, false)
  end
  if backfill ~= '' then
    redis.call('HSET', key.run(run), 'backfill', backfill)
  else
    redis.call('HSET', key.workflow(name), 'last_run', run)
  end
  if snapshot ~= '' then
    redis.call('SADD', key.snapshot_runs(snapshot), run)
    redis.call('SADD', key.run_snapshots(run), snapshot)
  end
end

-- Tells a registered workflow that one of its runs has ended.
local function record_end(run)
  local version, name, status, time, backfill = unpack(
    redis.pcall('HMGET', key.run(run), 'version', 'name', 'status', 'scheduled_for', 'backfill'))
  if not (version and name) then return end
  local hash = key.workflow(name)
  local id, takes, covered = unpack(redis.pcall('HMGET', hash, 'id', 'takes', 'covered'))
  if not id then return end
  if status == 'succeeded' then
    if not backfill then redis.call('HSET', hash, 'last_success', NOW) end
    redis.call('HSET', hash, 'covered', math.max(tonumber(covered) or 0, tonumber(time) or NOW))
  end
  if not time then return end
  record_time(name, time, run, status == 'succeeded')
  if takes then
    redis.call('HSET', hash, 'again', 1)
  else
    redis.pcall('ZADD', key.workflows_due(), 'LT', NOW, name)
  end
end
