// A mount is told of each shmget and shmat by getting an extended attribute whose
// name is the message (internal/sysv/message.go). A watcher gets the same message
// as a question. The real call is made whatever either answers.
#include "shim.h"

#include <sys/shm.h>
#include <sys/xattr.h>

#define PREFIX "system.shmgc.sysv."
#define VERSION "1"

// tell sends one message and returns whether the daemon took it. errno is kept.
static bool tell(const char *op, const uint64_t *numbers, size_t count) {
    int saved = errno;
    struct text name = {0};
    add(&name, PREFIX VERSION ".");
    add(&name, op);
    for (size_t i = 0; i < count; i++) {
        add(&name, ".");
        add_number(&name, numbers[i], 16, 1);
    }
    const char *dir = setting("SHMGC_DIR"), *message = name.bytes + strlen(PREFIX);
    int error = getxattr(dir ? dir : "/dev/shm", name.bytes, NULL, 0) < 0 ? errno : 0;
    if ((error == ENOTSUP || error == ENODATA) && ask(SYSV, message, (uint64_t)syscall(SYS_gettid), NULL))
        error = 0;
    debug(message, error);
    errno = saved;
    return error == 0;
}

// The daemon hears of the call first, so that it knows what to look for if the
// process is killed before it can report the result.
DECLARE_NEXT(shmget);
EXPORT int shmget(key_t key, size_t size, int flags) {
    bool heard = tell("g", (uint64_t[]){(uint32_t)key, size, (uint32_t)flags}, 3);
    int id = NEXT(shmget)(key, size, flags);
    if (heard && id >= 0)
        tell("r", (uint64_t[]){(uint64_t)id}, 1);
    else if (heard)
        tell("f", NULL, 0);
    return id;
}

// The daemon hears of this first too, so that it cannot collect the segment in between.
DECLARE_NEXT(shmat);
EXPORT void *shmat(int id, const void *address, int flags) {
    if (id >= 0)
        tell("a", (uint64_t[]){(uint64_t)id}, 1);
    return NEXT(shmat)(id, address, flags);
}
