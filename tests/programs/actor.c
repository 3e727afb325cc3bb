// actor makes the libc calls that a test names, one a line on stdin, and answers
// each with its result or with minus its errno. Numbers are as C writes them.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <pthread.h>
#include <semaphore.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

static char *self;

static long number(const char *word) { return word ? strtol(word, NULL, 0) : 0; }
static long pointer(void *p) { return p == MAP_FAILED ? -1 : (long)p; }

static void answer(long result) {
    char line[32];
    int length = snprintf(line, sizeof line, "%ld\n", result < 0 ? -(long)errno : result);
    if (write(STDOUT_FILENO, line, (size_t)length) != length)
        _exit(1);
}

static long socket_at(const char *path, int type, int (*place)(int, const struct sockaddr *, socklen_t)) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    strncpy(address.sun_path, path, sizeof address.sun_path - 1);
    int fd = socket(AF_UNIX, type, 0);
    return place(fd, (struct sockaddr *)&address, sizeof address) < 0 ? -1 : fd;
}

// pass sends fd on a socket, or with fd -1 receives one.
static long pass(int socket, int fd) {
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof fd)];
    } control = {.header = {.cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    char byte = 0;
    struct iovec data = {&byte, 1};
    struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
    if (fd >= 0)
        return sendmsg(socket, &message, 0);
    if (recvmsg(socket, &message, 0) < 0)
        return -1;
    memcpy(&fd, CMSG_DATA(&control.header), sizeof fd);
    return fd;
}

static long run(char **w);
static void *converse(void *greet);

static void *run_in_thread(void *words) {
    long result = run(words);
    return (void *)(result < 0 ? -(long)errno : result);
}

static long in_threads(long count, char **words) {
    pthread_t threads[64];
    long result = 0;
    for (long i = 0; i < count; i++)
        pthread_create(&threads[i], NULL, run_in_thread, words);
    for (long i = 0; i < count; i++) {
        void *each;
        pthread_join(threads[i], &each);
        result = result < 0 ? result : (long)each;
    }
    errno = (int)-result;
    return result;
}

// churn makes, uses and removes private segments; for ever if rounds is 0.
static long churn(long rounds) {
    if (rounds == 0)
        answer(0);
    for (long i = 0; i < rounds || rounds == 0; i++) {
        int id = shmget(IPC_PRIVATE, 4096, IPC_CREAT | 0600);
        void *at = id < 0 ? MAP_FAILED : shmat(id, NULL, 0);
        if (at == MAP_FAILED || shmdt(at) < 0 || shmctl(id, IPC_RMID, NULL) < 0)
            return -1;
    }
    return 0;
}

// The child of a fork takes the conversation over, and the parent only lives on.
static long hand_over(void) {
    signal(SIGCHLD, SIG_IGN);
    pid_t child = fork();
    while (child > 0)
        pause();
    return child < 0 ? -1 : getpid();
}

static long fill(long fd, long size) {
    static char block[65536];
    memset(block, 'x', sizeof block);
    for (long done = 0, n; done < size; done += n)
        if ((n = write((int)fd, block, size - done < (long)sizeof block ? (size_t)(size - done) : sizeof block)) < 0)
            return -1;
    return size;
}

#define IS(name) (strcmp(w[0], name) == 0)

static long run(char **w) {
    long a = number(w[1]), b = number(w[2]), c = number(w[3]);
    struct stat st;
    if (IS("open")) return open(w[1], (int)b, (mode_t)c);
    if (IS("shm_open")) return shm_open(w[1], (int)b, (mode_t)c);
    if (IS("sem_open")) return (a = (long)sem_open(w[1], (int)b, 0600, 1)) == (long)SEM_FAILED ? -1 : a;
    if (IS("sem_trywait")) return sem_trywait((sem_t *)a);
    if (IS("close")) return close((int)a);
    if (IS("ftruncate")) return ftruncate((int)a, b);
    if (IS("fallocate")) return fallocate((int)a, 0, 0, b);
    if (IS("write")) return fill(a, b);
    if (IS("size")) return fstat((int)a, &st) < 0 ? -1 : st.st_size;
    if (IS("device")) return stat(w[1], &st) < 0 ? -1 : (long)st.st_dev;
    if (IS("mmap")) return pointer(mmap(NULL, (size_t)b, PROT_READ | PROT_WRITE, MAP_SHARED, (int)a, 0));
    if (IS("munmap")) return munmap((void *)a, (size_t)b);
    if (IS("poke")) return *(volatile long *)a = b;
    if (IS("touch")) return memset((void *)a, 1, (size_t)b) == NULL;
    if (IS("peek")) return *(volatile long *)a;
    if (IS("unlink")) return unlink(w[1]);
    if (IS("shm_unlink")) return shm_unlink(w[1]);
    if (IS("rename")) return rename(w[1], w[2]);
    if (IS("link")) return link(w[1], w[2]);
    if (IS("symlink")) return symlink(w[1], w[2]);
    if (IS("mkdir")) return mkdir(w[1], (mode_t)b);
    if (IS("mkfifo")) return mkfifo(w[1], 0600);
    if (IS("chdir")) return chdir(w[1]);
    if (IS("chmod")) return chmod(w[1], (mode_t)b);
    if (IS("chown")) return chown(w[1], (uid_t)b, (gid_t)c);
    if (IS("set_flags")) return ioctl((int)a, _IOW('f', 2, long), &b); // FS_IOC_SETFLAGS, which musl lacks
    if (IS("getxattr")) return getxattr(w[1], w[2], NULL, 0);
    if (IS("setxattr")) return setxattr(w[1], w[2], w[3], strlen(w[3]), 0);
    if (IS("bind")) return socket_at(w[1], SOCK_DGRAM, bind);
    if (IS("listen")) return (a = socket_at(w[1], SOCK_STREAM, bind)) < 0 || listen((int)a, 8) < 0 ? -1 : a;
    if (IS("unshare")) return unshare((int)a);
    if (IS("connect")) return socket_at(w[1], SOCK_DGRAM, connect);
    if (IS("dial")) return socket_at(w[1], SOCK_STREAM, connect);
    if (IS("send")) return pass((int)a, (int)b);
    if (IS("receive")) return pass((int)a, -1);
    if (IS("shmget")) return shmget((key_t)a, (size_t)b, (int)c);
    if (IS("shmat")) return pointer(shmat((int)a, NULL, 0));
    if (IS("raw_shmget")) return syscall(SYS_shmget, a, b, c);
    if (IS("raw_shmat")) return syscall(SYS_shmat, a, NULL, 0);
    if (IS("shmdt")) return shmdt((void *)a);
    if (IS("rmid")) return shmctl((int)a, IPC_RMID, NULL);
    if (IS("churn")) return churn(a);
    if (IS("become")) return setgroups(0, NULL) || setgid((gid_t)a) || setuid((uid_t)a) ? -1 : 0;
    if (IS("name")) return prctl(PR_SET_NAME, w[1]);
    if (IS("setsid")) return setsid();
    if (IS("raise")) return signal((int)a, SIG_DFL), raise((int)a);
    if (IS("fork")) return hand_over();
    if (IS("exec")) return execl(self, self, (char *)NULL); // its greeting is the answer
    if (IS("threads")) return in_threads(a, w + 2);
    if (IS("errno_after")) {
        errno = EDOM;
        run(w + 1);
        return errno;
    }
    if (IS("leave_main")) {
        pthread_t heir;
        pthread_create(&heir, NULL, converse, NULL);
        pthread_exit(NULL);
    }
    if (IS("exit")) exit((int)a);
    errno = ENOSYS;
    return -1;
}

static void *converse(void *unused) {
    answer(getpid());
    for (char line[8192]; fgets(line, sizeof line, stdin);) {
        char *words[12] = {0}, *rest = line;
        for (int i = 0; i < 7; i++)
            words[i] = strsep(&rest, " \n");
        answer(run(words));
    }
    exit(unused != NULL);
}

static void quit(int number) { _exit(number != SIGUSR1); }

int main(int argc, char **argv) {
    self = argv[0];
    umask(0);
    signal(SIGUSR1, quit);
    converse(NULL);
    return argc;
}
