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
      table.insert(reply, { entry, id, get(id, 'tracker') or '', frames })
    else
      retire(LIVE, entry)
    end
  end
  return reply
end

-- Arguments: packed [entry, job, tracker, outcomes] lists. Returns the turns that now wait.
function op.end_turns(...)
  for _, packed in ipairs({ ... }) do
    local entry, id, tracker, outcomes = unpack(cmsgpack.unpack(packed))
    if get(id, 'turn') == entry then
      set(id, 'tracker', tracker)
      end_turn(id, outcomes)
      advance(id)
    end
  end
  return call('XLEN', LIVE)
end
