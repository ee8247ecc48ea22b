-- One turn of a lane: records its report, then claims its next assignments, renewing its lease.
-- Sending a turn twice gives the same assignments and records nothing again.
--
-- Arguments:
--   the lane     run, queue, lane, turn (from 1), worker, label
--   its code     the run's generation as the worker knows it or '', the code's fingerprint, its
--                build or '' if any will do, the worker's id
--   its lease    in seconds, and that of a lane that holds locks
--   the claim    the mode; the most assignments to take, the fewest worth leaving to others, the
--                kinds that may be batched (four bytes each)
--   the report   a `reported` event or '', 1 to close the gate, 1 if a cancel stopped any attempt
--   a step       the `claimed` event of its chain's next step, which it gets if nothing is offered,
--                or ''; the step's deadline or 0; 1 if the owner must hear of it at once
--   closing      1 to take the next lane's message
--   values       bytes to count against the run, and its limit; a list of keys and values
--   logs         the limit on the run's, the chunk that marks reaching it, a count of chunks, and
--                the task and bytes of each
--   rivals       how many of them outrank the lane; the queues and sub-queues whose messages it
--                gives way to, those first
-- Modes: 'keep' its assignments and only report; 'stay' for more; 'yield' to other runs if any
--   wait, else stay; 'last' to take assignments if there are any, else close; 'close'. While attempts
--   share its slot: 'refill', or 'refill_or_yield' to take none if other runs wait. The three
--   arguments after those are how many it has room for; how many it still holds; and their kind,
--   followed by the best rank of their priority.
-- Returns: {'claimed', a MessagePack array or 'step', seconds and microseconds by Redis's clock,
--   any further steps}, {'kept'},
--   {'wait'}, {'closed', any message}, {'revoked'}; {'outdated'} or {'mismatched'} if it was closed for the
--   generation or the fingerprint; or {'over'} if the report would pass the run's limit.
-- include arguments
-- include gate
-- include lanes
-- include next_lane
-- include rates
-- include ready
-- include sharing
-- include sub_queues
-- include versions
local MOST_BATCH_BYTES = 256 * 1024
local MOST_THROTTLED = 1000
local MOST_GIVING_WAY = 128
local EMPTY_ARRAY = '\144'
local CHAINED = '\147\167chained' -- How that event starts in MessagePack.
local LOG_POSITIONS = 2 ^ 28
local ARRAY_HEADER = 3 -- Bytes before an assignment's first field, as it has over 15.
local run, queue, lane = next_argument(), next_argument(), next_argument()
local turn, worker, label = tonumber(next_argument()), next_argument(), next_argument()
local generation, code, build, worker_id = next_argument(), next_argument(), next_argument(), next_argument()
local lease, locked_lease = tonumber(next_argument()), tonumber(next_argument())
local mode, most, least = next_argument(), tonumber(next_argument()), tonumber(next_argument())
local batchable, event, closes_gate = next_argument(), next_argument(), next_argument() == '1'
local heeded_cancel, claim_of_step = next_argument() == '1', next_argument()
local step_deadline, is_urgent, goes_on = next_argument(), next_argument() == '1', next_argument() == '1'
local bytes, limit = tonumber(next_argument()), next_argument()

