# Two services that share a collected /dev/shm. On the host, first:
#
#   echo SHMGC_OPTIONS=size=2G > /etc/default/shmgc@app
#   systemctl enable --now shmgc@app
#
# That unit mounts with collect=crashed, so plain files and what was left on purpose stay.
# Set APP_IMAGE and SIDECAR_IMAGE. After "make install", set SHMGC_SHIM=/usr/local/lib/libshmgc.so.
#
# The short form of a volume would make a directory on the host if its source is missing.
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
      - type: bind
        source: ${SHMGC_SHIM:-/usr/lib/libshmgc.so}
        target: /usr/lib/libshmgc.so
        read_only: true
        bind: { create_host_path: false }
  sidecar:
    image: ${SIDECAR_IMAGE}
    volumes: [*shm]
