-- Every change to Redis that takes more than one command. ARGV: operation, key prefix, arguments.
-- Each operation may be sent twice, because a client that lost the reply sends it again.
-- docs/architecture.md lists the keys.

local P = ARGV[2]
local FRAMES, LIVE, GROUP = P .. 'frames', P .. 'live', 'workers'
local JOBS, MODELS, MEMBERS, PROBLEMS = P .. 'jobs', P .. 'models', P .. 'members', P .. 'problems'
local DROPS = P .. 'drops'
local QUEUED, BYTES, CAMERAS = P .. 'queued', P .. 'queued-bytes', P .. 'cameras'

local LEASE_MS = 4000 -- Renewed each second, so three renewals may be late.
local SILENT_MS = 3000 -- A worker reports each second; after this its run goes to another.
local LINGER_MS = 30000 -- An ended job waits this long for its producer to read the outcome.
local ORPHAN_MS = 600000 -- A private job whose `track` is silent this long has lost it.
local UNWRITTEN = 50000 -- Results of one job that may wait for a collector: about 10 MB.
local STALE_MS = 200 -- A camera's frame that has waited this long is dropped.
local TURN_MS = 250 -- A worker that holds a camera's frames this long is taken for dead.
local WAITING = 8 -- A camera's frames that may wait. RING in shared_memory.py is over twice this.
local PREVIEW_MS = 3000 -- A camera's last frame is kept this long after someone asks to see it.
local DROPS_MS = 10000 -- How long a frame that workers had no time for stays counted.
local KEPT_ROWS, KEPT_PROBLEMS = 2000, 20

local call = redis.call
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- A stream entry's fields by name.
local function fields_of(entry)
  local named, flat = {}, entry[2]
  for i = 1, #flat, 2 do named[flat[i]] = flat[i + 1] end
  return named
end

local function job(id) return P .. 'job:' .. id end
local function results(id) return P .. 'results:' .. id end
local function waiting(id) return P .. 'waiting:' .. id end
local function preview(id) return P .. 'preview:' .. id end
local function get(id, field) return call('HGET', job(id), field) end
local function count(id, field) return tonumber(get(id, field) or 0) end
local function set(id, ...) call('HSET', job(id), ...) end
local function age(entry) return now - tonumber(string.match(entry, '^%d+')) end
local function running(id) return get(id, 'state') == 'running' end

local function retire(stream, entry)
  redis.pcall('XACK', stream, GROUP, entry)
  call('XDEL', stream, entry)
end

-- Take or renew the lease on one role in a job.
local function lease(id, role, token)
  if get(id, role) ~= token and count(id, role .. '_until') > now then return false end
  set(id, role, token, role .. '_until', now + LEASE_MS)
  return true
end

local function enqueue(id, head, key, bytes)
  local entry = call('XADD', FRAMES, '*', 'run', head, 'pixels', key)
  call('HSET', QUEUED, entry, cmsgpack.pack({ job = id, key = key, bytes = bytes }))
  call('INCRBY', BYTES, bytes)
  call('HINCRBY', job(id), 'queued', 1)
  return entry
end

-- Take a file's run off the queue, with its pixels and its share of the budget.
local function dequeue(entry)
  retire(FRAMES, entry)
  local record = call('HGET', QUEUED, entry)
  if not record then return nil end
  record = cmsgpack.unpack(record)
  local id, key, bytes = record.job, record.key, record.bytes
  call('HDEL', QUEUED, entry)
  if key ~= '' then call('DEL', key) end
  if call('EXISTS', QUEUED) == 1 then call('DECRBY', BYTES, bytes) else call('DEL', BYTES) end
  if running(id) then
    call('HINCRBY', job(id), 'queued', -1)
    return id
  end
end

local function dequeue_all(id)
  local queued = count(id, 'queued') > 0 and call('HGETALL', QUEUED) or {}
  for i = 1, #queued, 2 do
    if cmsgpack.unpack(queued[i + 1]).job == id then dequeue(queued[i]) end
  end
end

-- Move a camera's oldest frame to its results, so that results are always in frame order.
local function pass_on(id, frame, outcome)
  local fields = fields_of(frame)
  local head, key = fields.run, fields.pixels
  call('XDEL', waiting(id), frame[1])
  if outcome ~= '' and count(id, 'preview_until') > now and call('EXISTS', key) == 1 then
    call('RENAME', key, preview(id))
    call('PEXPIRE', preview(id), PREVIEW_MS)
    set(id, 'preview_run', head, 'preview_outcome', outcome)
  elseif key ~= '' then
    call('DEL', key)
  end
  if outcome == '' and fields.decoded == '1' then
    -- Dropping keeps the backlog short, so an autoscaler needs this stream's length as well.
    call('XADD', DROPS, 'MINID', now - DROPS_MS, '*', 'job', id)
    call('PEXPIRE', DROPS, DROPS_MS)
  end
  -- With no collector the frame is left out; the gap later gets its `dropped` rows.
  if call('XLEN', results(id)) < UNWRITTEN then
    call('XADD', results(id), '*', 'run', head, 'outcome', outcome)
  end
end

-- End a worker's turn at a camera. Frames without an outcome are dropped.
local function end_turn(id, outcomes)
  local turn, taken = get(id, 'turn'), count(id, 'taken')
  if turn then retire(LIVE, turn) end
  if taken > 0 then
    for i, frame in ipairs(call('XRANGE', waiting(id), '-', '+', 'COUNT', taken)) do
      pass_on(id, frame, outcomes[i] or '')
    end
  end
  call('HDEL', job(id), 'turn', 'taken')
end

-- Keep a camera moving: give up on a late worker, drop old frames, and queue for the next turn.
-- A camera has one turn in the queue at most, so cameras are served in rotation.
local function advance(id)
  local turn = get(id, 'turn')
  if turn and call('XLEN', waiting(id)) > 2 * WAITING then
    end_turn(id, {})
  elseif turn and age(turn) > TURN_MS then
    local held = redis.pcall('XPENDING', LIVE, GROUP, turn, turn, 1)[1]
    if held and held[3] > TURN_MS or not call('XRANGE', LIVE, turn, turn)[1] then
      end_turn(id, {})
    end
  end
  if count(id, 'taken') > 0 then return call('XLEN', waiting(id)) end
  local frames = call('XRANGE', waiting(id), '-', '+')
  local left = #frames
  for _, frame in ipairs(frames) do
    if left <= WAITING and age(frame[1]) <= STALE_MS and fields_of(frame).decoded == '1' then break end
    pass_on(id, frame, '')
    left = left - 1
  end
  if left > 0 and not get(id, 'turn') then set(id, 'turn', call('XADD', LIVE, '*', 'job', id)) end
  return left
end

local function drop_waiting(id)
  set(id, 'taken', call('XLEN', waiting(id)))
  end_turn(id, {})
end

local function release_model(model)
  for _, other in ipairs(call('SMEMBERS', JOBS)) do
    if get(other, 'model') == model then return end
  end
  call('HDEL', MODELS, model)
end

local op = {}
