-- What workers take from the streams, and hand in.

local SILENT_MS = 3000 -- A worker renews its run twice a second; after this another gets it.
local IDLE_STREAM_SECONDS = 60
local PREVIEW_MS = 3000

function op.create_groups()
  for _, stream in ipairs(a.streams) do
    local reply = redis.pcall('XGROUP', 'CREATE', stream, GROUP, '0', 'MKSTREAM')
    if reply.err and not string.find(reply.err, 'BUSYGROUP') then return error(reply) end
  end
end

-- Keep the streams in use from expiring, and forget workers that have long gone.
function op.tidy()
  for _, stream in ipairs(a.streams) do
    call('EXPIRE', stream, IDLE_STREAM_SECONDS)
    for _, flat in ipairs(redis.pcall('XINFO', 'CONSUMERS', stream, GROUP)) do
      local consumer = {}
      for i = 1, #flat, 2 do consumer[flat[i]] = flat[i + 1] end
      if consumer.pending == 0 and consumer.idle > 1000 * IDLE_STREAM_SECONDS then
        call('XGROUP', 'DELCONSUMER', stream, GROUP, consumer.name)
      end
    end
  end
end

-- A run whose worker has fallen silent.
function op.reclaim()
  for _, stream in ipairs(a.streams) do
    local cursor = '0-0'
    repeat
      local page = redis.pcall('XAUTOCLAIM', stream, GROUP, a.member, SILENT_MS, cursor, 'COUNT', 1)
      if page.err then break end
      local following, claimed = unpack(page)
      if claimed[1] then
        local entry, fields = unpack(claimed[1])
        local _, _, _, tries = unpack(call('XPENDING', stream, GROUP, entry, entry, 1)[1])
        return { stream = stream, entry = entry, fields = fields, tries = tries }
      end
      cursor = following
    until cursor == '0-0'
  end
end

function op.keep()
  if redis.pcall('XPENDING', a.stream, GROUP, a.entry, a.entry, 1, a.member)[1] then
    call('XCLAIM', a.stream, GROUP, a.member, 0, a.entry, 'JUSTID')
  end
end

-- Delete a run, and hand in its outcome or fail its job. With neither, it is published again if
-- it is still needed. Only the first outcome counts, so a worker taken for dead changes nothing.
function op.settle()
  local queued = call('HGET', P .. 'queued', a.ticket)
  local run = queued and cmsgpack.unpack(queued).entry == a.entry and dequeue(a.ticket)
  retire(a.stream, a.entry)
  if run and a.problem then
    close(run.job, 'failed', a.problem)
  elseif run and a.outcome then
    call('XADD', results(run.job), '*', 'run', a.run, 'outcome', a.outcome, 'generation', run.generation)
    wake(read(run.job, 'collector').collector, run.job)
  end
end

-- Hand in cameras' frames, unless their producer has withdrawn them.
function op.finish_turns()
  if not (retire(a.stream, a.entry) and a.producer) then return end
  for _, result in ipairs(a.results) do
    add_capture(result.job, a.producer, result.capture, result.outcome)
    if result.preview then call('SET', P .. 'preview:' .. result.job, result.preview, 'PX', PREVIEW_MS) end
  end
  local replies = P .. 'replies:' .. a.producer
  if call('RPUSH', replies, a.reply) == 1 then call('EXPIRE', replies, IDLE_STREAM_SECONDS) end
end
