# Put REDIS_PASSWORD and EYESTREAM_TOKEN in deploy/.env (`openssl rand -hex 24` makes each), then:
#   docker compose -f deploy/compose.yaml up -d --scale worker=4
name: eyestream

x-role: &role
  image: eyestream:0.1.0
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  init: true
  stop_grace_period: 30s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    redis:
      condition: service_healthy
  environment: &environment
    EYESTREAM_REDIS: redis://:${REDIS_PASSWORD:?set REDIS_PASSWORD}@redis:6379
    EYESTREAM_MONITOR: "8600"
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8600/readyz')"]
    interval: 30s

services:
  redis:
    image: redis:7.4-alpine
    restart: unless-stopped
    user: redis
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set REDIS_PASSWORD}
    # The password goes in on standard input, where `ps` does not show it. Nothing is saved.
    command:
      - sh
      - -c
      - |
        exec redis-server - <<SETTINGS
        requirepass "$$REDISCLI_AUTH"
        save ""
        maxmemory 1gb
        maxmemory-policy noeviction
        SETTINGS
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s

  worker:
    <<: *role
    command: [work]

  producer:
    <<: *role
    command: [produce, --camera-list, /data/cameras]
    volumes: ["cameras:/data"]

  collector:
    <<: *role
    command: [collect, -o, /data]
    volumes: ["tracks:/data"]

  dashboard:
    <<: *role
    command: [dashboard, --host, 0.0.0.0]
    environment:
      <<: *environment
      EYESTREAM_TOKEN: ${EYESTREAM_TOKEN:?set EYESTREAM_TOKEN}
    ports: ["127.0.0.1:8600:8600"]

volumes:
  cameras:
  tracks:
