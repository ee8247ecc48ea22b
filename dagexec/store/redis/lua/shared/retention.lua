-- Applies a command such as EXPIRE or PERSIST to every key that outlasts a run's end.
local function for_kept_keys(run, command, ...)
  local names = {
    key.run(run), key.graph(run), key.journal(run), key.values(run), key.logs(run),
    key.log_index(run),
  }
  local submission = redis.call('HGET', key.run(run), 'key')
  if submission then table.insert(names, key.submission(submission)) end
  for _, name in ipairs(names) do redis.call(command, name, ...) end
end
