# Lets workers on other machines join. docs/deployment.md has the steps.
#   docker compose -f docker-compose.yml -f docker-compose.remote.yml up -d
x-shared-home: &shared-home
  volumes:
    - type: bind
      source: ${TEPID_SHARED_HOME:?set it to a folder that every machine mounts}
      target: /data

services:
  api: *shared-home
  worker: *shared-home
  redis:
    ports:
      - ${TEPID_PRIVATE_ADDRESS:?set it to this machine's address on the private network}:6379:6379
  postgres:
    ports:
      - ${TEPID_PRIVATE_ADDRESS:?set it to this machine's address on the private network}:5432:5432
