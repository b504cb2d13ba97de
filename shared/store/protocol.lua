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
  call('HSET', QUEUED, entry, cmsgpack.pack({ id, key, bytes }))
  call('INCRBY', BYTES, bytes)
  call('HINCRBY', job(id), 'queued', 1)
  return entry
end

-- Take a file's run off the queue, with its pixels and its share of the budget.
local function dequeue(entry)
  retire(FRAMES, entry)
  local record = call('HGET', QUEUED, entry)
  if not record then return nil end
  local id, key, bytes = unpack(cmsgpack.unpack(record))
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
    if cmsgpack.unpack(queued[i + 1])[1] == id then dequeue(queued[i]) end
  end
end

-- Move a camera's oldest frame to its results, so that results are always in frame order.
local function pass_on(id, frame, outcome)
  local head, key = frame[2][2], frame[2][4]
  call('XDEL', waiting(id), frame[1])
  if outcome ~= '' and count(id, 'preview_until') > now and call('EXISTS', key) == 1 then
    call('RENAME', key, preview(id))
    call('PEXPIRE', preview(id), PREVIEW_MS)
    set(id, 'preview_run', head, 'preview_outcome', outcome)
  elseif key ~= '' then
    call('DEL', key)
  end
  if outcome == '' and frame[2][6] == '1' then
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
    if left <= WAITING and age(frame[1]) <= STALE_MS and frame[2][6] == '1' then break end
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

-- Jobs

-- End a job and delete all that it holds but its outcome.
function op.close(id, state, problem)
  if not running(id) then return 0 end
  set(id, 'state', state, 'problem', problem)
  dequeue_all(id)
  drop_waiting(id)
  call('DEL', results(id), waiting(id), preview(id))
  if get(id, 'rows') then call('DEL', get(id, 'rows')) end
  call('SREM', JOBS, id)
  release_model(get(id, 'model'))
  call('PEXPIRE', job(id), get(id, 'producer') and 1 or LINGER_MS)
  return 1
end

function op.forget(id)
  if not running(id) then call('DEL', job(id)) end
end

function op.register(id, spec, model, model_bytes, expected, private, token)
  if model_bytes ~= '' then call('HSETNX', MODELS, model, model_bytes) end
  if call('HEXISTS', MODELS, model) == 0 then return 'no model' end
  op.forget(id)
  if token ~= '' then
    local before = get(id, 'producer')
    if not lease(id, 'producer', token) then
      release_model(model)
      return 'taken'
    end
    if before ~= token then drop_waiting(id) end
    call('HDEL', job(id), 'ended')
  end
  local old_model = get(id, 'model')
  set(id, 'spec', spec, 'model', model, 'expected', expected, 'private', private)
  set(id, 'state', 'running', 'seen', now)
  call('SADD', JOBS, id)
  if old_model then release_model(old_model) end
  return 'ok'
end

-- Where a file's producer stands: state, next frame wanted, whether there is room, and more.
function op.progress(id, bytes, budget)
  local state = get(id, 'state')
  if not state then return { 'missing', 0, 0, 0, 0, '' } end
  set(id, 'seen', now)
  local used = tonumber(call('GET', BYTES) or 0)
  local published, written = count(id, 'published'), count(id, 'written')
  local room = (used == 0 or used + bytes <= tonumber(budget)) and published - written < UNWRITTEN
  return { state, published, written, room and 1 or 0, count(id, 'ended'), get(id, 'problem') or '' }
end

-- A run is taken only if it is the next one wanted, so a repeat or a second producer adds nothing.
function op.publish(id, first, frames, head, key, bytes, budget)
  -- A repeat has just stored the pixels again under the key of the run that it repeats.
  if key ~= '' and get(id, 'last_key') == key and call('HEXISTS', QUEUED, get(id, 'last')) == 1 then
    return get(id, 'last')
  end
  local state, published, _, room = unpack(op.progress(id, bytes, budget))
  if state ~= 'running' or published ~= tonumber(first) or room == 0 then
    if key ~= '' then call('DEL', key) end
    return false
  end
  local entry = enqueue(id, head, key, bytes)
  set(id, 'published', first + frames, 'last', entry, 'last_key', key)
  return entry
end

-- The slots of shared memory bound these runs, so they take nothing from the budget.
function op.publish_ahead(id, first, head)
  return running(id) and first - count(id, 'written') < UNWRITTEN and enqueue(id, head, '', 0)
end

function op.want_from(id, frame)
  set(id, 'published', frame)
  call('HDEL', job(id), 'ended')
end

function op.retract(id)
  dequeue_all(id)
  call('XADD', results(id), '*', 'retract', '')
  op.want_from(id, count(id, 'written'))
end

function op.publish_end(id, frames, message)
  if not running(id) or get(id, 'ended') then return end
  if get(id, 'producer') then
    drop_waiting(id)
  elseif count(id, 'published') < tonumber(frames) then
    return
  end
  call('XADD', results(id), '*', 'end', message)
  set(id, 'ended', 1)
end

-- Cameras

function op.publish_live(id, token, head, key, decoded)
  if not running(id) or get(id, 'producer') ~= token or get(id, 'ended') then
    if key ~= '' then call('DEL', key) end
    return 0
  end
  call('XADD', waiting(id), '*', 'run', head, 'pixels', key, 'decoded', decoded)
  return advance(id)
end

function op.keep_camera(id, token, link, problem)
  if not running(id) then return 'missing' end
  if get(id, 'producer') ~= token then return 'taken' end
  set(id, 'producer_until', now + LEASE_MS, 'link', link, 'problem', problem, 'seen', now)
  advance(id)
  return 'ok'
end

function op.release(id, role, token)
  if get(id, role) == token then set(id, role .. '_until', 0) end
end

-- The camera list, after putting back what the caller remembers from before Redis restarted.
function op.sync_cameras(known_epoch, new_epoch, ...)
  call('SET', P .. 'epoch', new_epoch, 'NX')
  local epoch, remembered = call('GET', P .. 'epoch'), { ... }
  if epoch ~= known_epoch then
    for i = 1, #remembered, 2 do call('HSETNX', CAMERAS, remembered[i], remembered[i + 1]) end
  end
  return { epoch, call('HGETALL', CAMERAS) }
end

function op.remove_camera(name, id)
  local removed = call('HDEL', CAMERAS, name)
  -- A producer that holds the camera ends its job in order; without one, nobody else would.
  if removed == 1 and count(id, 'producer_until') <= now then op.close(id, 'cancelled', '') end
  return removed
end

function op.preview(id)
  if not running(id) then return end
  set(id, 'preview_until', now + PREVIEW_MS)
  local pixels = call('GET', preview(id))
  if pixels then return { get(id, 'preview_run'), get(id, 'preview_outcome'), pixels } end
end

-- How many producers serve one set of cameras.
function op.count_peers(cameras, token)
  local key = P .. 'peers:' .. cameras
  call('ZADD', key, now, token)
  call('ZREMRANGEBYSCORE', key, 0, now - LEASE_MS)
  call('PEXPIRE', key, LEASE_MS)
  return call('ZCARD', key)
end

-- Workers

function op.create_groups()
  for _, stream in ipairs({ LIVE, FRAMES }) do
    local reply = redis.pcall('XGROUP', 'CREATE', stream, GROUP, '0', 'MKSTREAM')
    if reply.err and not string.find(reply.err, 'BUSYGROUP') then return reply end
  end
end

-- Only the first outcome of a run counts, so a worker that was taken for dead changes nothing.
function op.settle(entry, head, outcome)
  local id = dequeue(entry)
  if id then call('XADD', results(id), '*', 'run', head, 'outcome', outcome) end
end

function op.discard(entry) dequeue(entry) end

-- A run that cannot be read has no frame numbers to give rows to, so its job fails.
function op.reject(entry, problem)
  local id = dequeue(entry)
  if id then op.close(id, 'failed', problem) end
end

function op.reclaim(worker)
  op.create_groups()
  local cursor = '0-0'
  repeat
    local page = call('XAUTOCLAIM', FRAMES, GROUP, worker, SILENT_MS, cursor, 'COUNT', 1)
    cursor = page[1]
    for _, deleted in ipairs(page[3]) do dequeue(deleted) end
    local entry = page[2][1]
    if entry then
      return { entry[1], entry[2], call('XPENDING', FRAMES, GROUP, entry[1], entry[1], 1)[1][4] }
    end
  until cursor == '0-0'
end

function op.keep_run(worker, entry)
  if redis.pcall('XPENDING', FRAMES, GROUP, entry, entry, 1, worker)[1] then
    call('XCLAIM', FRAMES, GROUP, worker, 0, entry, 'JUSTID')
  end
end

-- Arguments: entry, job, entry, job, ...
function op.begin_turns(...)
  local turns, reply = { ... }, {}
  for i = 1, #turns, 2 do
    local entry, id = turns[i], turns[i + 1]
    if get(id, 'turn') == entry then
      local frames = call('XRANGE', waiting(id), '-', '+', 'COUNT', WAITING)
      set(id, 'taken', #frames)
      table.insert(reply, { entry, id, get(id, 'memory') or '', frames })
    else
      retire(LIVE, entry)
    end
  end
  return reply
end

-- Arguments: packed [entry, job, memory, outcomes] lists. Returns the turns that now wait.
function op.end_turns(...)
  for _, packed in ipairs({ ... }) do
    local entry, id, memory, outcomes = unpack(cmsgpack.unpack(packed))
    if get(id, 'turn') == entry then
      set(id, 'memory', memory)
      end_turn(id, outcomes)
      advance(id)
    end
  end
  return call('XLEN', LIVE)
end

-- Collectors

function op.unclaimed()
  local found = {}
  for _, id in ipairs(call('SMEMBERS', JOBS)) do
    if not running(id) then
      call('SREM', JOBS, id)
    elseif get(id, 'private') == '1' and now - count(id, 'seen') > ORPHAN_MS then
      op.close(id, 'cancelled', '')
    elseif count(id, 'collector_until') <= now then
      table.insert(found, get(id, 'spec'))
    end
  end
  return found
end

-- A private job has one collector, which must also hear of it if it has already failed.
function op.claim(id, token)
  if get(id, 'state') and get(id, 'private') == '1' or running(id) and lease(id, 'collector', token) then
    set(id, 'collector', token)
    return { get(id, 'stitch') or '', count(id, 'expected') }
  end
end

-- Renew a collector's lease. `frame` is the next one it needs, having read up to `cursor`.
function op.hold(id, token, frame, cursor)
  local state, holder = get(id, 'state'), get(id, 'collector')
  if state ~= 'running' then return { state or 'missing', get(id, 'problem') or '' } end
  if holder ~= token then return { holder and 'taken' or 'missing', '' } end
  lease(id, 'collector', token)
  frame = tonumber(frame)
  if not get(id, 'producer') then
    if count(id, 'queued') > 0 and call('XLEN', FRAMES) < call('HLEN', QUEUED) then
      for _, entry in ipairs(call('HKEYS', QUEUED)) do
        if not call('XRANGE', FRAMES, entry, entry)[1] then dequeue(entry) end
      end
    end
    local published = count(id, 'published')
    local nothing_coming = count(id, 'queued') == 0
      and not call('XRANGE', results(id), '(' .. cursor, '+', 'COUNT', 1)[1]
    -- The collector is ahead after Redis restarts, and behind if frames were lost anywhere.
    if frame > published or frame < count(id, 'written') or nothing_coming and frame < published then
      op.want_from(id, frame)
      set(id, 'written', frame)
    end
  end
  return { 'running', '' }
end

-- The rest of the arguments are results that are safely on disk.
function op.acknowledge(id, token, written, figures, stitch, ...)
  if not running(id) or get(id, 'collector') ~= token then return end
  set(id, 'written', written, 'figures', figures, 'stitch', stitch)
  for _, entry in ipairs({ ... }) do call('XDEL', results(id), entry) end
end

function op.finish(id, token, state, problem)
  if get(id, 'collector') == token then op.close(id, state, problem) end
end

-- Arguments after the token: packed [job, source name, rows] lists.
function op.announce(token, ...)
  for _, packed in ipairs({ ... }) do
    local id, name, rows = unpack(cmsgpack.unpack(packed))
    if running(id) and get(id, 'collector') == token then
      local key = P .. 'rows:' .. name
      set(id, 'rows', key)
      for _, row in ipairs(rows) do call('XADD', key, 'MAXLEN', '~', KEPT_ROWS, '*', 'row', row) end
    end
  end
end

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

function op.attend(member, facts)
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

return op[ARGV[1]](unpack(ARGV, 3))
