-- Who is alive, what they hold, and what the whole deployment shares.

local LONGEST_STEP_MS = 600 -- Members call twice a second, so a longer silence is an outage.
local ORPHAN_MS = 600000 -- A job whose `track` is silent this long has lost it.
local CRASHES_TO_FAIL = 5 -- Producers that may die at one frame of a submitted file.
local IDLE_STREAM_SECONDS = 60
local KEPT_PROBLEMS = 20

-- Milliseconds for which Redis has been in use. Leases count these, so an outage ends none.
local function uptime()
  local time, last = now(), call('HGET', P .. 'clock', 'time')
  call('HSET', P .. 'clock', 'time', time)
  local step = math.min(math.max(time - (last or time), 0), LONGEST_STEP_MS)
  return call('HINCRBY', P .. 'clock', 'uptime', step)
end

local function free_sections(id, member, died)
  local sections, crashes = sections_of(id), nil
  for _, section in ipairs(sections) do
    if section.holder == member then
      section.holder, section.crashes = nil, (section.crashes or 0) + (died and 1 or 0)
      crashes = math.max(crashes or 0, section.crashes)
    end
  end
  if not crashes then return end
  if crashes >= CRASHES_TO_FAIL and read(id, 'location').location then
    return close(id, 'failed', 'each producer that tried it died at the same frame')
  end
  save_sections(id, sections)
  -- Jobs that die together come back at different times, so that only the cause dies again.
  offer(id, math.max(crashes - 1, 0) * (call('TIME')[2] % 20) * 100)
end

local function dismiss(member, died)
  call('ZREM', P .. 'collectors', member)
  for _, id in ipairs(call('SMEMBERS', held(member))) do
    local j = read(id, 'state', 'collector', 'producer')
    if j.collector == member then
      release_collection(id)
    elseif j.producer == member then
      release_camera(id)
    elseif j.state == 'running' then
      free_sections(id, member, died)
    end
  end
  dequeue_where(function(run) return run.memory_of == member end)
  call('DEL', held(member), P .. 'ready:' .. member, P .. 'replies:' .. member)
  call('ZREM', P .. 'alive', member)
  call('SREM', P .. 'takers', member)
end

-- Renew all of a member's leases in this shard, and end those of members that have gone.
function op.renew()
  local time = uptime()
  local new = call('ZADD', P .. 'alive', time, a.member) == 1
  for _, gone in ipairs(call('ZRANGEBYSCORE', P .. 'alive', '-inf', time - LEASE_MS)) do
    dismiss(gone, true)
  end
  local jobs = call('SMEMBERS', held(a.member))
  if a.private then
    for _, id in ipairs(jobs) do call('ZADD', P .. 'private', 'XX', time, id) end
  end
  for _, id in ipairs(call('ZRANGEBYSCORE', P .. 'private', '-inf', time - ORPHAN_MS)) do
    close(id, 'cancelled', '')
  end
  if a.takes_files then call('SADD', P .. 'takers', a.member) end
  for _, stream in ipairs(a.streams) do call('EXPIRE', stream, IDLE_STREAM_SECONDS) end
  local previews = call('ZRANGEBYSCORE', P .. 'previews', now(), '+inf')
  return { new = new, held = jobs, releases = total('releases'), previews = previews }
end

-- The rest is kept in the first shard alone.

-- Put the caller in a set, or take it out. A set forgets those who are silent.
local function enrol(name, time, present, member)
  local key = P .. name
  if present then
    call('ZADD', key, time, member or a.member)
    call('EXPIRE', key, 600)
  else
    call('ZREM', key, member or a.member)
  end
  call('ZREMRANGEBYSCORE', key, '-inf', time - LEASE_MS)
end

local function count(name, time) return call('ZCOUNT', P .. name, time - LEASE_MS, '+inf') end

local function enrol_worker(time, present)
  for _, scope in ipairs({ '', ':' .. a.host }) do
    enrol('workers' .. scope, time, present)
    enrol('spare' .. scope, time, present and a.spare)
  end
  for _, model in ipairs(a.models) do enrol('prepared:' .. model, time, present) end
