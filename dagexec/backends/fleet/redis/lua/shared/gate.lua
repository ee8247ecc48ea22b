-- include clock
-- include locks

-- Reads what decides whether a run's tasks may be claimed, or returns nil if there is no such run.
-- `cap` is for busy lanes: the run's, less the attempts that share a slot with a lane's first.
local function read_run(run)
  local f = redis.call('HMGET', key.run(run),
    'owner', 'gate', 'acted', 'cap', 'busy', 'deadline', 'locked', 'linger', 'finished', 'applying',
    'generation', 'extra', 'quiet_until')
  if not f[1] then return nil end
  local deadline = tonumber(f[6])
  local is_open = tonumber(f[2]) <= tonumber(f[3]) and not f[10] and (deadline == 0 or NOW < deadline)
  if is_open and f[7] == '1' then
    local own = status_of(request_id(run, WHOLE_RUN))
    is_open = own ~= nil and own.state == 'granted'
  end
  local extra = f[5] ~= '0' and f[12] or 0 -- A coordinator of format 1 revokes lanes without it.
  return {
    owner = f[1], is_open = is_open, cap = f[4] - extra, busy = tonumber(f[5]),
    linger = f[8] == '1', finished = f[9], generation = f[11] or '0',
    is_quiet = f[13] and NOW < tonumber(f[13]), -- Its owner need not be woken while work goes on.
  }
end
