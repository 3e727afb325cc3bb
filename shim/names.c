// The calls that take a name away, or make one without opening a file.
#include "path.h"

#include <fcntl.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

// forgiven returns the result of an unlink, which is 0 too if the name was removed lately.
static int forgiven(int result, struct path path, int errno_before) {
    if (result == 0 || errno != ENOENT || !may_be_inside(path) || !ask_about(UNLINK, path))
        return result;
    errno = errno_before;
    return 0;
}

#define UNLINKING(name, dir)                                                 \
    DECLARE_NEXT(name);                                                      \
    EXPORT int name(const char *path) {                                      \
        int before = errno;                                                  \
        return forgiven(NEXT(name)(path), (struct path){dir, path}, before); \
    }
UNLINKING(unlink, AT_FDCWD)
UNLINKING(remove, AT_FDCWD)
UNLINKING(shm_unlink, IN_DEV_SHM)

DECLARE_NEXT(unlinkat);
EXPORT int unlinkat(int dir, const char *path, int flags) {
    int before = errno;
    int result = NEXT(unlinkat)(dir, path, flags);
    return flags & AT_REMOVEDIR ? result : forgiven(result, (struct path){dir, path}, before);
}

DECLARE_NEXT(sem_unlink);
EXPORT int sem_unlink(const char *name) {
    int before = errno;
    char path[SEMAPHORE_PATH];
    return forgiven(NEXT(sem_unlink)(name), (struct path){AT_FDCWD, semaphore_path(path, name)}, before);
}

// is_same_file reports whether a link would be from a file to itself, which a reclaim would remove.
static bool is_same_file(struct path a, struct path b) {
    int saved = errno;
    struct stat first, second;
    bool same = syscall(SYS_newfstatat, a.dir, a.text, &first, AT_EMPTY_PATH) == 0 &&
                syscall(SYS_newfstatat, b.dir, b.text, &second, 0) == 0 && first.st_ino == second.st_ino;
    errno = saved;
    return same;
}

// is_reclaimed reports whether a link has failed on an orphan, which is gone now.
static bool is_reclaimed(int result, struct path from, struct path to, int errno_before) {
    if (result == 0 || errno != EEXIST || !may_be_inside(to) || is_same_file(from, to) || !ask_about(EXCLUSIVE, to))
        return false;
    errno = errno_before;
    return true;
}

DECLARE_NEXT(link);
EXPORT int link(const char *from, const char *to) {
    int before = errno;
    int result = NEXT(link)(from, to);
    return is_reclaimed(result, (struct path){AT_FDCWD, from}, (struct path){AT_FDCWD, to}, before) ? NEXT(link)(from, to) : result;
}

DECLARE_NEXT(linkat);
EXPORT int linkat(int from_dir, const char *from, int to_dir, const char *to, int flags) {
    int before = errno;
    int result = NEXT(linkat)(from_dir, from, to_dir, to, flags);
    if (is_reclaimed(result, (struct path){from_dir, from}, (struct path){to_dir, to}, before))
        return NEXT(linkat)(from_dir, from, to_dir, to, flags);
    return result;
}

// A job's watcher hears of each directory by itself, and keeps what was in one before it got there.
static int covered(int result, struct path path) {
    if ((result == 0 || errno == EEXIST) && settings()->socket[0] == '@' && may_be_inside(path))
        ask_about(COVER, path);
    return result;
}

DECLARE_NEXT(mkdir);
EXPORT int mkdir(const char *path, mode_t mode) { return covered(NEXT(mkdir)(path, mode), (struct path){AT_FDCWD, path}); }

DECLARE_NEXT(mkdirat);
EXPORT int mkdirat(int dir, const char *path, mode_t mode) { return covered(NEXT(mkdirat)(dir, path, mode), (struct path){dir, path}); }

DECLARE_NEXT(mkdtemp);
EXPORT char *mkdtemp(char *template) {
    char *made = NEXT(mkdtemp)(template);
    if (made)
        covered(0, (struct path){AT_FDCWD, made});
    return made;
}
