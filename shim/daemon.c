// Each question takes a connection of its own to the socket on which the commands
// ask too. The system calls are raw: no other library sees them, and none is a
// cancellation point.
#include "shim.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/un.h>

#define TMPFS_MAGIC 0x01021994
#define SOCKET_DIR "/run/shmgc"

// Nothing is asked until then, because nobody was there or nobody answered.
static _Atomic uint64_t quiet_until;

static void stay_quiet(uint64_t time) { atomic_store_explicit(&quiet_until, now() + time, memory_order_relaxed); }

// is_trusted reports whether the other end is this user's or root's.
static bool is_trusted(int fd) {
    struct ucred peer;
    socklen_t size = sizeof peer;
    return syscall(SYS_getsockopt, fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
           (peer.uid == 0 || peer.uid == (uid_t)syscall(SYS_geteuid));
}

// connect_to takes a path, or with @ an abstract name, which anybody could have bound.
static bool connect_to(int fd, const char *name) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strlen(name);
    bool is_abstract = name[0] == '@';
    memcpy(address.sun_path, name, length);
    if (is_abstract)
        address.sun_path[0] = '\0';
    return syscall(SYS_connect, fd, &address, offsetof(struct sockaddr_un, sun_path) + length) == 0 &&
           (!is_abstract || is_trusted(fd));
}

static bool connect_to_watcher(int fd, uint64_t filesystem) {
    if (settings()->socket[0])
        return connect_to(fd, settings()->socket);
    struct text own = {0};
    add(&own, SOCKET_DIR "/watch-");
    add_number(&own, filesystem, 16, 16);
    add(&own, ".sock");
    return connect_to(fd, own.bytes) || connect_to(fd, SOCKET_DIR "/watch-all.sock");
}

struct header {
    uint8_t version, question;
    uint16_t length;
    uint32_t unused;
    uint64_t filesystem, number;
};

static bool send_question(int fd, struct header header, const char *text) {
    struct iovec parts[] = {{&header, sizeof header}, {(void *)text, header.length}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    return syscall(SYS_sendmsg, fd, &message, MSG_NOSIGNAL) == (long)(sizeof header + header.length);
}

static bool await_answer(int fd, uint64_t patience) {
    struct pollfd ready = {.fd = fd, .events = POLLIN};
    struct timespec left = {.tv_sec = (time_t)(patience / SECOND)}; // which the kernel counts down
    long count;
    do
        count = syscall(SYS_ppoll, &ready, 1, &left, NULL, 0);
    while (count < 0 && errno == EINTR);
    return count > 0;
}

// receive_answer returns its one byte, or -1.
static int receive_answer(int fd, int *received) {
    uint8_t answer;
    struct iovec part = {&answer, 1};
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof(int))];
    } control = {0};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    if (received) {
        message.msg_control = &control;
        message.msg_controllen = sizeof control;
    }
    if (syscall(SYS_recvmsg, fd, &message, MSG_CMSG_CLOEXEC) != 1)
        return -1;
    if (received && control.header.cmsg_type != SCM_RIGHTS)
        return answer == 1 ? 0 : answer;
    if (received)
        memcpy(received, CMSG_DATA(&control.header), sizeof *received);
    return answer;
}

enum { NO, YES, NOT_WATCHED };

static int exchange(struct header header, const char *text, int *received) {
    int fd = (int)syscall(SYS_socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return NO;
    int answer = NO;
    if (!connect_to_watcher(fd, header.filesystem))
        answer = NOT_WATCHED;
    else if (!send_question(fd, header, text))
        answer = -1;
    else if (await_answer(fd, header.question == SPACE ? 10 * SECOND : 5 * SECOND))
        answer = receive_answer(fd, received);
    else
        stay_quiet(10 * SECOND);
    syscall(SYS_close, fd);
    return answer;
}

static bool ask_watcher(enum question question, const char *text, uint64_t number, int *received) {
    struct statfs st;
    struct stat dir;
    if (syscall(SYS_statfs, settings()->dir, &st) < 0) {
        stay_quiet(SECOND);
        return false;
    }
    if (st.f_type != TMPFS_MAGIC) { // a mount sees all for itself
        atomic_store_explicit(&quiet_until, UINT64_MAX, memory_order_relaxed);
        return false;
    }
    // A watcher takes paths from the root of its tmpfs, of which a container may have only a part.
    if (syscall(SYS_newfstatat, AT_FDCWD, settings()->dir, &dir, 0) < 0 || dir.st_ino != 1) {
        stay_quiet(SECOND);
        return false;
    }
    uint32_t id[2];
    memcpy(id, &st.f_fsid, sizeof id);
    struct header header = {1, (uint8_t)question, (uint16_t)strlen(text), 0, (uint64_t)id[0] << 32 | id[1], number};
    int answer = exchange(header, text, received);
    if (answer < 0) // the worker has died over it, and its successor has the socket
        answer = exchange(header, text, received);
    if (answer == NOT_WATCHED || answer < 0)
        stay_quiet(SECOND);
    return answer == YES;
}

bool is_quiet(void) {
    uint64_t until = atomic_load_explicit(&quiet_until, memory_order_relaxed);
    return until == UINT64_MAX || (until != 0 && now() < until);
}

bool ask(enum question question, const char *text, uint64_t number, int *received) {
    int saved = errno;
    bool yes = !is_quiet() && ask_watcher(question, text, number, received);
    errno = saved;
    return yes;
}
