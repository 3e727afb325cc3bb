// Each process has a ring of its own from the watcher, so that a report needs no
// word on who made it. A slot is taken and filled without a lock, and one that is
// never finished holds up no other.
#include "ring.h"

#include <sys/mman.h>

enum { SLOTS = 4096 };
enum { FREE, TAKEN, BEGUN, DONE, FAILED };

struct slot {
    _Atomic uint32_t state;
    uint16_t how;
    uint8_t wild, deed;
    uint64_t time, name, inode;
};

struct ring {
    _Atomic uint32_t taken;   // how many slots were ever tried
    _Atomic uint32_t changes; // counts those that the watcher should look for
    uint64_t id, device;
    uint64_t greets_always;   // the watcher wants to look at the process before each open
    _Atomic uint64_t checked; // see is_unread
    uint64_t unused[3];
    struct slot slots[SLOTS];
};

// struct owner is in a page that a fork's child finds empty. That child has no ring
// either. A vfork's child shares both, and is told by its pid.
struct owner {
    _Atomic(struct ring *) ring;
    _Atomic long pid, parent;
};

static _Atomic(struct owner *) owner;

static struct owner *make_owner(void) {
    struct owner *known = atomic_load(&owner);
    if (known)
        return known;
    struct owner *page = (void *)syscall(SYS_mmap, NULL, sizeof *page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0L);
    if (page == MAP_FAILED)
        return NULL;
    if (syscall(SYS_madvise, page, sizeof *page, MADV_WIPEONFORK) == 0 && atomic_compare_exchange_strong(&owner, &known, page))
        return page;
    syscall(SYS_munmap, page, sizeof *page);
    return known;
}

static struct ring *map_ring(void) {
    int fd;
    if (!ask(HELLO, "", 0, &fd))
        return NULL;
    struct ring *ring = (void *)syscall(SYS_mmap, NULL, sizeof *ring, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0L);
    syscall(SYS_close, fd);
    if (ring == MAP_FAILED)
        return NULL;
    syscall(SYS_madvise, ring, sizeof *ring, MADV_DONTFORK);
    return ring;
}

// say_hello has the watcher look at this process and empty its ring, and returns that.
// A new worker gives a new one. The old one then stays mapped, since another thread may be writing to it.
static struct ring *say_hello(long pid) {
    int saved = errno;
    struct ring *ring = map_ring();
    struct owner *o = ring ? make_owner() : NULL;
    struct ring *known = o && atomic_load(&o->pid) == pid ? atomic_load(&o->ring) : NULL;
    if (ring && (!o || (known && known->id == ring->id))) {
        syscall(SYS_munmap, ring, sizeof *ring);
        ring = known;
    } else if (ring) {
        atomic_store(&o->ring, ring);
        atomic_store(&o->parent, syscall(SYS_getppid));
        atomic_store(&o->pid, pid);
    }
    errno = saved;
    return ring;
}

struct ring *own_ring(bool may_ask) {
    struct owner *o = atomic_load(&owner);
    long owners_pid = o ? atomic_load(&o->pid) : 0;
    if (owners_pid == 0 && (!may_ask || is_quiet()))
        return NULL;
    long pid = syscall(SYS_getpid);
    if (pid == owners_pid)
        return atomic_load(&o->ring);
    bool is_of_vfork = owners_pid != 0 && atomic_load(&o->parent) != pid; // or else the owner was
    return may_ask && !is_of_vfork ? say_hello(pid) : NULL;
}

bool is_watched_file(const struct ring *ring, const struct stat *st) { return S_ISREG(st->st_mode) && st->st_dev == ring->device; }

// hash_name is FNV-1a.
uint64_t hash_name(const char *name) {
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (; *name; name++)
        hash = (hash ^ (uint8_t)*name) * UINT64_C(0x100000001b3);
    return hash;
}

// take_slot steps over a few slots, whose calls may be blocked.
static struct slot *take_slot(struct ring *ring) {
    for (int tries = 0; tries < 16; tries++) {
        struct slot *slot = &ring->slots[atomic_fetch_add(&ring->taken, 1) % SLOTS];
        uint32_t free = FREE;
        if (atomic_compare_exchange_strong(&slot->state, &free, TAKEN))
            return slot;
    }
    return NULL;
}

// is_unread reports whether no report was found read for a second, as when the worker was replaced.
static bool is_unread(struct ring *ring, uint64_t time) {
    bool is_last_read = atomic_load(&ring->slots[(atomic_load(&ring->taken) - 1) % SLOTS].state) == FREE;
    bool is_late = !is_last_read && atomic_load(&ring->checked) + SECOND < time;
    if (is_last_read || is_late)
        atomic_store(&ring->checked, time);
    return is_late;
}

struct report begin_report(struct ring *ring, struct intent intent) {
    uint64_t time = now();
    bool must_greet = is_unread(ring, time) || (ring->greets_always && intent.deed == OPENS);
    struct slot *slot = must_greet ? NULL : take_slot(ring);
    if (!slot) {
        ring = say_hello(syscall(SYS_getpid));
        slot = ring ? take_slot(ring) : NULL;
    }
    if (slot) {
        slot->deed = intent.deed, slot->wild = intent.wild, slot->how = intent.how;
        slot->time = time, slot->name = intent.name, slot->inode = intent.inode;
        atomic_store_explicit(&slot->state, BEGUN, memory_order_release);
        atomic_fetch_add(&ring->changes, 1);
    }
    return (struct report){ring, slot};
}

void end_report(struct report report, const struct stat *st) {
    // A signal handler may have forked, and this be the child.
    if (!report.slot || atomic_load(&atomic_load(&owner)->pid) == 0)
        return;
    bool is_done = st && is_watched_file(report.ring, st);
    if (is_done)
        report.slot->inode = st->st_ino;
    atomic_store_explicit(&report.slot->state, is_done ? DONE : FAILED, memory_order_release);
    atomic_fetch_add(&report.ring->changes, 1);
}
