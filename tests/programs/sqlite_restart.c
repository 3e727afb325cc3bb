// The two lives of a service that keeps an SQLite database.
//
//   sqlite_restart crash FILE wal|delete
//     Make a database that is right only together with its log or journal, and die.
//   sqlite_restart restart FILE TIME strict|lenient [NAME...]
//     Open it at TIME, in nanoseconds since 1970, and print "whole", "none" or what
//     is wrong. With strict, "none" also takes that all its names are gone. It starts
//     early as soon as a NAME is gone from the directory of descriptor 3.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

// Each row takes a page. A committed row has the value 1.
#define ROWS 4
#define STORE 3
#define BILLION 1000000000LL
#define SETTLE_US 30000 // longer than a watcher has a name set aside

static void fail(const char *what, const char *detail)
{
    printf("%s: %s\n", what, detail);
    exit(0);
}

static sqlite3 *open_database(const char *file)
{
    sqlite3 *db;
    if (sqlite3_open(file, &db) != SQLITE_OK) fail("open", sqlite3_errmsg(db));
    return db;
}

static void run(sqlite3 *db, const char *sql)
{
    if (sqlite3_exec(db, sql, NULL, NULL, NULL) != SQLITE_OK) fail(sql, sqlite3_errmsg(db));
}

static int number(sqlite3 *db, const char *sql)
{
    sqlite3_stmt *query;
    if (sqlite3_prepare_v2(db, sql, -1, &query, NULL) != SQLITE_OK || sqlite3_step(query) != SQLITE_ROW)
        fail(sql, sqlite3_errmsg(db));
    int result = sqlite3_column_int(query, 0);
    sqlite3_finalize(query);
    return result;
}

static void fill(sqlite3 *db, int value)
{
    run(db, sqlite3_mprintf("CREATE TABLE t AS WITH RECURSIVE r(i) AS (SELECT 1 UNION SELECT i + 1 FROM r WHERE i < %d) "
                            "SELECT %d AS value, zeroblob(3000) FROM r", ROWS, value));
}

static void expect(sqlite3 *db, int value, const char *when)
{
    int right = number(db, sqlite3_mprintf("SELECT count(*) FROM t WHERE value = %d", value));
    if (right != ROWS) fail(when, sqlite3_mprintf("%d of %d rows are right", right, ROWS));
    if (!number(db, "SELECT integrity_check = 'ok' FROM pragma_integrity_check")) fail(when, "it is malformed");
}

static void crash(const char *file, const char *mode)
{
    sqlite3 *db = open_database(file);
    run(db, "PRAGMA journal_mode=memory");
    if (strcmp(mode, "wal") == 0) {
        fill(db, 0);
        run(db, "PRAGMA journal_mode=wal; UPDATE t SET value = 1");
    } else {
        fill(db, 1);
        run(db, "PRAGMA journal_mode=delete; BEGIN; UPDATE t SET value = 2");
        sqlite3_db_cacheflush(db);
    }
    raise(SIGKILL);
}

// It asks with open, since stat may answer from the kernel's cache.
static void expect_gone(const char *file, const char *suffix)
{
    if (open(sqlite3_mprintf("%s%s", file, suffix), O_RDONLY) >= 0 || errno != ENOENT) fail("only this is left", suffix);
}

static void await_start(long long time, char **names)
{
    sigset_t notice;
    sigemptyset(&notice);
    sigaddset(&notice, SIGIO);
    sigprocmask(SIG_BLOCK, &notice, NULL);
    if (*names && fcntl(openat(STORE, ".", O_RDONLY), F_NOTIFY, DN_DELETE | DN_RENAME | DN_MULTISHOT) < 0)
        fail("F_NOTIFY", strerror(errno));
    for (;;) {
        for (char **name = names; *name; name++)
            if (faccessat(STORE, *name, F_OK, 0) < 0) return;
        struct timespec now;
        clock_gettime(CLOCK_REALTIME, &now);
        long long left = time - now.tv_sec * BILLION - now.tv_nsec;
        if (left <= 0) return;
        sigtimedwait(&notice, NULL, &(struct timespec){left / BILLION, left % BILLION});
    }
}

static void restart(const char *file, long long time, int strict, char **names)
{
    sqlite3_close(open_database(":memory:")); // or the first open would be slow
    await_start(time, names);
    sqlite3 *db = open_database(file);

    // SQLite deletes what it finds beside an empty database, so this comes before any query.
    sqlite3_file *opened;
    sqlite3_int64 size;
    sqlite3_file_control(db, "main", SQLITE_FCNTL_FILE_POINTER, &opened);
    if (opened->pMethods->xFileSize(opened, &size) != SQLITE_OK) fail("size", strerror(errno));
    if (size == 0 && strict) {
        expect_gone(file, "-wal");
        expect_gone(file, "-shm");
        expect_gone(file, "-journal");
    }

    int found = number(db, "SELECT count(*) FROM sqlite_schema");
    if (found) {
        expect(db, 1, "at the restart");
        run(db, "UPDATE t SET value = 3");
    } else {
        run(db, "PRAGMA journal_mode=memory");
        fill(db, 0);
        run(db, "PRAGMA journal_mode=wal; UPDATE t SET value = 3");
    }

    // A removal that was under way must not touch what the service now uses.
    usleep(SETTLE_US);
    expect(open_database(file), 3, found ? "after a restart that found it" : "after a restart that made it anew");
    puts(found ? "whole" : "none");
}

int main(int argc, char **argv)
{
    if (argc < 4 || (strcmp(argv[1], "restart") == 0 && argc < 5)) return 2;
    // A watcher cannot tell whether a brief process opened a file before its exec,
    // and would have the test hold it. So the work is done by a child.
    pid_t child = fork();
    if (child != 0) {
        int status;
        if (child < 0 || wait(&status) < 0) fail("fork", strerror(errno));
        return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
    }
    if (strcmp(argv[1], "crash") == 0) crash(argv[2], argv[3]);
    restart(argv[2], atoll(argv[3]), strcmp(argv[4], "strict") == 0, argv + 5);
}
