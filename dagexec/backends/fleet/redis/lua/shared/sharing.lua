-- What a lane claims while attempts share its slot. `local/ready_queue.py` has the same rule.
-- include rates
-- include ready
local MOST_PASSED_OVER = 256
local MOST_TAKEN_BYTES = 256 * 1024
local BEFORE_FIELDS = 3

-- Takes up to `room` offers of one kind, passing over some of other kinds, unless any offer
-- ranks before `best_rank`. Returns their assignments; and the tasks that were taken back since
-- their rates allow no start yet, with when each may try again.
local function take_alike(run, queue, kind, room, best_rank)
  local ready, from, to, start = key.ready(run), offers_on(queue)
  local taken, throttled, times, removed = {}, {}, {}, {}
  local outranking = '(' .. string.sub(from, 2) .. best_rank
  if redis.call('ZLEXCOUNT', ready, from, outranking) > 0 then return taken, throttled, times end
  local passed, size, after, rates = 0, 0, from, nil
  repeat
    local wanted = math.min(room - #removed + passed, 1000)
    local offers = redis.call('ZRANGE', ready, after, to, 'BYLEX', 'LIMIT', 0, wanted)
    for _, offer in ipairs(offers) do
      size = size + #offer
      if string.sub(offer, -4) ~= kind then
        passed = passed + 1
      else
        local assignment = string.sub(offer, start)
        local later, task
        if #removed == 0 or rates then -- Offers of one kind all have rates, or none has.
          task, _, rates = select(2, cmsgpack.unpack_limit(assignment, 3, BEFORE_FIELDS))
          later = rates and take_start(rates)
        end
        if later then
          throttled[#throttled + 1], times[#times + 1] = task, later
        else
          taken[#taken + 1] = assignment
        end
        removed[#removed + 1] = offer
      end
      after = offer
      if #removed == room or passed > MOST_PASSED_OVER or size > MOST_TAKEN_BYTES then
        wanted = -1
        break
      end
    end
    after = '(' .. after
  until #offers ~= wanted
  if passed == 0 and #removed > 0 then
    redis.call('ZREMRANGEBYLEX', ready, from, '[' .. removed[#removed])
  else
    for _, offer in ipairs(removed) do redis.call('ZREM', ready, offer) end
  end
  return taken, throttled, times
end
