PREFIX ?= /usr/local
DESTDIR ?=
# mount(8) looks for its helpers in /sbin and nowhere else.
HELPERDIR ?= $(if $(filter /usr/local,$(PREFIX)),/sbin,$(PREFIX)/sbin)
GO ?= go
CFLAGS ?= -O2
WARNINGS = -Wall -Wextra -Werror
SHIMFLAGS = -std=c11 $(WARNINGS) -fPIC -shared -fvisibility=hidden -nodefaultlibs -Wl,-z,now
# For the compiler $(1). On arm64 atomic operations would be calls to libgcc, which is not linked.
SHIMFLAGS_FOR = $(SHIMFLAGS) $(if $(findstring aarch64,$(shell $(1) -dumpmachine 2>/dev/null)),-mno-outline-atomics)
SHIM = $(sort $(wildcard shim/*.c))
# The binary is static. Tests and linters use the same settings, and so the same cache.
export CGO_ENABLED = 0
export GOFLAGS := $(sort $(shell $(GO) env GOFLAGS) -trimpath)
VERSION := $(shell packaging/version)
STAMP = -X shmgc/internal/base/version.Version=$(VERSION)
# What Go would note of the repository differs between clones of one commit.
GOBUILD = $(GO) build -buildvcs=false
# Each test has namespaces of its own and mostly waits, so several run at once.
GOTEST = $(GO) test -count=1 -p 1 -parallel 4 $(TESTFLAGS)
FUZZTIME ?= 30s
BENCH ?= .
# The released commits, oldest first. tests/faults/released_test.go has them too.
RELEASES = 9371348 d5d1f40
LAST_RELEASE = bin/released/$(lastword $(RELEASES))

# Go knows better than make what is out of date.
.PHONY: all demo test test-all test-full test-api test-apps test-checked test-kernels test-platforms test-race test-released test-programs \
	downloads soak fuzz bench lint install uninstall package image manifest clean bin/shmgc bin/share bin/test/shmgc-next bin/test/shmgc-checked bin/checked bin/race bin/next

all: bin/shmgc bin/libshmgc.so

bin/shmgc:
	$(GOBUILD) -ldflags '-s -w $(STAMP)' -o $@ ./cmd/shmgc

bin/libshmgc.so: $(wildcard shim/*)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(call SHIMFLAGS_FOR,$(CC)) $(LDFLAGS) -o $@ $(SHIM)

demo: all
	@bin/shmgc demo

clean:
	rm -rf bin dist

# Tests: see docs/testing.md.

# The quick run leaves to test-full the FUSE paths that are not this kernel's default, the long tests,
# and all but a few of those that are repeated on a job's watcher.
QUICK_JOB_TESTS = InstantRestart|UnlinkOfARemovedName|SegmentWithoutRMID|InheritedMapping|StagedFiles|WhatOneProcessWrote
OTHER_PATHS = /^cached$$|/^userns$$|/^job$$|//^cached$$|//^userns$$
LONG_TESTS := TreeDeeper|BeyondPathMax|KilledConnections|EmptyOrphans|OneKeptLink|ExactlyOne|NewestNames|KeepsNothing|CrashLoop|Hung|Flood
LONG_TESTS := $(LONG_TESTS)|Chaos|KilledWorkers|SameResults|LargeSet|FromAnOlderNamespace|ThatAMountKeeps|AndComesBack|Soak|TestDemo
LONG_TESTS := $(LONG_TESTS)|Readme|ForkedChildLetsGo|EverySuggestion|LivingStarter|ThatCannotStart|KilledSubshell|OpenRacing|OddRequests|UnpinOfAnOrphan|TestStuck
LONG_TESTS := $(LONG_TESTS)|FailsNoCall|CancelledOpen|KilledAnywhere|GoesOnAfterItsWorker|ShimIsSafe|OutOfSight|IdleConn|TestJobs|EndsUnseen|UnderADeadWorker|SummaryFolds|TestFleet
test: test-programs
	$(GOTEST) -skip '$(LONG_TESTS)|$(OTHER_PATHS)' ./...
	$(GOTEST) -run '($(QUICK_JOB_TESTS))/^job$$' ./tests/core

test-full: test-programs
	$(GOTEST) ./...

test-all: test-full test-checked test-race test-api test-released test-apps test-kernels test-platforms

test-checked: bin/checked
	SHMGC_TEST_BIN=$(CURDIR)/bin/checked $(GOTEST) ./tests/core ./tests/faults ./tests/watch

test-released: test-programs $(RELEASES:%=bin/released/%/shmgc)
	$(GOTEST) -tags released ./tests/faults -run Released

# A type from internal/ may change, since no other module can name it.
test-api: bin/tools/apidiff $(LAST_RELEASE)/_source/go.mod
	@set -e; for package in fs gc mountopts; do \
		old=$(CURDIR)/$(LAST_RELEASE)/$$package; \
		(cd $(LAST_RELEASE)/_source; $(CURDIR)/$< -w $$old.api ./$$package); \
		$< -incompatible $$old.api ./$$package > $$old.diff; \
		if grep -v 'changed from .*shmgc/internal/.* to ' $$old.diff; then \
			echo "package $$package breaks programs that were written for the last release"; exit 1; fi; \
	done

bin/tools/apidiff:
	GOBIN=$(CURDIR)/$(@D) $(GO) install golang.org/x/exp/cmd/apidiff@v0.0.0-20261211212107-2c960c75c82f

test-apps test-platforms: DOCKER =
test-apps: test-programs package image
	tests/glibc/fetch bin/glibc
	tests/apps/fetch bin/conda
	tests/apps/fetch-pytorch bin/pytorch
	$(GOTEST) -tags apps -ldflags '$(STAMP)' -timeout 20m ./tests/apps

test-kernels: test-programs
	tests/kernels/fetch bin/kernels 6.1 6.12
	$(GOTEST) -tags kernels -timeout 40m ./tests/kernels -skip Smoke $(KERNELS)

# Two machines at a time: each keeps a core busy.
test-platforms: downloads test-programs package image bin/next bin/test/tenant bin/test/titled bin/arm64/test/actor
	$(GOTEST) -tags platforms -ldflags '$(STAMP)' -parallel 2 -timeout 40m ./tests/platforms -limit 20m
	$(GOTEST) -tags kernels ./tests/kernels -run Smoke

# What test-platforms boots.
downloads:
	tests/platforms/fetch bin/platforms
	tests/kernels/fetch bin/kernels 5.10 6.12 arm64

# One at a time: restarting three such workers at once starves them all.
test-race: bin/race
	SHMGC_TEST_BIN=$(CURDIR)/bin/race $(GOTEST) -parallel 1 -timeout 0 ./tests/faults -run Chaos $(CHAOS)

soak: SEED ?= $(shell date +%s)
soak: test-programs
	$(GOTEST) -timeout 0 ./tests/faults -run 'Chaos|KilledWorkers' -seed $(SEED) -steps 20000 -kills 2000 -limit 1h
	$(GOTEST) -timeout 0 ./tests/core -run SameResults -seed $(SEED) -seeds 300 -limit 1h
	$(GOTEST) -timeout 0 ./tests/watch -run RemovesNothingThatAMountKeeps -seed $(SEED) -seeds 20 -limit 1h
	$(GOTEST) -timeout 0 -v ./tests/watch -run WatcherSoak -seed $(SEED) -soak 30m -limit 1h
	$(MAKE) test-kernels KERNELS=-both
	$(MAKE) test-race CHAOS='-seed $(SEED) -steps 2500 -limit 1h'

fuzz:
	@git grep -o '^func Fuzz[A-Za-z]*' -- '*_test.go' | while IFS=': ' read -r file _ name; do \
		$(GO) test "./$${file%/*}" -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZTIME) || exit; done

bench: test-programs
	$(GO) test -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 0 ./tests/bench $(TESTFLAGS)

lint:
	$(GO) vet -tags apps,checked,kernels,man,platforms,released,vm ./...
	GOARCH=arm64 $(GO) vet ./...
	$(GO) -C packaging/image vet
	golangci-lint run

test-programs: all bin/test/shmgc-next bin/test/shmgc-checked $(addprefix bin/test/,actor actor-static load play signals)

# Another release, to upgrade to.
bin/test/shmgc-next:
	$(GOBUILD) -ldflags '-s -w -X shmgc/internal/base/version.Version=next' -o $@ ./cmd/shmgc

# Its packages.
bin/next: package bin/test/shmgc-next
	@mkdir -p $@
	for format in deb rpm; do \
		sed 's|bin/$${ARCH}/shmgc|bin/test/shmgc-next|' packaging/nfpm.yaml | \
			ARCH=$(HOSTARCH) VERSION=999.0.0 $(NFPM) package -f - -p $$format -t $@/next.$$format || exit; \
	done

# A daemon that checks its invariants after each operation, and has crash points.
bin/test/shmgc-checked:
	$(GOBUILD) -tags checked -ldflags '-s -w $(STAMP)' -o $@ ./cmd/shmgc

bin/checked: test-programs
	@mkdir -p $@
	cp -r bin/libshmgc.so bin/test $@
	cp bin/test/shmgc-checked $@/shmgc

# A release, from this repository's history. Go passes over a directory whose name starts with _.
.PRECIOUS: bin/released/%/_source/go.mod
bin/released/%/_source/go.mod:
	rm -rf $(@D) && mkdir -p $(@D)
	git archive -o $(@D).tar $*
	tar -x -m -f $(@D).tar -C $(@D)
	rm $(@D).tar

bin/released/%/shmgc: bin/released/%/_source/go.mod
	$(MAKE) -C $(<D) all
	mv $(<D)/bin/* $(@D)

bin/race: test-programs
	@mkdir -p $@
	cp -r bin/libshmgc.so bin/test $@
	CGO_ENABLED=1 $(GOBUILD) -race -ldflags '$(STAMP)' -o $@/shmgc ./cmd/shmgc

bin/test/%: tests/programs/%.c
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(WARNINGS) -pthread -o $@ $<

bin/test/%-static: tests/programs/%.c
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(WARNINGS) -pthread -static -o $@ $<

bin/arm64/test/%: tests/programs/%.c
	@mkdir -p $(@D)
	$(CC_arm64) $(CFLAGS) $(WARNINGS) -pthread -o $@ $<

include packaging/rules.mk
