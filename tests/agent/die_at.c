/* Preloaded into an agent: SIGKILL just before call number $DIE_AT of the function $DIE_IN. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static atomic_int calls;

static void count(const char *function) {
    int is_agent = strcmp(program_invocation_short_name, "paddock-agent") == 0;
    if (is_agent && strcmp(function, getenv("DIE_IN")) == 0 && ++calls == atoi(getenv("DIE_AT"))) {
        kill(getpid(), SIGKILL);
    }
}

int fsync(int file) { return count("fsync"), syscall(SYS_fsync, file); }

int fdatasync(int file) { return count("fdatasync"), syscall(SYS_fdatasync, file); }

int renameat2(int from, const char *old, int to, const char *new, unsigned flags) {
    return count("renameat2"), syscall(SYS_renameat2, from, old, to, new, flags);
}

int renameat(int from, const char *old, int to, const char *new) {
    return count("renameat"), syscall(SYS_renameat2, from, old, to, new, 0);
}

int rename(const char *old, const char *new) {
    return count("rename"), syscall(SYS_renameat2, AT_FDCWD, old, AT_FDCWD, new, 0);
}
