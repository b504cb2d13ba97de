-- Cameras' leases, and their frames on the way to workers.

local HELD_MS = 250 -- A worker that has had a camera's frames this long is taken for dead.

-- Lease each of these cameras that no other producer has. Returns those that the caller has.
function op.take()
  local taken = {}
  for _, camera in ipairs(a.cameras) do
    local id = camera.id
    if (read(id, 'producer').producer or a.member) == a.member then
      activate(id, camera.spec, 'camera', camera.private)
      set(id, 'spec', camera.spec, 'producer', a.member)
      call('HDEL', job(id), 'ending')
      call('SADD', held(a.member), id)
      call('SADD', P .. 'served', id)
      table.insert(taken, id)
    end
  end
  return taken
end

function op.release()
  call('SREM', held(a.member), a.id)
  if read(a.id, 'producer').producer ~= a.member then return end
  if a.ending then set(a.id, 'ending', a.ending) end
  release_camera(a.id)
end

-- End a camera's job once no producer has it. Its results stay for a collector to write.
function op.finish()
  local j = read(a.id, 'state', 'producer')
  if j.state ~= 'running' then return end
  set(a.id, 'ending', a.ending)
  if not j.producer then release_camera(a.id) end
end

function op.show_links()
  for _, link in ipairs(a.links) do
    if read(link.id, 'producer').producer == a.member then
      set(link.id, 'link', link.state, 'problem', link.problem, 'problem_at', now() - link.problem_age)
    end
  end
end

-- One round of a producer: collect the workers' replies, withdraw overdue messages, write the
-- frames that it has dropped, and queue new messages.
function op.exchange()
  local reply = { lost = {}, withdrawn = {}, entries = {} }
  if #a.jobs > 0 then
    for i, has in ipairs(call('SMISMEMBER', held(a.member), unpack(a.jobs))) do
      if has == 0 then table.insert(reply.lost, a.jobs[i]) end
    end
    if #reply.lost > 0 then return reply end
  end
  for _, dropped in ipairs(a.dropped) do add_capture(dropped.job, a.member, dropped.capture, '') end
  reply.replies = call('LPOP', P .. 'replies:' .. a.member, 1000) or {}
  for _, late in ipairs(a.overdue) do
    local pending = redis.pcall('XPENDING', late.stream, GROUP, late.entry, late.entry, 1)[1]
    local _, _, idle = unpack(pending or {})
    if not idle or idle > HELD_MS then
      retire(late.stream, late.entry)
      table.insert(reply.withdrawn, late.number)
    end
  end
  for i, message in ipairs(a.messages) do
    reply.entries[i] = call('XADD', message.stream, '*', 'turns', message.turns)
  end
  return reply
end
