# Two services that share a collected /dev/shm. On the host, first:
#
#   mkdir -p /run/shmgc/app && shmgc mount /run/shmgc/app -o size=2G,holders=cgroup
#
# Set APP_IMAGE and SIDECAR_IMAGE.
x-shm: &shm
  type: bind
  source: /run/shmgc/app
  target: /dev/shm
  bind: { create_host_path: false }

services:
  app:
    image: ${APP_IMAGE}
    restart: always
    # The shim is needed only by programs that call shmget.
    environment: { LD_PRELOAD: /usr/lib/libshmgc.so }
    volumes:
      - *shm
      - /usr/lib/libshmgc.so:/usr/lib/libshmgc.so:ro
  sidecar:
    image: ${SIDECAR_IMAGE}
    volumes: [*shm]
