// play does in /dev/shm what its arguments say, one step after another, and waits
// for nobody unless told to. So unlike an actor it can be faster than a watcher.
// A step that fails is printed, and ends the process.
//
//   open NAME FLAGS   FLAGS has r, w, c for O_CREAT|O_EXCL, and n for O_NOFOLLOW
//   size, write, close, map, map_write_only   act on the file that was opened last
//   touch, unmap      act on the last mapping
//   sem NAME, bind NAME, mkdir NAME, rename FROM TO, link FROM TO
//   remove NAME       unlinks a name, if it is there
//   { STEPS }         a forked child takes these steps; goes on when that ends or pauses
//   exec, setsid, sleep MILLISECONDS, exit STATUS
//   leave_main        the first thread exits, and another takes the remaining steps
//   pause             prints the pid, and waits for SIGUSR1
//   die               raises SIGKILL
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

// On TO_PARENT a child says that it pauses.
enum { SIZE = 8192, TO_PARENT = 200 };

static char *self, **words;
static int fd = -1;
static char *mapping;
static sigset_t resume;
static pthread_t first_thread;

static const char *next(void) { return *words ? *words++ : ""; }

static const char *next_path(void) {
    char *path;
    return asprintf(&path, "/dev/shm/%s", next()) < 0 ? "" : path;
}

static int open_next(void) {
    const char *path = next_path(), *letters = next();
    int flags = !strchr(letters, 'w') ? O_RDONLY : strchr(letters, 'r') ? O_RDWR : O_WRONLY;
    flags |= strchr(letters, 'c') ? O_CREAT | O_EXCL : 0;
    flags |= strchr(letters, 'n') ? O_NOFOLLOW : 0;
    return fd = open(path, flags, 0600);
}

static int map(int protection) {
    mapping = mmap(NULL, SIZE, protection, MAP_SHARED, fd, 0);
    return mapping == MAP_FAILED ? -1 : 0;
}

static int bind_next(void) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    strncpy(address.sun_path, next_path(), sizeof address.sun_path - 1);
    return bind(socket(AF_UNIX, SOCK_DGRAM, 0), (struct sockaddr *)&address, sizeof address);
}

static int with_two_paths(int (*call)(const char *, const char *)) {
    const char *from = next_path();
    return call(from, next_path());
}

static int fork_block(void) {
    char **end = words;
    for (int depth = 1; *end && (depth += (**end == '{') - (**end == '}')) > 0;)
        end++;
    int ends[2];
    pid_t child = *end && pipe(ends) == 0 ? fork() : -1;
    if (child < 0)
        return -1;
    if (child == 0) {
        *end = NULL;
        return dup2(ends[1], TO_PARENT) | close(ends[0]) | close(ends[1]);
    }
    words = end + 1;
    close(ends[1]);
    char byte;
    if (read(ends[0], &byte, 1) == 0)
        waitpid(child, NULL, 0);
    return close(ends[0]);
}

static int pause_here(void) {
    dprintf(STDOUT_FILENO, "%d\n", getpid());
    if (write(TO_PARENT, "", 1) == 1)
        close(TO_PARENT);
    int received;
    return sigwait(&resume, &received);
}

static void play(void);

// The kernel announces a thread's end after it has woken those who join it. A kill
// in between would read as that of one thread, in a process that then exited.
static bool first_thread_runs(void) {
    char call[8] = "";
    int file = open("/proc/self/syscall", O_RDONLY);
    bool runs = read(file, call, sizeof call - 1) > 0 && strcmp(call, "running") == 0;
    close(file);
    return runs;
}

static void *succeed(void *unused) {
    pthread_join(first_thread, &unused);
    while (first_thread_runs()) usleep(100);
    play();
    exit(0);
}

#define IS(name) (strcmp(step, name) == 0)

static long take(const char *step) {
    static const char block[SIZE] = "data";
    if (IS("open")) return open_next();
    if (IS("size")) return ftruncate(fd, SIZE);
    if (IS("write")) return write(fd, block, SIZE / 2);
    if (IS("close")) return close(fd);
    if (IS("map")) return map(PROT_READ | PROT_WRITE);
    if (IS("map_write_only")) return map(PROT_WRITE);
    if (IS("touch")) return *mapping = 1;
    if (IS("unmap")) return munmap(mapping, SIZE);
    if (IS("sem")) return sem_open(next(), O_CREAT | O_EXCL, 0600, 1) == SEM_FAILED ? -1 : 0;
    if (IS("bind")) return bind_next();
    if (IS("mkdir")) return mkdir(next_path(), 0700);
    if (IS("rename")) return with_two_paths(rename);
    if (IS("link")) return with_two_paths(link);
    if (IS("remove")) return unlink(next_path()) < 0 && errno != ENOENT ? -1 : 0;
    if (IS("{")) return fork_block();
    if (IS("setsid")) return setsid();
    if (IS("sleep")) return usleep((useconds_t)atoi(next()) * 1000);
    if (IS("pause")) return pause_here();
    if (IS("die")) return raise(SIGKILL);
    if (IS("exit")) _exit(atoi(next()));
    if (IS("exec")) {
        words[-1] = self;
        return execv(self, words - 1);
    }
    if (IS("leave_main")) {
        pthread_t successor;
        first_thread = pthread_self();
        pthread_create(&successor, NULL, succeed, NULL);
        pthread_exit(NULL);
    }
    errno = ENOSYS;
    return -1;
}

static void play(void) {
    while (*words) {
        char **step = words;
        if (take(next()) < 0) {
            dprintf(STDOUT_FILENO, "%s %s: %m\n", step[0], words > step + 1 ? step[1] : "");
            _exit(1);
        }
    }
}

int main(int argc, char **argv) {
    self = argv[0];
    words = argv + 1;
    sigemptyset(&resume);
    sigaddset(&resume, SIGUSR1);
    sigprocmask(SIG_BLOCK, &resume, NULL);
    play();
    return argc < 2;
}
