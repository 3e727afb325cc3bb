// ld.so complains on stderr of a preload that it cannot load. So this library takes
// itself out of LD_PRELOAD for a program of another architecture, for one that
// cannot see its file, and for whatever a launcher starts elsewhere.
//
// Files are read by system calls, which pass other preloads by and are no
// cancellation points.
#include "preload.h"

#include <elf.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/stat.h>

#define VARIABLE "LD_PRELOAD="
#define SEPARATORS ": "
// An environment that would take more stack than this is left as it is.
#define MOST_ROOM (64 * 1024)

// These are set once, at the start.
static const char *own_path;         // as LD_PRELOAD has it, or NULL unless shmgc run put it there
static const Elf64_Ehdr *own_header;
static bool in_launcher;             // this process has hidden the library from its own environment

// ASan ends a program unless its runtime is the first library. It still sees
// every call, since this library passes each on.
EXPORT const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

// find_variable returns the index of the last LD_PRELOAD, which is the one that glibc takes, or else *count.
static size_t find_variable(char *const envp[], size_t *count) {
    size_t found = SIZE_MAX, i = 0;
    for (; envp && envp[i]; i++) {
        if (envp[i][0] == 'L' && strncmp(envp[i], VARIABLE, strlen(VARIABLE)) == 0)
            found = i;
    }
    *count = i;
    return found < i ? found : i;
}

// find_entry returns this library's place in a list of preloads, or NULL.
static char *find_entry(char *list) {
    for (size_t length; *list; list += length + (list[length] != '\0')) {
        length = strcspn(list, SEPARATORS);
        if (length == strlen(own_path) && memcmp(list, own_path, length) == 0)
            return list;
    }
    return NULL;
}

// remove_entry shortens the list where it is, and returns whether the library was in it.
static bool remove_entry(char *list) {
    bool found = false;
    for (char *entry; (entry = find_entry(list)); found = true) {
        char *end = entry + strlen(entry), *rest = entry + strlen(own_path);
        if (*rest)
            rest++;
        else if (entry > list)
            entry--;
        memmove(entry, rest, (size_t)(end - rest));
        memset(end - (rest - entry), 0, (size_t)(rest - entry));
    }
    return found;
}

// is_runnable also keeps a device or a FIFO from being opened.
static bool is_runnable(int dir, const char *path) {
    struct stat file;
    return syscall(SYS_newfstatat, dir, path, &file, 0) == 0 && S_ISREG(file.st_mode) && (file.st_mode & 0111);
}

