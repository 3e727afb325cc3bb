# Installing and packaging. The top Makefile includes this.

NFPM ?= bin/tools/nfpm
HOSTARCH = $(shell $(GO) env GOHOSTARCH)
CC_amd64 ?= $(if $(filter amd64,$(HOSTARCH)),$(CC),x86_64-linux-gnu-gcc)
CC_arm64 ?= $(if $(filter arm64,$(HOSTARCH)),$(CC),aarch64-linux-gnu-gcc)
DOCKER ?= docker
# make downloads fetches one.
HELM ?= $(or $(wildcard bin/platforms/tools/helm),helm)
CHART = packaging/helm/shmgc-watch
# A tag cannot have a plus sign.
IMAGE ?= shmgc:$(subst +,-,$(VERSION))
UNITS = shmgc.service shmgc@.service shmgc-watch.service
# systemd looks for units under these prefixes only.
UNITS_ARE_LIVE = $(if $(DESTDIR),,$(filter /usr /usr/local,$(PREFIX)))
UNIT_PROGRAM = $(if $(word 2,$(PREFIX)),"$(PREFIX)/bin/shmgc",$(PREFIX)/bin/shmgc)
# Every date in a build is that of the commit, so that two builds of it are the same.
SOURCE_DATE_EPOCH ?= $(if $(wildcard .git),$(shell git log -1 --no-show-signature --format=%ct))
IMAGE_DATE = $(or $(SOURCE_DATE_EPOCH),0)
DATED = TZ=UTC SOURCE_DATE_EPOCH=$(SOURCE_DATE_EPOCH)

# The manual and the completions, made from the commands themselves, and the docs
# with the recipes that they link to.
bin/share: bin/shmgc
	rm -rf $@
	mkdir -p $@/man/man1 $@/bash-completion/completions $@/zsh/site-functions $@/fish/vendor_completions.d \
		$@/doc/shmgc/packaging $@/shmgc/slurm
	$(DATED) $(GO) run -tags man ./cmd/shmgc __man $@/man/man1
	bin/shmgc completion bash > $@/bash-completion/completions/shmgc
	bin/shmgc completion zsh > $@/zsh/site-functions/_shmgc
	bin/shmgc completion fish > $@/fish/vendor_completions.d/shmgc.fish
	cp -r README.md docs packaging/prometheus/alerts.yml $@/doc/shmgc
	cp -r packaging/*/ $@/doc/shmgc/packaging
	rm -r $@/doc/shmgc/packaging/systemd $@/doc/shmgc/packaging/image
	cp packaging/slurm/prolog packaging/slurm/epilog $@/shmgc/slurm
	chmod -R u=rwX,go=rX $@

# The shell gets these as variables, since they may hold any character.
install uninstall: export TO = $(DESTDIR)$(PREFIX)
install uninstall: export HELPER = $(DESTDIR)$(HELPERDIR)/mount.fuse.shmgc

# install(1) replaces a file rather than writing into it, so running daemons
# and programs with the shim mapped are not disturbed.
install: all bin/share
	install -D -m 755 bin/shmgc "$$TO/bin/shmgc"
	install -D -m 644 bin/libshmgc.so "$$TO/lib/libshmgc.so"
	for unit in $(UNITS); do \
		sed 's|/usr/bin/shmgc|$(UNIT_PROGRAM)|' packaging/systemd/$$unit | \
			install -D -m 644 /dev/stdin "$$TO/lib/systemd/system/$$unit" || exit; \
	done
	find bin/share -type f -printf '%m %P\n' | while read -r mode file; do \
		install -D -m $$mode "bin/share/$$file" "$$TO/share/$$file" || exit; \
	done
	sed -i 's|^PATH=|PATH="$(PREFIX)/bin":|' "$$TO"/share/shmgc/slurm/*log "$$TO"/share/doc/shmgc/packaging/slurm/*log
	mkdir -p "$${HELPER%/*}"
	ln -sf '$(PREFIX)/bin/shmgc' "$$HELPER"

uninstall:
	$(if $(UNITS_ARE_LIVE),packaging/systemd/preremove remove)
	rm -f "$$HELPER"
	cd "$$TO" && rm -rf bin/shmgc lib/libshmgc.so $(addprefix lib/systemd/system/,$(UNITS)) share/doc/shmgc \
		share/man/man1/shmgc.1 share/man/man1/shmgc-*.1 share/bash-completion/completions/shmgc \
		share/zsh/site-functions/_shmgc share/fish/vendor_completions.d/shmgc.fish share/shmgc
	$(if $(UNITS_ARE_LIVE),packaging/systemd/postremove)

package: package-amd64 package-arm64

# dist/ keeps only the latest packages, so that a glob names one.
package-%: bin/share $(filter bin/tools/nfpm,$(NFPM))
	$(if $(findstring +0.,$(VERSION).),$(error the version $(VERSION) would not count as an upgrade: \
		run git fetch --unshallow, or give VERSION=))
	@set -e; if ! command -v $(firstword $(CC_$*)) > /dev/null; then \
		echo "no $* packages: $(CC_$*) is not installed"; exit 0; fi; \
	set -x; mkdir -p dist bin/$*; \
	rm -f dist/shmgc_*_$*.deb dist/shmgc-*.$(if $(filter amd64,$*),x86_64,aarch64).rpm; \
	GOARCH=$* $(GOBUILD) -ldflags '-s -w $(STAMP)' -o bin/$*/shmgc ./cmd/shmgc; \
	$(CC_$*) $(CFLAGS) $(call SHIMFLAGS_FOR,$(CC_$*)) -o bin/$*/libshmgc.so $(SHIM); \
	for format in deb rpm; do \
		$(DATED) ARCH=$* VERSION=$(VERSION) $(NFPM) package -f packaging/nfpm.yaml -p $$format -t dist; \
	done

