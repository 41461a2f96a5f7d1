/* Preloaded into a server: its syncs misbehave while a file of the fault's name is in $DISK_FAULTS. */
#define _GNU_SOURCE
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static int is_on(const char *fault) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", getenv("DISK_FAULTS"), fault);
    return access(path, F_OK) == 0;
}

static int faulty_sync(long call, int file) {
    while (is_on("hang")) {
        usleep(10 * 1000);
    }
    if (is_on("slow")) {
        sleep(2);
    }
    if (is_on("fail")) {
        errno = EIO;
        return -1;
    }
    return (int)syscall(call, file);
}

int fsync(int file) { return faulty_sync(SYS_fsync, file); }

int fdatasync(int file) { return faulty_sync(SYS_fdatasync, file); }
