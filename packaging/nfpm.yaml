# make package sets ARCH and VERSION, and builds what is listed here.
name: shmgc
arch: ${ARCH}
version: ${VERSION}
version_schema: none
section: admin
maintainer: shmgc maintainers
description: |
  /dev/shm that collects what dead processes leave behind
  A FUSE filesystem that records which processes hold each file, and removes
  the file once the last of them has died. Installing does not turn it on.
# Neither the builder's host name nor its umask gets into a package.
rpm: { buildhost: localhost }
umask: 0o022
contents:
  - { src: "bin/${ARCH}/shmgc", dst: /usr/bin/shmgc, expand: true, file_info: { mode: 0755 } }
  - { src: "bin/${ARCH}/libshmgc.so", dst: /usr/lib/libshmgc.so, expand: true, file_info: { mode: 0644 } }
  - { src: ../bin/shmgc, dst: /usr/sbin/mount.fuse.shmgc, type: symlink }
  - { src: packaging/systemd/*.service, dst: /usr/lib/systemd/system/, file_info: { mode: 0644 } }
  - { src: packaging/systemd/default, dst: /etc/default/shmgc, type: config|noreplace, file_info: { mode: 0644 } }
  - { src: bin/share/man/man1/*, dst: /usr/share/man/man1/ }
  - { src: bin/share/bash-completion/completions/shmgc, dst: /usr/share/bash-completion/completions/shmgc }
  - { src: bin/share/zsh/site-functions/_shmgc, dst: /usr/share/zsh/vendor-completions/_shmgc, packager: deb }
  - { src: bin/share/zsh/site-functions/_shmgc, dst: /usr/share/zsh/site-functions/_shmgc, packager: rpm }
  - { src: bin/share/fish/vendor_completions.d/shmgc.fish, dst: /usr/share/fish/vendor_completions.d/shmgc.fish }
  - { src: bin/share/doc/shmgc, dst: /usr/share/doc/shmgc }
  - { src: bin/share/shmgc/slurm/*, dst: /usr/share/shmgc/slurm/ }
scripts:
  postinstall: packaging/systemd/postinstall
  preremove: packaging/systemd/preremove
  postremove: packaging/systemd/postremove
