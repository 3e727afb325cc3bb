// rough uses /dev/shm in the ways that are hardest on a preloaded library. Each
// way leaks segments, and exits 0 only if every call did what it does on tmpfs.
//
//   calls            every function that opens or sizes a file
//   threads, signals, forks, descriptors
//   cancel           leaks one, is cancelled in an open of it, prints 0 and waits
//   churn            makes and unlinks segments until it is killed
//   reopen N         opens one segment N times
//   race N OPENS     opens each of N segments so often, while a child opens it once past the shim
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : (dprintf(2, "line %d: %m\n", __LINE__), _exit(1)))

enum { NEW = O_CREAT | O_EXCL | O_RDWR };

static void size(int fd) { MUST(fd >= 0 && ftruncate(fd, 4096) == 0 && close(fd) == 0); }

static void leak(const char *prefix, long number) {
    char name[64];
    char *end = stpcpy(stpcpy(name, "/dev/shm/"), prefix);
    for (; number > 0; number /= 10)
        *end++ = (char)('0' + number % 10);
    *end = '\0';
    size(open(name, NEW, 0600));
}

int __open_2(const char *, int), __open64_2(const char *, int), __openat_2(int, const char *, int), __openat64_2(int, const char *, int);

static void calls(void) {
    char templates[4][32] = {"/dev/shm/aXXXXXX", "/dev/shm/bXXXXXX", "/dev/shm/cXXXXXX.s", "/dev/shm/dXXXXXX.s"};
    size(mkstemp(templates[0]));
    size(mkostemp64(templates[1], O_CLOEXEC));
    size(mkstemps64(templates[2], 2));
    size(mkostemps(templates[3], 2, 0));
    size(open64("//dev/shm/open64", NEW, 0600));
    size(dup(fileno(fopen("/dev/shm/fopen", "w+x"))));
    size(dup(fileno(freopen64("/dev/shm/freopen", "w+", stdin))));
    MUST(posix_fallocate(open("/dev/shm/allocated", NEW, 0600), 0, 4096) == 0);
    MUST(fallocate64(open("/dev/shm/allocated64", NEW, 0600), 0, 0, 4096) == 0);
    MUST(__open_2("/dev/shm/fopen", O_RDWR) >= 0 && __open64_2("/dev/shm/fopen", O_RDONLY) >= 0);
    MUST(fopen64("/dev/shm/open64", "r") && creat("/dev/shm/open64", 0600) >= 0);
    int dir = dirfd(opendir("/dev/shm"));
    size(openat(dir, "openat", NEW, 0600));
    MUST(__openat_2(dir, "openat", O_RDWR) >= 0 && __openat64_2(dir, "openat", O_RDWR) >= 0);
    MUST(chdir("/dev/shm") == 0);
    size(open("relative", NEW, 0640));
    struct stat st;
    MUST(stat("relative", &st) == 0 && (st.st_mode & 0777) == 0640);
    MUST(sem_open("/twice", O_CREAT, 0600, 0) != SEM_FAILED && sem_open("/twice", 0) != SEM_FAILED);

    const char *volatile nowhere = NULL;
    MUST(open(nowhere, O_RDONLY) < 0 && errno == EFAULT);
    MUST(unlink(nowhere) < 0 && errno == EFAULT);
    MUST(open("/dev/shm/missing", O_RDONLY) < 0 && errno == ENOENT);
    MUST(fopen("/dev/shm/fopen", "wx") == NULL && errno == EEXIST);
    MUST(remove("/dev/shm/missing") < 0 && errno == ENOENT);
    size(open("stolen", NEW, 0600));
    MUST(unlink("stolen") == 0 && unlinkat(dir, "stolen", 0) == 0 && remove("stolen") == 0);
    MUST(unlinkat(dir, "stolen", AT_REMOVEDIR) < 0 && errno == ENOENT);
    MUST(sem_unlink("/twice") == 0 && sem_unlink("/twice") == 0);
}

static void *leak_many(void *first) {
    for (long i = 1; i <= 200; i++)
        leak("thread", (long)first + i);
    return NULL;
}

static void threads(void) {
    pthread_t all[8];
    for (long i = 0; i < 8; i++)
        MUST(pthread_create(&all[i], NULL, leak_many, (void *)(i * 1000)) == 0);
    for (int i = 0; i < 8; i++)
        pthread_join(all[i], NULL);
}

static volatile long handled;

