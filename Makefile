PREFIX ?= /usr/local
DESTDIR ?=
GO ?= go
CFLAGS ?= -O2
SHIMFLAGS = -std=c11 -Wall -Wextra -Werror -fPIC -shared -fvisibility=hidden
GOBUILD = CGO_ENABLED=0 $(GO) build -trimpath -ldflags '-s -w'

.PHONY: all bin/shmgc

all: bin/shmgc bin/libshmgc.so

bin/shmgc:
	$(GOBUILD) -o $@ ./cmd/shmgc

bin/libshmgc.so: shim/shim.c
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(SHIMFLAGS) $(LDFLAGS) -o $@ $<