end

function op.heartbeat()
  local time = uptime()
  local record = cmsgpack.pack({ time = now(), facts = a.facts })
  if call('HSET', P .. 'members', a.member, record) == 1 then
    local members = call('HGETALL', P .. 'members')
    for i = 1, #members, 2 do
      if cmsgpack.unpack(members[i + 1]).time < now() - 10 * LEASE_MS then
        call('HDEL', P .. 'members', members[i])
      end
    end
  end
  if a.role == 'worker' then
    enrol_worker(time, true)
    return { models = call('ZRANGEBYSCORE', P .. 'wanted-models', time - LEASE_MS, '+inf') }
  end
  local reply = { models = {}, workers = count('workers', time), spare = count('spare', time) }
  if #a.models > 0 then enrol('camera-producers:' .. a.host, time, true) end
  reply.cameras = count('camera-producers:' .. a.host, time) > 0
  reply.workers_here = count('workers:' .. a.host, time)
  reply.spare_here = count('spare:' .. a.host, time)
  for _, model in ipairs(a.models) do
    enrol('wanted-models', time, true, model)
    if count('prepared:' .. model, time) >= reply.workers then table.insert(reply.models, model) end
  end
  if a.peers then
    enrol('peers:' .. a.peers, time, true)
    reply.peers = call('ZRANGE', P .. 'peers:' .. a.peers, 0, -1)
  end
  return reply
end

function op.leave()
  dismiss(a.member, false)
  if call('HDEL', P .. 'members', a.member) == 0 then return end
  enrol_worker(0, false)
  if a.peers then enrol('peers:' .. a.peers, 0, false) end
end

-- Make the caller's folder the one that tracks go to, unless another is. Returns whose it is.
function op.choose_folder()
  local time, key = uptime(), P .. 'folder'
  local id, renewed, place = unpack(call('HMGET', key, 'id', 'renewed', 'place'))
  local free_at = renewed and renewed + LEASE_MS or 0
  if id ~= a.id and time < free_at + a.patience then return { chosen = false, place = place or '' } end
  call('HSET', key, 'id', a.id, 'renewed', time, 'place', a.place)
  return { chosen = true, place = a.place }
end

function op.report()
  call('LPUSH', P .. 'problems', cmsgpack.pack({ time = now(), message = a.message }))
  call('LTRIM', P .. 'problems', 0, KEPT_PROBLEMS - 1)
  call('EXPIRE', P .. 'problems', 86400)
end

-- The camera list. Each name has the time of its last change, and a camera unless it was removed.
local function listed(name)
  local packed = call('HGET', P .. 'cameras', name)
  return packed and cmsgpack.unpack(packed) or { time = 0 }
end

local function list(name, entry)
  call('HSET', P .. 'cameras', name, cmsgpack.pack(entry))
  call('SET', P .. 'cameras-edition', a.edition)
end

function op.change_camera()
  local before = listed(a.name)
  if before.edition == a.edition then return true end
  if a.camera and before.camera and not a.replace or not (a.camera or before.camera) then
    return false
  end
  list(a.name, { time = math.max(now(), before.time + 1), camera = a.camera, edition = a.edition })
  return true
end

-- Put back what the caller remembers, unless Redis has something newer.
function op.merge_cameras()
  for name, entry in pairs(a.remembered) do
    if entry.time > listed(name).time then list(name, entry) end
  end
  local all, cameras = call('HGETALL', P .. 'cameras'), {}
  for i = 1, #all, 2 do
    local entry = cmsgpack.unpack(all[i + 1])
    if entry.camera or entry.time > now() - a.removals_kept then
      table.insert(cameras, { name = all[i], time = entry.time, camera = entry.camera })
    else
      call('HDEL', P .. 'cameras', all[i])
    end
  end
  call('SET', P .. 'cameras-edition', a.edition, 'NX')
  return { edition = call('GET', P .. 'cameras-edition'), cameras = cameras }
end
