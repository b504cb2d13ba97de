-- The queue of files, their sections, and their runs.

local PAGE = 32 -- Waiting jobs shown to a producer at once.
local UNCLAIMED = 16 -- No more files are started while this many have no collector.
local DECLINED_MS = 5000 -- For a producer that can read the file to start, or come back.

-- A job waits in the intake until a collector has a copy of it on disk.
function op.submit()
  local added, time = {}, now()
  for _, new in ipairs(a.jobs) do
    local j = read(new.id, 'state', 'location')
    if not j.state or not (is_open(j.state) or a.only_missing) then
      forget(new.id)
      set(new.id, 'spec', new.spec, 'kind', 'file', 'state', 'waiting', 'size', new.size)
      set(new.id, 'location', new.location, 'submitted', new.submitted or time, 'number', new.number)
      call('ZADD', P .. 'intake', call('HINCRBY', P .. 'totals', 'submissions', 1), new.id)
      add_to_total('waiting', 1)
      add_to_total('waiting_bytes', new.size)
      table.insert(added, new.id)
    elseif j.state == 'running' and not j.location then -- Its `produce` may have been stopped.
      set(new.id, 'location', new.location)
      call('ZADD', P .. 'intake', 0, new.id)
      offer(new.id, 0)
    end
  end
  wake_collectors()
  return added
end

function op.start()
  if not (a.private and read(a.id, 'state').state) then activate(a.id, a.spec, 'file', a.private) end
  set(a.id, 'size', a.size)
  call('SADD', held(a.member), a.id)
end

local function describe(id)
  local j = read(id, 'state', 'spec', 'location', 'generation', 'plain', 'splittable', 'run_length')
  j.id, j.sections = id, sections_of(id)
  return j
end

function op.describe()
  local jobs = {}
  for i, id in ipairs(a.ids) do
    jobs[i] = describe(id)
    if not is_open(jobs[i].state) then call('SREM', held(a.member), id) end
  end
  return jobs
end

-- What a producer could do: jobs with a free section, waiting jobs, and jobs that can be split.
function op.look()
  local reply = { offered = {}, waiting = {}, splittable = {} }
  for i, id in ipairs(call('ZRANGEBYSCORE', P .. 'offers', '-inf', now())) do
    reply.offered[i] = describe(id)
  end
  if call('ZCARD', P .. 'unclaimed') < UNCLAIMED then
    local page = call('ZRANGEBYSCORE', P .. 'queue', '(' .. a.after, '+inf', 'WITHSCORES',
      'LIMIT', 0, a.declining and PAGE or 1)
    for i = 1, #page, 2 do
      table.insert(reply.waiting, describe(page[i]))
      reply.waiting[#reply.waiting].place = tonumber(page[i + 1])
    end
  end
  if #reply.waiting == 0 then
    for i, id in ipairs(call('SRANDMEMBER', P .. 'splittable', PAGE)) do
      reply.splittable[i] = describe(id)
    end
  end
  return reply
end

local function granted(id, section)
  section.holder, section.lease = a.member, a.lease
  call('SADD', held(a.member), id)
  call('HDEL', job(id), 'problem', 'declined_at')
  return { first = section.next, plain = read(id, 'plain').plain }
end

-- The caller's section, and all of the job's.
local function leased()
  local sections = sections_of(a.id)
  for index, section in ipairs(sections) do
    if section.holder == a.member and section.lease == a.lease then return section, sections, index end
  end
  return nil, sections
end

function op.lease()
  local j = read(a.id, 'state', 'spec')
  if j.state == 'waiting' then activate(a.id, j.spec, 'file', false) end
  local taken, sections = leased()
  local left = false
  for _, section in ipairs(sections) do
    if not section.holder then left, taken = taken and true, taken or section end
  end
  if not left then call('ZREM', P .. 'offers', a.id) end
  if not taken then return nil end
  local reply = granted(a.id, taken)
  save_sections(a.id, sections)
  return reply
end

-- Take over the frames from `at` to the end of the section that has them.
function op.split()
  if read(a.id, 'generation').generation ~= a.generation then return nil end
  local mine, sections = leased()
  if mine then return granted(a.id, mine) end
  for index, section in ipairs(sections) do
    if section.next < a.at and a.at < (section.stop or math.huge) then
      mine = { first = a.at, next = a.at, stop = section.stop }
      section.stop = a.at
      table.insert(sections, index + 1, mine)
      local reply = granted(a.id, mine)
      save_sections(a.id, sections)
      return reply
    end
  end
end

function op.stop_splitting()
  call('HDEL', job(a.id), 'splittable')
  call('SREM', P .. 'splittable', a.id)
end

function op.save_keyframes()
  if read(a.id, 'state').state == 'running' then set(a.id, 'keyframes', a.keyframes) end
end

-- The caller cannot read the file. The job fails once that is true of every producer.
function op.decline()
  local j = read(a.id, 'state', 'declined_at')
  if not is_open(j.state) then return end
  set(a.id, 'declined:' .. a.member, 1)
  for _, section in ipairs(sections_of(a.id)) do
    if section.holder then return end
  end
  for _, taker in ipairs(call('SMEMBERS', P .. 'takers')) do
    if call('HEXISTS', job(a.id), 'declined:' .. taker) == 0 then return end
  end
  local problem = 'no producer can read it: ' .. a.cause
  if j.declined_at and now() - j.declined_at > DECLINED_MS then
    close(a.id, 'failed', problem)
  else
    set(a.id, 'problem', problem, 'declined_at', j.declined_at or now())
  end
end

function op.holds() return leased() ~= nil end

function op.has_room()
  local used = total('pixel_bytes')
  return used == 0 or used + a.bytes <= a.budget
end

local function end_section(sections, index)
  table.remove(sections, index)
  save_sections(a.id, sections)
  for _, other in ipairs(sections) do
    if other.holder == a.member then return end
  end
  if not a.given then call('SREM', held(a.member), a.id) end
end

-- A run is taken only if it is the next of the caller's section, so a repeat adds nothing.
function op.publish()
  local section, sections, index = leased()
  local j = read(a.id, 'generation', 'written', 'run_length', 'plain', 'location')
  local ticket, after = a.id .. ':' .. a.first, a.first + a.frames
  local queued = call('HGET', P .. 'queued', ticket)
  if queued and cmsgpack.unpack(queued).pixels == a.pixels then
    return { ticket = ticket, more = section ~= nil }
  end
  if not section or section.next ~= a.first then
    return { more = section and section.next == after }
  end
  if after > (section.stop or math.huge) then -- The frame size changed, and the runs with it.
    restart(a.id, tonumber(j.written or 0), true)
    return {}
  end
  if a.first - (j.written or 0) >= UNWRITTEN then return { wait = true } end
  dequeue(ticket)
  local entry = call('XADD', a.stream, '*', 'ticket', ticket, 'run', a.run, 'pixels', a.pixels)
  call('HSET', P .. 'queued', ticket, cmsgpack.pack({
    job = a.id, generation = j.generation, stream = a.stream, entry = entry, pixels = a.pixels,
    keys = a.keys, bytes = a.bytes, memory_of = #a.keys == 0 and a.member or nil,
  }))
  add_to_total('pixel_bytes', a.bytes)
  if not j.run_length then
    set(a.id, 'run_length', a.run_length, 'expected', a.expected)
    if a.splittable and not j.plain then
      set(a.id, 'splittable', 1)
      if j.location then call('SADD', P .. 'splittable', a.id) end
    end
  end
  section.next, section.crashes = after, nil
  if after == section.stop then end_section(sections, index) else save_sections(a.id, sections) end
  return { ticket = ticket, more = after ~= section.stop }
end

-- The caller has met the end of the file, or cannot read on.
function op.publish_end()
  local section, sections, index = leased()
  if not section then return end
  local j = read(a.id, 'generation', 'written', 'collector', 'plain')
  if section.stop or a.doubtful and not j.plain then
    return restart(a.id, tonumber(j.written or 0), true)
  end
  call('XADD', results(a.id), '*', 'end', a.message, 'generation', j.generation)
  wake(j.collector, a.id)
  end_section(sections, index)
end

-- Free the caller's section, if it has left it unfinished.
function op.release()
  local section, sections = leased()
  if not section then return end
  section.holder = nil
  save_sections(a.id, sections)
  offer(a.id, 0)
end

function op.withdraw()
  for _, ticket in ipairs(a.tickets) do dequeue(ticket) end
end

function op.cancel() return close(a.id, 'cancelled', '') end

function op.forget()
  if not is_open(read(a.id, 'state').state) then forget(a.id) end
end
