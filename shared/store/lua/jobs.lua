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