static void handle(int number) {
    int saved = errno;
    if (handled < 200)
        leak("handler", ++handled + 0 * number);
    errno = saved;
}

static void signals(void) {
    MUST(sigaction(SIGALRM, &(struct sigaction){.sa_handler = handle}, NULL) == 0);
    MUST(setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 50}}, NULL) == 0);
    for (long i = 1; handled < 200; i++) {
        size(shm_open("interrupted", NEW, 0600));
        MUST(shm_unlink("interrupted") == 0);
    }
}

static void reap(pid_t child) {
    int status;
    MUST(waitpid(child, &status, 0) == child && status == 0);
}

static int count_rings(void) {
    int count = 0;
    char line[512];
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        count += strstr(line, "shmgc-ring") != NULL;
    fclose(maps);
    return count;
}

static void vfork_and_open(void) {
    pid_t child = vfork();
    if (child == 0)
        _exit(open("/dev/shm/missing", O_RDONLY) >= 0 || errno != ENOENT);
    reap(child);
}

static void forks(void) {
    for (int i = 0; i < 20; i++)
        vfork_and_open();
    MUST(count_rings() <= 1);
    leak("parent", 1);
    for (volatile long i = 1; i <= 20; i++) {
        pid_t child = fork();
        if (child == 0) {
            leak("child", i);
            _exit(0);
        }
        reap(child);
        vfork_and_open();
        leak("parent", i + 1);
    }
}

static void descriptors(void) {
    leak("before", 1);
    int null = open("/dev/null", O_RDWR);
    MUST(null == 3); // so the library has kept none
    for (int fd = 4; fd < 64; fd++)
        MUST(dup2(null, fd) == fd);
    leak("replaced", 1);
    for (int fd = 3; fd < 64; fd++)
        close(fd);
    MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){4, 4}) == 0);
    leak("closed", 1);
}

static void *open_cancelled(void *name) {
    pthread_cancel(pthread_self());
    open(name, O_RDWR);
    _exit(1);
}

static void cancel(void) {
    leak("cancelled", 0);
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, open_cancelled, "/dev/shm/cancelled") == 0 && pthread_join(thread, NULL) == 0);
    usleep(1100000); // after which the report is stale
    dprintf(STDOUT_FILENO, "0\n");
    pause();
}

static void churn(void) {
    char name[32];
    snprintf(name, sizeof name, "churn%d", getpid());
    dprintf(STDOUT_FILENO, "0\n");
    for (;;) {
        size(shm_open(name, NEW, 0600));
        MUST(sem_close(sem_open(name, O_CREAT | O_EXCL, 0600, 0)) == 0);
        MUST(shm_unlink(name) == 0 && sem_unlink(name) == 0);
    }
}

static void reopen(long times) {
    leak("reopened", 0);
    for (long i = 0; i < times; i++)
        MUST(close(open("/dev/shm/reopened", O_RDWR)) == 0);
}

static void race(long files, long opens) {
    _Atomic long *turn = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t child = fork();
    for (long i = 0; i < files; i++) {
        char name[64];
        snprintf(name, sizeof name, "/dev/shm/raced%ld", i);
        if (child == 0) {
            while (*turn != 2 * i + 1) {}
            MUST(close((int)syscall(SYS_openat, AT_FDCWD, name, O_RDWR)) == 0);
            ++*turn;
            continue;
        }
        size(open(name, NEW, 0600));
        usleep((useconds_t)(rand() % 20000)); // to meet the daemon at any point
        ++*turn;
        for (long n = 0; n < opens; n++)
            MUST(close(open(name, O_RDWR)) == 0);
        while (*turn != 2 * i + 2) {}
    }
    if (child > 0)
        reap(child);
}

int main(int argc, char **argv) {
    const char *way = argc > 1 ? argv[1] : "";
    umask(0);
    if (strcmp(way, "calls") == 0) calls();
    else if (strcmp(way, "threads") == 0) threads();
    else if (strcmp(way, "signals") == 0) signals();
    else if (strcmp(way, "forks") == 0) forks();
    else if (strcmp(way, "descriptors") == 0) descriptors();
    else if (strcmp(way, "cancel") == 0) cancel();
    else if (strcmp(way, "churn") == 0) churn();
    else if (strcmp(way, "reopen") == 0 && argc > 2) reopen(atol(argv[2]));
    else if (strcmp(way, "race") == 0 && argc > 3) race(atol(argv[2]), atol(argv[3]));
    else return 2;
    return 0;
}
