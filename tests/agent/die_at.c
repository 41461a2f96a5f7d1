/* Preloaded into an agent: SIGKILL just before its sync or rename number $DIE_AT. */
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

static void count(void) {
    int is_agent = strcmp(program_invocation_short_name, "paddock-agent") == 0;
    if (is_agent && ++calls == atoi(getenv("DIE_AT"))) {
        kill(getpid(), SIGKILL);
    }
}

int fsync(int file) { return count(), syscall(SYS_fsync, file); }

int fdatasync(int file) { return count(), syscall(SYS_fdatasync, file); }

int renameat2(int from, const char *old, int to, const char *new, unsigned flags) {
    return count(), syscall(SYS_renameat2, from, old, to, new, flags);
}

int renameat(int from, const char *old, int to, const char *new) {
    return count(), syscall(SYS_renameat2, from, old, to, new, 0);
}

int rename(const char *old, const char *new) {
    return count(), syscall(SYS_renameat2, AT_FDCWD, old, AT_FDCWD, new, 0);
}
