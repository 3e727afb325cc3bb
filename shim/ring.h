// A report says that this process is about to make a call, and then what came of
// it. Its layout is in internal/control/shim/ring.go.
#pragma once
#include "shim.h"

#include <sys/stat.h>

enum deed { OPENS = 1, SIZES = 2 };

// How a file is opened.
enum { READS = 1, WRITES = 2, CREATES = 4, EXCLUDES = 8, NO_FOLLOW = 16, BY_SHM_OPEN = 32, BY_SEM_OPEN = 64 };

// struct intent is what is known of a call before it is made.
struct intent {
    uint8_t deed;
    uint8_t wild; // 1 + where in the name libc will fill in XXXXXX, or 0
    uint16_t how;
    uint64_t name; // hash_name of it
    uint64_t inode;
};

struct ring;
struct slot;

// struct report is one that was begun. Without a slot, nobody hears of the call.
struct report {
    struct ring *ring;
    struct slot *slot;
};

// None of these changes errno.

// own_ring returns this process's ring, or NULL. With may_ask, it asks the watcher for one if need be.
struct ring *own_ring(bool may_ask);
// is_watched_file reports whether st is of a regular file on the ring's tmpfs.
bool is_watched_file(const struct ring *ring, const struct stat *st);
uint64_t hash_name(const char *name);
struct report begin_report(struct ring *ring, struct intent intent);
// end_report takes the file that the call was about, or NULL if it has failed.
void end_report(struct report report, const struct stat *st);
