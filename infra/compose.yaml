# Runs Goldline on one host: a Prefect server on PostgreSQL, an S3-compatible bucket (SeaweedFS) and workers.
#
# 1. Set POSTGRES_PASSWORD, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in infra/.env. Use only letters and digits.
# 2. To deploy your own recipe, set RECIPES to the folder of your recipes, and RECIPE to a path inside that folder.
# 3. From the repository's root, run:
#      docker compose --file infra/compose.yaml up --build
#
# To train on a GPU, also set TRAIN_POOL=gpu and add --profile gpu to the command.
name: goldline

x-goldline: &goldline
  image: goldline:cpu
  build: {context: .., dockerfile: infra/Dockerfile, target: cpu}
  init: true
  environment:
    PREFECT_API_URL: http://prefect:4200/api
    PREFECT_UI_URL: http://127.0.0.1:4200
    AWS_ENDPOINT_URL: http://s3:8333
    AWS_DEFAULT_REGION: us-east-1
    AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?set it in infra/.env}
    AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?set it in infra/.env}
  volumes:
    - ${RECIPES:-../examples}:/recipes:ro
    - cache:/home/goldline/.cache

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in infra/.env}
    volumes: [postgres:/var/lib/postgresql]
    healthcheck: {test: [CMD, pg_isready, --host, 127.0.0.1, --username, prefect], interval: 5s, retries: 20}

  prefect:
    <<: *goldline
    restart: unless-stopped
    command: [prefect, server, start, --host, 0.0.0.0]
    environment:
      PREFECT_API_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${POSTGRES_PASSWORD}@postgres/prefect
      PREFECT_UI_API_URL: /api
      PREFECT_UI_STATIC_DIRECTORY: /tmp/ui
      # Store concurrency leases on disk. In memory they would be lost when the server restarts, and a killed flow
      # run's slot would then never be released.
      PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE: prefect.server.concurrency.lease_storage.filesystem
      PREFECT_HOME: /home/goldline/.cache/prefect
    volumes: [prefect:/home/goldline/.cache]
    ports: ["127.0.0.1:4200:4200"]
    depends_on: {postgres: {condition: service_healthy}}
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:4200/api/health').raise_for_status()"]
      interval: 5s
      start_period: 3m

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Other containers can reach only the S3 port, which requires the keys. SeaweedFS's other ports stay on loopback.
    command: [server, -s3, -ip=127.0.0.1, -s3.ip.bind=0.0.0.0, -master.peers=none, -master.volumeSizeLimitMB=1024, -volume.max=0]
    environment:
      AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID}
      AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY}
    volumes: [s3:/data]
    ports: ["127.0.0.1:8333:8333"]

  bucket:
    <<: *goldline
    restart: on-failure
    command:
      - python
      - -c
      - import boto3; s3 = boto3.client("s3"); s3.list_buckets()["Buckets"] or s3.create_bucket(Bucket="goldline")
    depends_on: [s3]

  deploy:
    <<: *goldline
    command:
      - goldline
      - up
      - /recipes/${RECIPE:-library/recipe.yaml}
      - --store=s3://goldline/datasets
      - --pool=cpu
      - --train-pool=${TRAIN_POOL:-cpu}
    depends_on:
      prefect: {condition: service_healthy}
      bucket: {condition: service_completed_successfully}

  cpu-worker: &worker
    <<: *goldline
    restart: unless-stopped
    command: [prefect, worker, start, --pool, cpu]
    depends_on: {deploy: {condition: service_completed_successfully}}

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    image: goldline:cuda
    build: {context: .., dockerfile: infra/Dockerfile, target: cuda}
    command: [prefect, worker, start, --pool, gpu, --limit, "1"]
    shm_size: 8gb
    deploy: {resources: {reservations: {devices: [{driver: nvidia, count: all, capabilities: [gpu]}]}}}

volumes: {postgres: {}, prefect: {}, s3: {}, cache: {}}
