# dentpipe for a team. docs/deployment.md says what to set before `docker compose up`.
name: dentpipe

x-image: &image
  image: dentpipe
  pull_policy: never
  init: true
  restart: unless-stopped
  security_opt: [no-new-privileges:true]

x-environment: &environment
  DENTPIPE_HOME: /srv/home
  DENTPIPE_INBOX: /srv/inbox
  DENTPIPE_HOST: ${DENTPIPE_HOST:-localhost}
  DENTPIPE_DAGSTER_HOME: /srv/dagster
  DENTPIPE_DAGSTER_URL: https://${DENTPIPE_HOST:-localhost}:8443
  DENTPIPE_MLFLOW_URL: https://${DENTPIPE_HOST:-localhost}:8444
  DENTPIPE_DASHBOARD_URL: https://${DENTPIPE_HOST:-localhost}:8445
  DENTPIPE_CONCURRENT_RUNS: ${DENTPIPE_CONCURRENT_RUNS:-8}
  DAGSTER_HOME: /srv/dagster
  DAGSTER_POSTGRES_URL: postgresql+psycopg2://dentpipe@postgres/dagster
  PGPASSWORD: &secret ${DENTPIPE_SECRET:?Set DENTPIPE_SECRET in docker/.env}
  CELERY_BROKER_URL: redis://:${DENTPIPE_SECRET:?}@redis/0
  CELERY_RESULT_BACKEND: redis://:${DENTPIPE_SECRET:?}@redis/1
  MLFLOW_TRACKING_URI: http://mlflow:5000
  OMP_NUM_THREADS: ${DENTPIPE_WORKER_THREADS:-2}
  OPENCV_FOR_THREADS_NUM: ${DENTPIPE_WORKER_THREADS:-2}

x-dentpipe: &dentpipe
  <<: *image
  environment: *environment
  volumes:
    - home:/srv/home
    - ${DENTPIPE_INBOX:?Set DENTPIPE_INBOX in docker/.env}:/srv/inbox:ro
  depends_on:
    redis: &healthy { condition: service_healthy }
    code: *healthy

x-often: &often
  interval: 60s
  timeout: 30s
  start_period: 180s
  start_interval: 5s

x-worker: &worker
  <<: *dentpipe
  stop_grace_period: 2m
  healthcheck:
    <<: *often
    test: [CMD-SHELL, "celery inspect ping --destination celery@$$(hostname)"]

services:
  proxy:
    image: caddy:2.6
    restart: unless-stopped
    command: caddy run --config /srv/Caddyfile
    environment:
      DENTPIPE_HOST: ${DENTPIPE_HOST:-localhost}
    ports: ["8443:8443", "8444:8444", "8445:8445"]
    volumes:
      - ./Caddyfile:/srv/Caddyfile:ro
      - certificates:/data
    secrets:
      - { source: logins, target: /srv/logins }
    healthcheck:
      <<: *often
      test: [CMD, wget, -qO-, "http://127.0.0.1:8080"]

  webserver:
    <<: *dentpipe
    command: dagster-webserver --host 0.0.0.0 --port 3000 --workspace workspace.yaml
    healthcheck:
      <<: *often
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://localhost:3000/server_info')"]

  daemon:
    <<: *dentpipe
    command: dagster-daemon run --workspace workspace.yaml --log-level warning
    healthcheck:
      <<: *often
      test: [CMD, dagster-daemon, liveness-check]

  # The definitions and the sensor. It starts first, so that it alone makes Dagster's tables.
  code:
    build: { context: .., dockerfile: docker/Dockerfile }
    <<: *dentpipe
    command: >-
      sh -c "dagster instance migrate &&
      exec dagster api grpc --host 0.0.0.0 --port 4000 --module-name dentpipe.defs.definitions"
    depends_on:
      postgres: *healthy
      mlflow: *healthy
    healthcheck:
      <<: *often
      test: [CMD, dagster, api, grpc-health-check, --port, "4000"]

  worker:
    <<: *worker
    command: celery --app dagster_celery.app worker --queues dagster --concurrency 1 --disable-prefetch
    deploy:
      replicas: ${DENTPIPE_WORKERS:-2}

  trainer:
    <<: *worker
    command: celery --app dagster_celery.app worker --queues training --concurrency 1 --disable-prefetch

  dashboard:
    <<: *dentpipe
    command: waitress-serve --listen 0.0.0.0:8050 --url-scheme https --call dentpipe.dashboard.app:create_app
    healthcheck:
      <<: *often
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://localhost:8050/')"]

  mlflow:
    <<: *image
    command: >-
      mlflow server --host 0.0.0.0 --port 5000 --workers 1
      --backend-store-uri postgresql+psycopg2://dentpipe@postgres/mlflow --artifacts-destination /srv/mlflow
      --allowed-hosts mlflow:5000,localhost:5000,${DENTPIPE_HOST:-localhost}:8444
      --cors-allowed-origins https://${DENTPIPE_HOST:-localhost}:8444
    environment:
      PGPASSWORD: *secret
      MLFLOW_DISABLE_TELEMETRY: "true"
      MLFLOW_ENABLE_AI_GATEWAY: "false"
      MLFLOW_MODEL_CATALOG_URI: ""
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    volumes:
      - artifacts:/srv/mlflow
    depends_on:
      postgres: *healthy
    healthcheck:
      <<: *often
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://localhost:5000/health')"]

  postgres:
    image: postgres:15
    restart: unless-stopped
    command: postgres -c max_connections=300
    environment:
      POSTGRES_USER: dentpipe
      POSTGRES_PASSWORD: *secret
      PGDATA: /var/lib/postgresql/data
    volumes:
      - database:/var/lib/postgresql/data
      - ./databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
    healthcheck:
      <<: *often
      test: [CMD, pg_isready, --host, localhost, --username, dentpipe]

  redis:
    image: redis:7.0
    restart: unless-stopped
    command: redis-server --appendonly yes --requirepass ${DENTPIPE_SECRET:?}
    environment:
      REDISCLI_AUTH: *secret
    volumes:
      - queue:/data
    healthcheck:
      <<: *often
      test: [CMD-SHELL, "redis-cli ping | grep PONG"]

volumes:
  home:
  artifacts:
  database:
  queue:
  certificates:

secrets:
  logins:
    file: ./logins
