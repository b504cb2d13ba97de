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
    return { get(id, 'resume_state') or '', count(id, 'expected') }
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
function op.acknowledge(id, token, written, figures, resume_state, ...)
  if not running(id) or get(id, 'collector') ~= token then return end
  set(id, 'written', written, 'figures', figures, 'resume_state', resume_state)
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
