-- What `status`, `jobs` and the dashboard read.

local PREVIEW_MS = 3000 -- A camera's previews go on this long after someone asks for one.
local FIELDS = { 'spec', 'kind', 'state', 'problem', 'problem_at', 'link', 'figures', 'expected', 'size',
  'producer', 'collector', 'track', 'record', 'skipped', 'submitted', 'number', 'started', 'ended' }

function op.jobs()
  local jobs = {}
  for i, id in ipairs(a.ids) do
    local j = read(id, unpack(FIELDS))
    if j.state == 'running' and j.kind == 'file' then j.sections = sections_of(id) end
    jobs[i] = j
  end
  return { now = now(), jobs = jobs }
end

-- Each job's state, and whether a collector has yet to see it.
function op.states()
  local states = {}
  for i, id in ipairs(a.ids) do
    local state = read(id, 'state').state or ''
    states[i] = state == 'waiting' and not call('ZSCORE', P .. 'queue', id) and 'new' or state
  end
  return states
end

function op.summary()
  local first = call('ZRANGE', P .. 'queue', 0, 0)[1] or call('ZRANGE', P .. 'intake', 0, 0)[1]
  local oldest = first and read(first, 'state', 'submitted') or {}
  return {
    active = call('SCARD', P .. 'active'),
    waiting = total('waiting'),
    waiting_bytes = total('waiting_bytes'),
    waiting_since = oldest.state == 'waiting' and tonumber(oldest.submitted) or nil,
    splittable = call('SCARD', P .. 'splittable'),
    runs = call('HLEN', P .. 'queued'),
    pixel_bytes = total('pixel_bytes'),
  }
end

function op.now() return now() end

function op.count_ended() return call('ZCOUNT', P .. 'history', a.since, '+inf') end

function op.members()
  return { now = now(), lease = LEASE_MS, members = call('HVALS', P .. 'members'),
    problems = call('LRANGE', P .. 'problems', 0, -1) }
end

function op.preview()
  if read(a.id, 'state').state ~= 'running' then return nil end
  call('ZREMRANGEBYSCORE', P .. 'previews', '-inf', now())
  call('ZADD', P .. 'previews', now() + PREVIEW_MS, a.id)
  call('PEXPIRE', P .. 'previews', PREVIEW_MS)
  return call('GET', P .. 'preview:' .. a.id) or nil
end
