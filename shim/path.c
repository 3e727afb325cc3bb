#include "path.h"

#include <fcntl.h>

enum { UNKNOWN, INSIDE, OUTSIDE };
static _Atomic int working_directory;
static _Atomic bool has_directory;

// below returns the rest of an absolute path that starts with the directory, or NULL.
static const char *below(const char *path) {
    const struct settings *s = settings();
    while (path[0] == '/' && path[1] == '/')
        path++;
    if (strncmp(path, s->dir, s->dir_length) != 0)
        return NULL;
    path += s->dir_length;
    return *path == '/' || *path == '\0' ? path : NULL;
}

// LONGEST bounds the paths that are put together here, on what may be a small stack.
enum { LONGEST = 1024 };

__attribute__((noinline)) static int find_working_directory(void) {
    int saved = errno;
    char path[LONGEST];
    int place = syscall(SYS_getcwd, path, sizeof path) > 0 && below(path) ? INSIDE : OUTSIDE;
    atomic_store(&working_directory, place);
    errno = saved;
    return place;
}

bool may_be_inside(struct path path) {
    __asm__("" : "+r"(path.text)); // libc's headers promise that it is not NULL, and programs do not
    if (!path.text)
        return false;
    if (path.dir == IN_DEV_SHM)
        return below("/dev/shm") != NULL;
    if (path.text[0] == '/')
        return below(path.text) != NULL;
    if (path.dir != AT_FDCWD && atomic_load(&has_directory))
        return true;
    int place = atomic_load(&working_directory);
    return (place == UNKNOWN ? find_working_directory() : place) == INSIDE;
}

void note_directory(void) { atomic_store(&has_directory, true); }

DECLARE_NEXT(chdir);
EXPORT int chdir(const char *path) {
    int result = NEXT(chdir)(path);
    atomic_store(&working_directory, UNKNOWN);
    return result;
}

DECLARE_NEXT(fchdir);
EXPORT int fchdir(int fd) {
    int result = NEXT(fchdir)(fd);
    atomic_store(&working_directory, UNKNOWN);
    return result;
}

// path_of writes where a descriptor or AT_FDCWD is, and returns its length or less than 1.
static long path_of(int dir, char *room, size_t size) {
    if (dir == AT_FDCWD)
        return syscall(SYS_getcwd, room, size) - 1;
    struct text link = {0};
    add(&link, "/proc/self/fd/");
    add_number(&link, (uint64_t)dir, 10, 1);
    return syscall(SYS_readlinkat, AT_FDCWD, link.bytes, room, size);
}

bool ask_about(enum question question, struct path path) {
    if (is_quiet() || strlen(path.text) >= LONGEST)
        return false;
    if (path.dir == IN_DEV_SHM)
        return ask(question, path.text, 0, NULL);
    if (path.text[0] == '/')
        return ask(question, below(path.text), 0, NULL);
    int saved = errno;
    char whole[LONGEST];
    long length = path_of(path.dir, whole, sizeof whole);
    errno = saved;
    if (length < 1 || (size_t)length + strlen(path.text) + 2 > sizeof whole)
        return false;
    whole[length] = '/';
    strcpy(whole + length + 1, path.text);
    return below(whole) && ask(question, below(whole), 0, NULL);
}

const char *base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

// Only glibc has this. musl gives a semaphore no prefix.
extern const char *gnu_get_libc_version(void) __attribute__((weak));

const char *semaphore_path(char room[SEMAPHORE_PATH], const char *name) {
    const char *start = gnu_get_libc_version ? "/dev/shm/sem." : "/dev/shm/";
    while (*name == '/')
        name++;
    if (strlen(start) + strlen(name) >= SEMAPHORE_PATH)
        return NULL;
    strcpy(room, start);
    return strcat(room, name);
}
