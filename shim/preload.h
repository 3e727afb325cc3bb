// What exec.c needs of preload.c.
#pragma once
#include "shim.h"

// struct program is what an exec was asked to run.
struct program {
    int dir;          // where a relative path starts, or the program itself if path is empty
    const char *path;
    bool searched;    // a path without a slash is looked for in PATH
};

// struct change is what an environment needs before a program gets it.
struct change {
    size_t room;      // the bytes that apply_change needs, or 0 if nothing changes
    size_t variables; // how many there are
    size_t index;     // of LD_PRELOAD, or variables if there is none
    bool add;         // the library is to be added, not taken out
};

// plan_change looks at the program and its environment. It keeps errno.
struct change plan_change(struct program program, char *const envp[]);

// apply_change makes a changed copy of envp in room.
char *const *apply_change(struct change change, char *const envp[], void *room);

// ENVIRONMENT_FOR returns envp, or a changed copy on the caller's stack. After vfork
// any other memory would stay behind in the parent.
#define ENVIRONMENT_FOR(envp, ...)                                                        \
    ({                                                                                    \
        struct change change = plan_change((struct program){__VA_ARGS__}, envp);          \
        change.room ? apply_change(change, envp, __builtin_alloca(change.room)) : (envp); \
    })
