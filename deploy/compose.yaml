# Two gateways that share a registry and a database, and one plugin. See docs/kubernetes.md.
name: cordis

x-image: &image
  build: {context: .., dockerfile: deploy/Dockerfile}
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  restart: unless-stopped

x-gateway: &gateway
  <<: *image
  environment:
    CORDIS_MASTER_KEY: ${CORDIS_MASTER_KEY:?make one with `cordis keys master`}
    CORDIS_ADMIN_KEY: ${CORDIS_ADMIN_KEY:?make one with `cordis keys new admin`}
    POSTGRES_PASSWORD: &postgres-password ${POSTGRES_PASSWORD:?make one with `openssl rand -hex 32`}
    WEATHER_SECRET: &weather-secret ${WEATHER_SECRET:?make one with `openssl rand -hex 32`}
  networks: [plugins, storage]
  depends_on:
    postgres: {condition: service_healthy}
  stop_grace_period: 5m
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - import urllib.request as u; u.urlopen("http://127.0.0.1:8080/ready")
    interval: 10s

services:
  gateway-1:
    <<: *gateway
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["./harness.yaml:/etc/cordis/harness.yaml:ro", "gateway-1:/var/lib/cordis"]
  gateway-2:
    <<: *gateway
    ports: ["127.0.0.1:8081:8080"]
    volumes: ["./harness.yaml:/etc/cordis/harness.yaml:ro", "gateway-2:/var/lib/cordis"]
  weather:
    <<: *image # it holds the SDK too
    command: [python, /plugin/main.py]
    environment: {CORDIS_HOST: 0.0.0.0, CORDIS_JWT_SECRET: *weather-secret}
    volumes: ["../examples/weather:/plugin:ro"]
    networks: [plugins]
  redis:
    image: redis:7-alpine
    command: [redis-server, --appendonly, "yes"]
    volumes: ["redis:/data"]
    networks: [storage]
    restart: unless-stopped
  postgres:
    image: postgres:17-alpine
    environment: {POSTGRES_USER: cordis, POSTGRES_PASSWORD: *postgres-password}
    volumes: ["postgres:/var/lib/postgresql/data"]
    networks: [storage]
    restart: unless-stopped
    healthcheck:
      # By TCP: while it first sets itself up, it answers on its socket only.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, cordis]
      interval: 2s
      start_period: 60s

networks:
  plugins: {}
  storage: {internal: true} # out of the plugins' reach

volumes:
  gateway-1: {}
  gateway-2: {}
  redis: {}
  postgres: {}
