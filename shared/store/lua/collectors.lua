-- Collectors' leases, their reports, and the intake of submitted jobs.

local function claimed(id)
  set(id, 'collector', a.member)
  call('SADD', held(a.member), id)
  local j = read(id, 'spec', 'resume_state')
  j.id = id
  return j
end

-- Take new jobs up to an even share of the whole deployment's. `spare` is negative above it.
function op.claim_share()
  call('ZADD', P .. 'collectors', 0, a.member)
  local active = call('SCARD', P .. 'active') - call('ZCARD', P .. 'private')
  local all, collectors = active + a.active_elsewhere, call('ZCARD', P .. 'collectors')
  local rank = call('ZRANK', P .. 'collectors', a.member)
  local share = math.floor(all / collectors) + (rank < all % collectors and 1 or 0)
  local has = call('SCARD', held(a.member)) + a.held_elsewhere
  local spare = has < share and share - has or math.min(0, math.ceil(all / collectors) - has)
  local count, jobs = math.min(collectors == 1 and a.most or spare, a.most), {}
  for i, id in ipairs(count > 0 and call('ZRANGE', P .. 'unclaimed', 0, count - 1) or {}) do
    call('ZREM', P .. 'unclaimed', id)
    jobs[i] = claimed(id)
  end
  return { jobs = jobs, active = active, spare = collectors == 1 and 0 or spare - #jobs,
    intake = call('ZCARD', P .. 'intake') }
end

-- `track` claims its own jobs by name, whether or not their producer has started them.
function op.claim()
  if not read(a.id, 'state').state then activate(a.id, a.spec, a.kind, true) end
  local j = read(a.id, 'state', 'problem')
  return j.state == 'running' and claimed(a.id) or j
end

local function is_mine(id) return read(id, 'collector').collector == a.member end

-- The collector has opened the track, and needs a file's frames from `frame` on.
function op.opened()
  if not is_mine(a.id) then return end
  set(a.id, 'track', a.track)
  if read(a.id, 'kind').kind ~= 'file' or a.frame == 0 then return end
  local section = sections_of(a.id)[1]
  if section and section.next < a.frame then restart(a.id, a.frame, false) end
end

-- Whether a file's frame is with a producer or a worker, or among the results not yet read.
local function is_coming(id, frame, cursor)
  for _, section in ipairs(sections_of(id)) do
    if section.next <= frame and frame < (section.stop or math.huge) then return true end
  end
  local queued = call('HGET', P .. 'queued', id .. ':' .. frame)
  local run = queued and cmsgpack.unpack(queued)
  return run and call('XRANGE', run.stream, run.entry, run.entry)[1]
    or call('XRANGE', results(id), '(' .. cursor, '+', 'COUNT', 1)[1]
end

-- For each job: its figures, the results that are safely on disk, and the frame that it needs.
function op.report()
  local expected = {}
  for _, report in ipairs(a.reports) do
    local id = report.id
    if is_mine(id) then
      if report.figures then set(id, 'figures', report.figures) end
      if report.keep_from then
        set(id, 'written', report.written, 'resume_state', report.resume_state)
        call('XTRIM', results(id), 'MINID', report.keep_from)
      end
      if report.needs then
        if not is_coming(id, report.needs, report.cursor) then restart(id, report.needs, false) end
        table.insert(expected, { id = id, frames = tonumber(read(id, 'expected').expected or 0) })
      end
    end
  end
  return expected
end

-- A seam did not match. Returns false if the file was being decoded from its start already.
function op.decode_plainly()
  local j = read(a.id, 'plain', 'generation')
  if not is_mine(a.id) or j.generation ~= a.generation then return true end
  if j.plain then return false end
  restart(a.id, a.frame, true)
  return true
end

function op.release()
  call('SREM', held(a.member), a.id)
  if is_mine(a.id) then release_collection(a.id) end
end

-- Returns false if the job goes on: with another collector, or as a camera that was added again.
function op.finish()
  local j = read(a.id, 'state', 'collector', 'kind', 'ending', 'producer')
  if j.state ~= 'running' then return true end
  if (j.collector or a.member) ~= a.member then return false end
  local more = a.keep_from and call('XRANGE', results(a.id), a.keep_from, '+', 'COUNT', 1)[1]
  if j.kind == 'camera' and a.keep_from and (more or j.producer or not j.ending) then
    call('XTRIM', results(a.id), 'MINID', a.keep_from)
    op.release()
    return false
  end
  set(a.id, 'record', a.record, 'track', a.track)
  if not a.keep_from then set(a.id, 'skipped', 1) end -- No result of it was read.
  close(a.id, a.problem == '' and 'finished' or 'failed', a.problem)
  return true
end

-- Jobs that were submitted or have ended since a collector last looked.
function op.intake()
  if a.all then -- A folder that takes over needs its own copy of every job.
    call('ZUNIONSTORE', P .. 'intake', 3, P .. 'intake', P .. 'queue', P .. 'active', 'AGGREGATE', 'MAX')
  end
  local jobs = {}
  for i, id in ipairs(call('ZRANGE', P .. 'intake', 0, a.most - 1)) do
    jobs[i] = read(id, 'state', 'spec', 'location', 'size', 'submitted', 'number', 'problem', 'record')
    jobs[i].id = id
  end
  return jobs
end

-- The collector has dealt with these jobs as they were. One with a `record` was finished before.
function op.admit()
  for _, seen in ipairs(a.jobs) do
    local state, place = read(seen.id, 'state').state, call('ZSCORE', P .. 'intake', seen.id)
    if state ~= seen.state then
      call('ZADD', P .. 'intake', 'NX', 0, seen.id)
    elseif place then
      call('ZREM', P .. 'intake', seen.id)
      if state == 'waiting' and seen.record then
        set(seen.id, 'record', seen.record, 'track', seen.track, 'skipped', 1)
        close(seen.id, 'finished', '')
      elseif state == 'waiting' then
        call('ZADD', P .. 'queue', 'NX', call('HINCRBY', P .. 'totals', 'submissions', 1), seen.id)
      end
    end
  end
end

function op.wake() wake(a.member, '') end
