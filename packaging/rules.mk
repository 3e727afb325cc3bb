# Installing and packaging. The top Makefile includes this.

NFPM ?= $(GO) run github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0
HOSTARCH = $(shell $(GO) env GOHOSTARCH)
CC_amd64 ?= $(if $(filter amd64,$(HOSTARCH)),$(CC),x86_64-linux-gnu-gcc)
CC_arm64 ?= $(if $(filter arm64,$(HOSTARCH)),$(CC),aarch64-linux-gnu-gcc)
TO = $(DESTDIR)$(PREFIX)
UNITS = shmgc.service shmgc@.service shmgc-watch.service
# systemd looks for units under these prefixes only.
UNITS_ARE_LIVE = $(filter /usr /usr/local,$(TO))

# The manual and the completions, made from the commands themselves.
bin/share: bin/shmgc
	rm -rf $@
	mkdir -p $@/man/man1 $@/bash-completion/completions $@/zsh/site-functions $@/fish/vendor_completions.d
	$(GO) run -tags man ./cmd/shmgc __man $@/man/man1
	bin/shmgc completion bash > $@/bash-completion/completions/shmgc
	bin/shmgc completion zsh > $@/zsh/site-functions/_shmgc
	bin/shmgc completion fish > $@/fish/vendor_completions.d/shmgc.fish

# install(1) replaces a file rather than writing into it, so running daemons
# and programs with the shim mapped are not disturbed.
install: all bin/share
	install -D -m 755 bin/shmgc '$(TO)/bin/shmgc'
	install -D -m 644 bin/libshmgc.so '$(TO)/lib/libshmgc.so'
	for unit in $(UNITS); do \
		sed 's|/usr/bin/shmgc|$(PREFIX)/bin/shmgc|' packaging/systemd/$$unit | \
			install -D -m 644 /dev/stdin '$(TO)/lib/systemd/system/'$$unit || exit; \
	done
	cd bin/share && find . -type f -exec install -D -m 644 {} '$(abspath $(TO))/share/{}' ';'
	install -D -m 644 -t '$(TO)/share/doc/shmgc' README.md packaging/prometheus/alerts.yml
	install -D -m 644 -t '$(TO)/share/doc/shmgc/docs' docs/*.md
	install -D -m 755 -t '$(TO)/share/shmgc/slurm' packaging/slurm/prolog packaging/slurm/epilog
	mkdir -p '$(DESTDIR)$(HELPERDIR)'
	ln -sf '$(PREFIX)/bin/shmgc' '$(DESTDIR)$(HELPERDIR)/mount.fuse.shmgc'

uninstall:
	$(if $(UNITS_ARE_LIVE),packaging/systemd/preremove remove)
	rm -f '$(DESTDIR)$(HELPERDIR)/mount.fuse.shmgc'
	cd '$(TO)' && rm -rf bin/shmgc lib/libshmgc.so $(addprefix lib/systemd/system/,$(UNITS)) share/doc/shmgc \
		share/man/man1/shmgc.1 share/man/man1/shmgc-*.1 share/bash-completion/completions/shmgc \
		share/zsh/site-functions/_shmgc share/fish/vendor_completions.d/shmgc.fish share/shmgc
	$(if $(UNITS_ARE_LIVE),packaging/systemd/postremove)

package: package-amd64 package-arm64

package-%: bin/share
	@set -e; if ! command -v $(firstword $(CC_$*)) > /dev/null; then \
		echo "no $* packages: $(CC_$*) is not installed"; exit 0; fi; \
	set -x; mkdir -p dist bin/$*; \
	GOARCH=$* $(GOBUILD) -ldflags '-s -w' -o bin/$*/shmgc ./cmd/shmgc; \
	$(CC_$*) $(CFLAGS) $(SHIMFLAGS) -o bin/$*/libshmgc.so shim/shim.c; \
	for format in deb rpm; do \
		ARCH=$* VERSION=$$(bin/shmgc version | cut -d ' ' -f 2) $(NFPM) package -f packaging/nfpm.yaml -p $$format -t dist; \
	done