bin/tools/nfpm:
	GOBIN='$(CURDIR)/$(@D)' $(GO) install github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0

# The image for both architectures as an OCI archive, and copies of the manifests that name it.
# It is also loaded into the engine DOCKER. Only one that was asked for has to be there.
image:
	for arch in amd64 arm64; do \
		GOARCH=$$arch $(GOBUILD) -ldflags '-s -w $(STAMP)' -o bin/$$arch/shmgc ./cmd/shmgc || exit; \
	done
	rm -rf bin/image
	$(GO) -C packaging/image run . -name '$(IMAGE)' -version $(VERSION) -date $(IMAGE_DATE) -bin ../../bin -out ../../bin/image
	mkdir -p dist/kubernetes
	tar -c -f dist/shmgc-image.tar --format=ustar --sort=name --mtime=@$(IMAGE_DATE) --owner=0 --group=0 --numeric-owner \
		--mode=a-x,u=rwX,go=rX -C bin/image blobs index.json manifest.json oci-layout
	for file in packaging/kubernetes/*.yaml; do \
		sed -E 's|image: "?shmgc:.*|image: $(IMAGE)|' $$file > dist/kubernetes/$${file##*/} || exit; \
	done
	$(if $(DOCKER),$(DOCKER) load -i dist/shmgc-image.tar $(if $(filter file,$(origin DOCKER)),2> /dev/null || echo "no Docker has loaded it"))

# The plain manifest is no dry run: whoever applies it over an earlier one must go on collecting.
MANIFEST = packaging/kubernetes/watch.yaml
manifest:
	rendered=$$($(HELM) template shmgc-watch $(CHART) --namespace kube-system --kube-version 1.34.0 --set image=shmgc:0.1.0,dryRun=false) && \
		printf '%s\n' '# make manifest renders this from $(CHART). Unlike the chart, it is no dry run.' \
			'# Put it over an earlier one with kubectl replace.' "$$rendered" | sed '/^---$$/d; /^# Source:/d' > $(MANIFEST)