local function record_logs()
  local log_limit, cut_mark = tonumber(next_argument()), next_argument()
  local function add(task, chunk)
    local position = redis.call('RPUSH', key.logs(run), chunk) - 1
    local score = string.format('%.0f', task * LOG_POSITIONS + position)
    redis.call('ZADD', key.log_index(run), score, position)
  end
  for _ = 1, tonumber(next_argument()) do
    local task, chunk = next_argument(), next_argument()
    local total = redis.call('HINCRBY', key.run(run), 'logged', #chunk)
    if total - #chunk < log_limit then
      add(task, chunk)
      if total >= log_limit then add(WHOLE_RUN, cut_mark) end
    end
  end
end

-- Unless it would give way to any, only a higher priority counts. A lane that has work does
-- not give way to lanes that would only take its place.
local function others_are_waiting(gives_way, has_work)
  local first = read_so_far + 2
  for position = first, gives_way and #ARGV or first + ARGV[first - 1] - 1 do
    local list = key.messages(ARGV[position])
    if redis.call('EXISTS', list) == 1 and not (has_work and has_only_lanes_of(list, run, queue)) then
      return true
    end
  end
  return false
end

-- Each lane that gives way is sent again, and its message makes others give way. On thousands of
-- slots that would feed on itself, so only so many of a queue's lanes do it in a second.
local function may_give_way()
  local count = redis.call('INCR', key.gave_way(plain_queue(queue)))
  if count == 1 then redis.call('PEXPIRE', key.gave_way(plain_queue(queue)), '1000') end
  return count <= MOST_GIVING_WAY
end

local function may_batch(assignment)
  local at = string.find(batchable, string.sub(assignment, -4), 1, true)
  return at ~= nil and at % 4 == 1
end

-- Takes the best offer, and if it is a quick one, this lane's share of the quick ones behind it.
local function take_offers(was_busy)
  local ready, from, to, start = key.ready(run), offers_on(queue)
  local last = redis.call('ZRANGE', ready, from, to, 'BYLEX', 'LIMIT', '0', '1')[1]
  if not last then return {} end
  local taken = {string.sub(last, start)}
  if most > 1 and may_batch(last) then
    local f = redis.call('HMGET', key.run(run), 'width:' .. queue, 'busy:' .. queue)
    local free_slots = math.max(1, (f[1] or 1) - (f[2] or 0) + was_busy)
    local offered = redis.call('ZLEXCOUNT', ready, from, to)
    local share = math.min(most, math.max(math.ceil(offered / free_slots), least))
    local size = #last
    for _, offer in ipairs(redis.call('ZRANGE', ready, '(' .. last, to, 'BYLEX', 'LIMIT', 0, share - 1)) do
      size = size + #offer
      if size > MOST_BATCH_BYTES or not may_batch(offer) then break end
      taken[#taken + 1], last = string.sub(offer, start), offer
    end
  end
  redis.call('ZREMRANGEBYLEX', ready, from, '[' .. last)
  return taken
end

local function give_back(throttled, times, owner)
  notify(run, owner, true)
  append(run, cmsgpack.pack({'throttled', throttled, times}))
end

-- Takes assignments, and the locks of a locked one. An offer whose grant has lapsed is dropped,
-- and one whose rate allows no start yet goes back to the coordinator.
local function claim(state, was_busy, owner)
  local taken, throttled, times
  repeat
    taken = take_offers(was_busy)
    if #taken == 0 then break end
    local _, task, fence, rates = cmsgpack.unpack_limit(taken[1], 3, ARRAY_HEADER)
    local id = string.sub(taken[1], -4) == 'lock' and request_id(run, task)
    local status = id and status_of(id)
    local is_granted = not id or (status and status.state == 'granted' and status.fence == fence)
    local later = is_granted and rates and take_start(rates)
    if is_granted and not later then
      state.lease = fence and locked_lease or lease
      if id then
        status.state, state.request = 'claimed', id
        set_status(id, status)
      end
      break
    elseif later then
      throttled, times = throttled or {}, times or {}
      throttled[#throttled + 1], times[#times + 1] = task, later
    end
    taken = {}
  until throttled and #throttled == MOST_THROTTLED
  if throttled then give_back(throttled, times, owner) end
  return taken
end

-- Journals a claim, and returns its assignments as one array.
local function announce(taken)
  local tasks = {}
  for position, assignment in ipairs(taken) do
    tasks[position] = select(2, cmsgpack.unpack_one(assignment, ARRAY_HEADER))
  end
  append(run, cmsgpack.pack({'claimed', lane, worker, tasks, label, code}))
  return struct.pack('>BH', 0xdc, #taken) .. table.concat(taken)
end

local function has_offers()
  local from, to = offers_on(queue)
  return redis.call('ZLEXCOUNT', key.ready(run), from, to) > 0
end

local function record_report(about)
  if event == '' then return end
  notify(run, about.owner, closes_gate or not about.is_quiet)
  local position = append(run, event)
  if closes_gate then
    redis.call('HSET', key.run(run), 'gate', position)
    about.is_open = false
  end
end

local function holdings(state, further_steps)
  return state.assignments ~= '' and {'claimed', state.assignments, clock[1], clock[2], further_steps}
    or {'wait'}
end

-- Claims attempts to run beside those that a lane still holds, and counts them all against the cap.
local function refill(state, about)
  local held, had_extra, was_busy = least, state.extra or 0, state.assignments ~= '' and 1 or 0
  local room, taken = math.min(most, about.cap - about.busy + was_busy + had_extra - held), {}
  if room > 0 and about.is_open and (generation == '' or generation == about.generation)
    and redis.call('HEXISTS', key.paused_queues(), plain_queue(queue)) == 0
    and not others_are_waiting(mode == 'refill_or_yield', true)
  then
    local throttled, times
    taken, throttled, times = take_alike(run, queue, batchable:sub(1, 4), room, batchable:sub(5))
    if #throttled > 0 then give_back(throttled, times, about.owner) end
  end
  local is_busy = math.min(held + #taken, 1)
  local extra = held + #taken - is_busy
  state.assignments = #taken > 0 and announce(taken) or is_busy == 1 and EMPTY_ARRAY or ''
  if is_busy ~= was_busy then count_busy(run, queue, digits(is_busy - was_busy)) end
  if extra ~= had_extra then redis.call('HINCRBY', key.run(run), 'extra', extra - had_extra) end
  redis.call('HSET', key.lane(lane), 'turn', digits(turn), 'orders', state.assignments, 'extra', extra)
  if #taken > 0 and event == '' then notify(run, about.owner, false) end
  return holdings(state)
end

local state, about = read_lane(lane), read_run(run)
local is_refill = mode == 'refill' or mode == 'refill_or_yield'
if not about or about.finished then
  if mode == 'keep' or is_refill then return {'revoked'} end -- Its locks are kept until it has killed its task.
  if state then close_lane(lane, state) end
  return {'closed'}
elseif not state then
  if turn > 1 then return {'revoked'} end
  state = {run = run, queue = queue, turn = 0, assignments = '', request = '', lease = lease}
  redis.call('HINCRBY', key.run(run), 'opened:' .. queue, 1)
elseif turn < state.turn then
  return {'revoked'} -- From a connection that the lane has given up on, so nobody reads this.
elseif turn > state.turn + 1 then
  revoke_lane(lane, state) -- A failover dropped some of this lane's turns.
  return {'revoked'}
elseif heeded_cancel and turn > state.turn and redis.call('HGET', key.run(run), 'stop') == '0' then
  revoke_lane(lane, state) -- Redis has lost the cancel, so the work that it cut short is lost too.
  return {'revoked'}
end

if turn == state.turn or mode == 'keep' or is_refill then
  redis.call('ZADD', key.leases(), NOW + state.lease, lane)
  if turn == state.turn then return mode == 'keep' and {'kept'} or holdings(state) end
end
if bytes > 0 then
  if (redis.call('HGET', key.run(run), 'bytes') or 0) + bytes > tonumber(limit) then return {'over'} end
  redis.call('HINCRBY', key.run(run), 'bytes', bytes)
end
call_with_list('HSET', key.values(run))
record_logs()
if mode == 'keep' then
  record_report(about)
  redis.call('HSET', key.lane(lane), 'turn', turn)
  return {'kept'}
elseif is_refill then
  record_report(about)
  return refill(state, about)
end

local was_busy = state.assignments ~= '' and 1 or 0
local refusal = generation ~= '' and generation ~= about.generation and 'outdated'
  or turn == 1 and build ~= '' and not admits_version(run, queue, worker_id, build, code) and 'mismatched'
local leaves = refusal or mode == 'close' or (turn > 1 or mode == 'yield') and others_are_waiting(false, true)
  or mode == 'yield' and others_are_waiting(true, true) and may_give_way()
  or redis.call('HEXISTS', key.paused_queues(), plain_queue(queue)) == 1
local may_claim = not (leaves or closes_gate) and about.is_open and about.busy - was_busy < about.cap
local is_chained = may_claim and claim_of_step ~= '' and about.linger and about.owner ~= ''
  and (step_deadline == '0' or NOW < tonumber(step_deadline)) and not has_offers()
if is_chained then
  append(run, CHAINED .. event .. claim_of_step)
  state.assignments = 'step' -- The lane has them.
else
  record_report(about)
  free_locks(state)
  state.lease = lease
  local taken = may_claim and claim(state, was_busy, about.owner) or {}
  state.assignments = #taken > 0 and announce(taken) or ''
end
local is_busy = state.assignments ~= '' and 1 or 0
if about.is_quiet and is_busy == 0 and event ~= '' then notify(run, about.owner, true) end
if is_busy ~= was_busy then count_busy(run, queue, digits(is_busy - was_busy)) end

if is_busy == 0 and (leaves or mode == 'last' or not about.linger or others_are_waiting(true)) then
  close_lane(lane, state)
  notify(run, about.owner, redis.call('EXISTS', key.ready(run)) == 1)
  local may_go_on = goes_on and not refusal and mode ~= 'close'
  return {refusal or 'closed', may_go_on and take_plain_lane({unpack(ARGV, read_so_far + 2)}) or nil}
end
redis.call('ZADD', key.leases(), NOW + state.lease, lane)
redis.call('HSET', key.lane(lane), 'run', run, 'queue', queue, 'turn', digits(turn),
  'orders', state.assignments, 'ticket', state.request, 'lease', state.lease)
if is_chained or is_busy == 1 and event == '' then notify(run, about.owner, is_chained and is_urgent) end
if state.steps then redis.call('HDEL', key.lane(lane), 'steps') end
return holdings(state, is_chained and state.steps or nil)
