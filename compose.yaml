# A fleet on one host. See docs/reference/deployment.md.
x-confined: &confined
  cap_drop: [ALL]
  security_opt: ["no-new-privileges"]

x-image: &image
  context: .
  dockerfile: deploy/Dockerfile
  args:
    PYTHON_IMAGE: ${DAGEXEC_PYTHON_IMAGE:-docker.io/library/python:3.13-slim}

x-environment: &environment
  DAGEXEC_BROKER_FILE: /secrets/broker
  DAGEXEC_STORAGE: /storage
  DAGEXEC_LEASE: ${DAGEXEC_LEASE:-10s}
  DAGEXEC_RETENTION: ${DAGEXEC_RETENTION:-7d}

x-member: &member
  <<: *confined
  build: *image
  init: true
  restart: unless-stopped
  environment: *environment
  volumes: ["secrets:/secrets:ro", "storage:/storage"]
  depends_on:
    redis: {condition: service_healthy}
  healthcheck:
    # Healthy while the fleet lists a member on this host.
    test: ["CMD-SHELL", 'dagexec workers --json | grep -qF "\"name\":\"$$(uname -n):"']
    interval: 20s
    timeout: 15s
    start_period: 30s

services:
  secrets:
    <<: *confined
    build: *image
    command: [make-secrets.sh]
    network_mode: none
    volumes: ["secrets:/secrets"]

  redis:
    <<: *confined
    image: ${DAGEXEC_REDIS_IMAGE:-docker.io/library/redis:7.4-alpine}
    user: redis
    command:
      - redis-server
      - /secrets/redis.conf
      - --appendonly
      - "yes"
      - --maxmemory
      - ${DAGEXEC_REDIS_MEMORY:-1gb}
      - --maxmemory-policy
      - noeviction
    restart: unless-stopped
    stop_grace_period: 1m
    volumes: ["redis:/data", "secrets:/secrets:ro"]
    depends_on:
      secrets: {condition: service_completed_successfully}
    healthcheck:
      # DBSIZE fails until the data has been loaded.
      test: ["CMD-SHELL", "REDISCLI_AUTH=$$(cat /secrets/password) redis-cli -e dbsize"]
      interval: 2s
      timeout: 5s
      start_period: 5m

  coordinator:
    <<: *member
    command: [dagexec, coordinator]
    deploy: {replicas: 2}

  worker:
    <<: *member
    command: [python, -m, workers, --concurrency, "${DAGEXEC_SLOTS:-2}"]
    deploy: {replicas: 2}
    # A worker finishes its running tasks when stopped. Any that take longer start again elsewhere.
    stop_grace_period: 10m

  dashboard:
    <<: *member
    command: [dagexec, server, --host, 0.0.0.0]
    environment:
      <<: *environment
      DAGEXEC_TOKENS:
    ports: ["127.0.0.1:${DAGEXEC_PORT:-8765}:8765"]
    healthcheck:
      test:
        - CMD-SHELL
        - python -c 'import urllib.request as r; r.urlopen("http://127.0.0.1:8765/healthz")'
      interval: 20s
      timeout: 15s
      start_period: 30s

volumes:
  redis:
  secrets:
  storage:
