-- Comes before each role's script. A call names an operation, its shard's key prefix, and its
-- arguments as a map. Any call may come twice, since a client that lost the reply sends it again.
-- docs/architecture.md lists the keys.

local P, a = ARGV[2], cmsgpack.unpack(ARGV[3])
local call, op = redis.call, {}

local GROUP = 'workers'
local LEASE_MS = 4000 -- A member that is silent this long loses its jobs.
local UNWRITTEN = 50000 -- Frames of one job that may wait for a collector.

local function now()
  local time = call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

local function job(id) return P .. 'job:' .. id end
local function results(id) return P .. 'results:' .. id end
local function held(member) return P .. 'held:' .. member end
local function set(id, ...) call('HSET', job(id), ...) end
local function total(name) return tonumber(call('HGET', P .. 'totals', name) or 0) end

local function add_to_total(name, amount)
  if call('HINCRBY', P .. 'totals', name, amount) == 0 then call('HDEL', P .. 'totals', name) end
end

-- These fields of a job, by name.
local function read(id, ...)
  local values, fields = call('HMGET', job(id), ...), {}
  for i, name in ipairs({ ... }) do fields[name] = values[i] or nil end
  return fields
end

local function is_open(state) return state == 'waiting' or state == 'running' end

-- An empty name tells a collector to look for new jobs.
local function wake(collector, id)
  if collector then call('ZADD', P .. 'ready:' .. collector, 0, id) end
end

local function wake_collectors()
  for _, collector in ipairs(call('ZRANGE', P .. 'collectors', 0, -1)) do wake(collector, '') end
end

local function retire(stream, entry)
  redis.pcall('XACK', stream, GROUP, entry)
  return call('XDEL', stream, entry) == 1
end

-- Take a file's run off the queue, with its pixels and its share of the budget.
local function dequeue(ticket)
  local packed = call('HGET', P .. 'queued', ticket)
  if not packed then return nil end
  local run = cmsgpack.unpack(packed)
  call('HDEL', P .. 'queued', ticket)
  retire(run.stream, run.entry)
  for _, key in ipairs(run.keys) do call('UNLINK', key) end
  add_to_total('pixel_bytes', 0 - run.bytes)
  return run
end

local function dequeue_where(matches)
  local queued = call('HGETALL', P .. 'queued')
  for i = 1, #queued, 2 do
    if matches(cmsgpack.unpack(queued[i + 1])) then dequeue(queued[i]) end
  end
end

-- A file's sections: each has its `first` frame, the `next` to publish, where it must `stop`
-- (the last has no stop), and the producer that is its `holder`.
local function sections_of(id)
  local packed = call('HGET', job(id), 'sections')
  return packed and cmsgpack.unpack(packed) or {}
end

local function save_sections(id, sections) set(id, 'sections', cmsgpack.pack(sections)) end

local function offer(id, delay)
  if read(id, 'location').location then call('ZADD', P .. 'offers', now() + delay, id) end
end

-- Whatever was lost, recovery is this: one free section from the frame that the collector needs.
local function restart(id, frame, plain)
  dequeue_where(function(run) return run.job == id end)
  call('DEL', results(id))
  call('HINCRBY', job(id), 'generation', 1)
  call('HDEL', job(id), 'run_length')
  call('SREM', P .. 'splittable', id)
  set(id, 'written', frame)
  if plain then set(id, 'plain', 1) end
  save_sections(id, { { first = frame, next = frame } })
  offer(id, 0)
end

local function leave_queue(id)
  local size = read(id, 'size').size
  call('ZREM', P .. 'queue', id)
  add_to_total('waiting', -1)
  add_to_total('waiting_bytes', 0 - size)
end

-- Forget a job that has ended, so that it can be done again.
local function forget(id)
  call('DEL', job(id))
  call('ZREM', P .. 'history', id)
end

-- Make a job run, if it does not.
local function activate(id, spec, kind, private)
  local state = read(id, 'state').state
  if state == 'running' then return end
  if state == 'waiting' then leave_queue(id) else forget(id) end
  set(id, 'spec', spec, 'kind', kind, 'state', 'running', 'started', now(), 'generation', 0)
  call('HSETNX', job(id), 'submitted', now())
  call('SADD', P .. 'active', id)
  if kind == 'file' then save_sections(id, { { first = 0, next = 0 } }) end
  if private then
    call('ZADD', P .. 'private', call('HGET', P .. 'clock', 'uptime') or 0, id)
  else
    call('ZADD', P .. 'unclaimed', now(), id)
    wake_collectors()
  end
end

-- End a job, and delete all that it holds but its outcome.
local function close(id, state, problem)
  local j = read(id, 'state', 'kind', 'collector')
  if not is_open(j.state) then return false end
  if j.state == 'waiting' then leave_queue(id) end
  if j.state == 'running' then dequeue_where(function(run) return run.job == id end) end
  call('DEL', results(id), P .. 'preview:' .. id)
  call('HDEL', job(id), 'sections', 'keyframes', 'resume_state', 'location', 'collector')
  set(id, 'state', state, 'problem', problem, 'ended', now())
  for _, name in ipairs({ 'active', 'splittable' }) do call('SREM', P .. name, id) end
  for _, name in ipairs({ 'unclaimed', 'offers' }) do call('ZREM', P .. name, id) end
  if j.collector then
    call('SREM', held(j.collector), id)
    call('ZREM', P .. 'ready:' .. j.collector, id)
  end
  if call('ZREM', P .. 'private', id) == 1 or j.kind == 'camera' then
    call('EXPIRE', job(id), j.kind == 'camera' and 10 or 600)
    return true
  end
  call('ZADD', P .. 'history', now(), id)
  for _, old in ipairs(call('ZRANGE', P .. 'history', 0, -1 - KEPT_JOBS)) do forget(old) end
  call('ZADD', P .. 'intake', now(), id) -- The collector has files to tidy.
  wake_collectors()
  return true
end

-- Give a camera up. If it has an `ending`, that follows its last result.
local function release_camera(id)
  local j = read(id, 'ending', 'collector')
  call('HDEL', job(id), 'producer', 'link')
  call('SREM', P .. 'served', id)
  add_to_total('releases', 1)
  if j.ending then
    call('XADD', results(id), '*', 'end', j.ending)
    wake(j.collector, id)
  end
end

local function release_collection(id)
  call('HDEL', job(id), 'collector')
  if not call('ZSCORE', P .. 'private', id) then
    call('ZADD', P .. 'unclaimed', now(), id)
    wake_collectors()
  end
end

-- Add a camera's frames to its results. With no collector they are left out at last, and the gap
-- later gets its `dropped` rows.
local function add_capture(id, producer, capture, outcome)
  local j = read(id, 'producer', 'collector')
  if j.producer == producer and call('XLEN', results(id)) < UNWRITTEN then
    call('XADD', results(id), '*', 'capture', capture, 'outcome', outcome)
    wake(j.collector, id)
  end
end
