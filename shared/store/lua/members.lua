-- Members

function op.report(problem)
  call('LPUSH', PROBLEMS, cmsgpack.pack({ now, problem }))
  call('LTRIM', PROBLEMS, 0, KEPT_PROBLEMS - 1)
  call('EXPIRE', PROBLEMS, 86400)
end

function op.leave(member)
  call('HDEL', MEMBERS, member)
  for _, stream in ipairs({ LIVE, FRAMES }) do
    -- Deleting a consumer would also forget its pending entries.
    local held = redis.pcall('XPENDING', stream, GROUP, '-', '+', 1, member)
    if not held.err and #held == 0 then call('XGROUP', 'DELCONSUMER', stream, GROUP, member) end
  end
end

local function present_members(forget_after)
  local members, present = call('HGETALL', MEMBERS), {}
  for i = 1, #members, 2 do
    local silence = now - cmsgpack.unpack(members[i + 1])[1]
    if silence <= LEASE_MS then table.insert(present, members[i + 1]) end
    if silence > forget_after then op.leave(members[i]) end
  end
  return present
end

function op.heartbeat(member, facts)
  local new = call('HSET', MEMBERS, member, cmsgpack.pack({ now, facts }))
  if new == 1 then present_members(LINGER_MS) end
end

function op.snapshot()
  local jobs = {}
  for _, id in ipairs(call('SMEMBERS', JOBS)) do
    table.insert(jobs, call('HMGET', job(id), 'spec', 'link', 'problem', 'written',
      'expected', 'figures', 'producer_until', 'collector_until', 'seen'))
  end
  return { now, jobs, present_members(LINGER_MS), call('LRANGE', PROBLEMS, 0, -1),
    call('XLEN', FRAMES), tonumber(call('GET', BYTES) or 0), call('XLEN', LIVE) }
end
