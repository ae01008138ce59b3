# Two replicas behind HAProxy, sharing PostgreSQL. See docs/deployment.md.
name: covtrack

x-replica: &replica
  build: ..
  restart: unless-stopped
  stop_grace_period: 35s # longer than the service's drain
  depends_on:
    database:
      condition: service_healthy
  environment:
    COVTRACK_DATABASE: postgresql://covtrack@database:5432/covtrack
    COVTRACK_TOKEN: ${COVTRACK_TOKEN:-}
    COVTRACK_READ_TOKEN: ${COVTRACK_READ_TOKEN:-}
    PGPASSWORD: &password ${POSTGRES_PASSWORD:?set it in deploy/.env}

services:
  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: covtrack
      POSTGRES_PASSWORD: *password
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the server that sets up a new volume listens only on a Unix socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=covtrack]
      interval: 2s
      retries: 60

  replica1: *replica
  replica2: *replica

  proxy:
    image: haproxy:3.2
    restart: unless-stopped
    depends_on: [replica1, replica2]
    environment:
      BIND: ":8000"
      REPLICA1: replica1:8000
      REPLICA2: replica2:8000
    volumes:
      - ./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro
    ports:
      - ${PUBLISH:-127.0.0.1:8000}:8000

volumes:
  database:
