// Which paths lead into the directory. That goes by their text, so that the others
// cost nothing. A file that is opened by a path which is missed here is kept.
#pragma once
#include "shim.h"

// IN_DEV_SHM stands for the directory of a name that shm_open takes.
#define IN_DEV_SHM (-0x73686d)

// struct path is one as openat takes it.
struct path {
    int dir;
    const char *text;
};

// None of these changes errno.

bool may_be_inside(struct path path);
// note_directory says that a directory inside was opened, from which later paths may start.
void note_directory(void);
// ask_about asks a question about a path that may_be_inside.
bool ask_about(enum question question, struct path path);
const char *base_name(const char *path);

// semaphore_path writes where libc keeps a semaphore, and returns room, or NULL if the name is too long.
enum { SEMAPHORE_PATH = 280 };
const char *semaphore_path(char room[SEMAPHORE_PATH], const char *name);
