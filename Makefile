PREFIX ?= /usr/local
DESTDIR ?=
GO ?= go
CFLAGS ?= -O2
SHIMFLAGS = -std=c11 -Wall -Wextra -Werror -fPIC -shared -fvisibility=hidden
GOBUILD = CGO_ENABLED=0 $(GO) build -trimpath -ldflags '-s -w'

.PHONY: all test-programs bin/shmgc bin/test/shmgc-next

all: bin/shmgc bin/libshmgc.so

bin/shmgc:
	$(GOBUILD) -o $@ ./cmd/shmgc

bin/libshmgc.so: shim/shim.c
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(SHIMFLAGS) $(LDFLAGS) -o $@ $<

test-programs: all bin/test/shmgc-next $(addprefix bin/test/,actor actor-static signals)

# Another release, to upgrade to.
bin/test/shmgc-next:
	CGO_ENABLED=0 $(GO) build -trimpath -ldflags '-s -w -X shmgc/internal/version.Version=next' -o $@ ./cmd/shmgc

bin/test/%: tests/programs/%.c
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -Wall -Wextra -Werror -pthread -o $@ $<

bin/test/%-static: tests/programs/%.c
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -Wall -Wextra -Werror -pthread -static -o $@ $<
