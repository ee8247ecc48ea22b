-- include clock
-- include sub_queues
local IN_NO_CHORD = '{"headers":{"group":null,' -- How `LaneMessage.encode` starts.

-- Takes the message that a worker with these queues would take next, if a slot can act on it
-- without Celery. Choosing among sub-queues, and counting a chord's members, are left to the worker.
local function take_plain_lane(queues)
  for _, queue in ipairs(queues) do
    if redis.call('EXISTS', key.sub_queues(queue)) == 1 then return nil end
  end
  for offset = 1, #queues do -- From any of them, so that none waits for another to empty.
    local list = key.messages(queues[(clock[2] + offset) % #queues + 1])
    local message = redis.call('RPOP', list)
    if message then
      if string.sub(message, 1, #IN_NO_CHORD) == IN_NO_CHORD then return message end
      redis.call('RPUSH', list, message)
      return nil
    end
  end
end
