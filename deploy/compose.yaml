# etdrift with a Prefect server on PostgreSQL. Put the two passwords into deploy/.env:
#
#   POSTGRES_PASSWORD=<letters and digits>
#   PREFECT_LOGIN=etdrift:<password>
#
# and run `docker compose --file deploy/compose.yaml up --detach`. The UI is at http://127.0.0.1:4200.
# For a suite of your own, add SUITES=<its folder> and SUITE=<its file's name>.
name: etdrift

# One image for both, so that Prefect's server and client have the same version.
x-etdrift: &etdrift
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  restart: unless-stopped

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, prefect]
      interval: 5s
      retries: 20

  prefect:
    <<: *etdrift
    command: [prefect, server, start, --host, 0.0.0.0]
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${POSTGRES_PASSWORD}@postgres/prefect
      PREFECT_SERVER_API_AUTH_STRING: ${PREFECT_LOGIN:?set it in deploy/.env, as user:password}
      PREFECT_API_AUTH_STRING: ${PREFECT_LOGIN}
      PREFECT_SERVER_API_CSRF_PROTECTION_ENABLED: "true"
      PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200
      PREFECT_SERVER_ANALYTICS_ENABLED: "false"
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /tmp/ui
      PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE: "100"
    ports:
      - 127.0.0.1:4200:4200
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 10s
      start_period: 2m

  etdrift:
    <<: *etdrift
    command: [etdrift, serve, "${SUITE:-nightly}"]
    environment:
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: ${PREFECT_LOGIN}
      PREFECT_UI_URL: http://127.0.0.1:4200/v2
    volumes:
      - store:/store
      - cache:/home/etdrift/.cache
      - ${SUITES:-../configs}:/suites:ro
    stop_grace_period: 1m
    depends_on:
      prefect: {condition: service_healthy}

volumes:
  postgres:
  store:
  cache:  # models from hubs, and release toolchains
