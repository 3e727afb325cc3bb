// tenant NAME MIB is a server that depends on /dev/shm. It makes a segment of that name,
// which must be free, and then uses /dev/shm round after round. It exits at the first
// error, and cleans up only after SIGTERM. Its process name shows the last round.
// A NAME that ends in - gets a new ending at each start.
#define _GNU_SOURCE
#include <dirent.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static long must(long result, const char *call) {
    if (result < 0)
        err(1, "%s", call);
    return result;
}

static int create(const char *name, off_t size) {
    int fd = (int)must(shm_open(name, O_CREAT | O_EXCL | O_RDWR, 0600), "create");
    must(ftruncate(fd, size), "ftruncate");
    if ((errno = posix_fallocate(fd, 0, size)) != 0)
        err(1, "fallocate");
    return fd;
}

// check_segment reads through the name what was written through the mapping.
static void check_segment(const char *name, long want) {
    long got = 0;
    int fd = (int)must(shm_open(name, O_RDONLY, 0), "open");
    must(read(fd, &got, sizeof got), "read");
    must(close(fd), "close");
    if (got != want)
        errx(1, "read %ld, and wrote %ld", got, want);
}

static void use_another_segment(const char *name) {
    char another[200];
    snprintf(another, sizeof another, "%s.brief", name);
    must(close(create(another, 4096)), "close");
    must(shm_unlink(another), "unlink");
}

// A predecessor that was killed before it had sized that segment has left a plain file, which stays.
static void remove_unsized(const char *name) {
    char path[200];
    struct stat st;
    snprintf(path, sizeof path, "/dev/shm%s.brief", name);
    if (stat(path, &st) == 0 && st.st_size == 0)
        must(unlink(path), "unlink");
}

static void list(void) {
    DIR *dir = opendir("/dev/shm");
    if (dir == NULL)
        err(1, "opendir");
    closedir(dir);
}

static volatile sig_atomic_t stop;

static void ask_to_stop(int number) { stop = number; }

int main(int argc, char **argv) {
    if (argc != 3 || strlen(argv[1]) == 0)
        errx(2, "usage: tenant NAME MIB");
    signal(SIGTERM, ask_to_stop);
    char name[128];
    snprintf(name, sizeof name, "/%s", argv[1]);
    if (name[strlen(name) - 1] == '-')
        snprintf(name, sizeof name, "/%s%ld", argv[1], (long)time(NULL));

    int fd = create(name, (off_t)atoi(argv[2]) << 20);
    volatile long *segment = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (segment == MAP_FAILED)
        err(1, "mmap");
    must(close(fd), "close");
    remove_unsized(name);

    for (long round = 1; !stop; round++) {
        *segment = round;
        check_segment(name, round);
        use_another_segment(name);
        list();
        char title[32];
        snprintf(title, sizeof title, "round %ld", round);
        must(prctl(PR_SET_NAME, title), "prctl");
        usleep(200000);
    }
    must(shm_unlink(name), "unlink");
}