// is_foreign returns whether a file, or the interpreter of a script, is an ELF of
// another class or machine. The sizes are the kernel's.
static bool is_foreign(int dir, const char *path) {
    union {
        Elf64_Ehdr elf;
        char text[256 + 1];
    } start;
    for (int depth = 0; depth < 5 && is_runnable(dir, path); depth++) {
        long fd = syscall(SYS_openat, dir, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
        if (fd < 0)
            return false;
        long length = syscall(SYS_read, fd, start.text, sizeof start.text - 1);
        syscall(SYS_close, fd);
        if (length >= (long)sizeof(Elf32_Ehdr) && memcmp(start.text, ELFMAG, SELFMAG) == 0)
            return start.elf.e_ident[EI_CLASS] != own_header->e_ident[EI_CLASS] || start.elf.e_machine != own_header->e_machine;
        if (length < 2 || memcmp(start.text, "#!", 2) != 0)
            return false;
        start.text[length] = '\0';
        char *interpreter = start.text + 2 + strspn(start.text + 2, " \t");
        interpreter[strcspn(interpreter, " \t\n")] = '\0';
        dir = AT_FDCWD;
        path = interpreter;
    }
    return false;
}

// It is not inlined, so that a plain execve needs little stack.
__attribute__((noinline)) static bool is_foreign_in_path(const char *name) {
    const char *dirs = getenv("PATH");
    char path[1024];
    for (dirs = dirs ? dirs : "/bin:/usr/bin";; dirs++) {
        size_t length = strcspn(dirs, ":");
        if (length + 1 + strlen(name) < sizeof path) {
            memcpy(path, dirs, length);
            path[length] = '/';
            strcpy(path + length + (length > 0), name); // an empty one is the working directory
            if (is_runnable(AT_FDCWD, path) && syscall(SYS_faccessat, AT_FDCWD, path, X_OK) == 0)
                return is_foreign(AT_FDCWD, path);
        }
        dirs += length;
        if (!*dirs)
            return false;
    }
}

static bool can_load(struct program program) {
    // This asks as the real user and without capabilities, which is how the program will ask.
    if (syscall(SYS_faccessat, AT_FDCWD, own_path, R_OK) != 0)
        return false;
    if (!program.path)
        return true;
    if (!*program.path) {
        struct text path = {0}; // the descriptor itself may be O_PATH
        add(&path, "/proc/self/fd/");
        add_number(&path, (unsigned)program.dir, 10, 1);
        return !is_foreign(AT_FDCWD, path.bytes);
    }
    if (program.searched && !strchr(program.path, '/'))
        return !is_foreign_in_path(program.path);
    return !is_foreign(program.dir, program.path);
}

struct change plan_change(struct program program, char *const envp[]) {
    struct change change = {0};
    if (!own_path)
        return change;
    change.index = find_variable(envp, &change.variables);
    char *list = change.index < change.variables ? envp[change.index] + strlen(VARIABLE) : "";
    bool listed = find_entry(list);
    change.add = !listed && in_launcher && !strstr(list, "libshmgc.so");
    if (!listed && !change.add)
        return change;
    int saved = errno;
    size_t room = (change.variables + 2) * sizeof(char *) + sizeof VARIABLE + strlen(list) + 1 + strlen(own_path);
    if (room <= MOST_ROOM && can_load(program) != listed)
        change.room = room;
    errno = saved;
    return change;
}

char *const *apply_change(struct change change, char *const envp[], void *room) {
    char **copy = room, *variable = (char *)(copy + change.variables + 2), *list = variable + strlen(VARIABLE);
    strcpy(variable, change.index < change.variables ? envp[change.index] : VARIABLE);
    if (change.add)
        strcat(strcat(list, *list ? ":" : ""), own_path);
    else
        remove_entry(list);
    size_t count = 0;
    for (size_t i = 0; i < change.variables; i++) {
        if (i != change.index)
            copy[count++] = envp[i];
    }
    if (*list)
        copy[count++] = variable;
    copy[count] = NULL;
    return room;
}

// A launcher sends its environment to another node or into an image, where no exec
// of ours comes between. So the library hides from that environment, and is added
// again for what the launcher starts here, such as local ranks. MPI's helpers are
// listed since they give those ranks the environment that they were sent.
static const char *const launchers[] = {
    "srun", "sbatch", "qsub", "bsub",
    "mpirun", "mpiexec", "orterun", "oshrun", "orted", "prterun", "prte", "prted", "hydra_pmi_proxy",
    "apptainer", "singularity", "podman",
};

// is_launcher also takes a name with an ending, such as mpiexec.hydra.
static bool is_launcher(const char *path) {
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    size_t length = strcspn(name, ".");
    for (size_t i = 0; i < sizeof launchers / sizeof *launchers; i++) {
        if (strlen(launchers[i]) == length && memcmp(launchers[i], name, length) == 0)
            return true;
    }
    return false;
}

__attribute__((constructor)) static void start(void) {
    // Whoever has preloaded the library by hand wants it to travel.
    const char *added = setting("SHMGC_PRELOADED");
    Dl_info own;
    if (!added || !loader().dladdr(&own_path, &own) || !own.dli_fname || strcmp(added, own.dli_fname) != 0)
        return;
    own_header = own.dli_fbase;
    own_path = own.dli_fname;

    const char *program = (const char *)getauxval(AT_EXECFN);
    if (!program || !is_launcher(program))
        return;
    // The variable stays, even if empty. Go reads the kernel's array, and not environ.
    size_t count, index = find_variable(environ, &count);
    in_launcher = index < count && remove_entry(environ[index] + strlen(VARIABLE));
}
