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
