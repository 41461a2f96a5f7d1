/* Preloaded into a client: a name under .test has the addresses in the file $TEST_NAMES/NAME. The
 * word "hang" there makes the lookup wait for ever. No such name reaches a real resolver. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                struct addrinfo **result) {
    __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
    if (!name || !strstr(name, ".test")) {
        return real(name, service, hints, result);
    }
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", getenv("TEST_NAMES"), name);
    FILE *file = fopen(path, "r");
    if (!file) {
        return EAI_NONAME;
    }
    *result = NULL;
    struct addrinfo **end = result;
    char address[64];
    while (fscanf(file, "%63s", address) == 1) {
        while (strcmp(address, "hang") == 0) {
            pause();
        }
        for (real(address, service, hints, end); *end;) {
            end = &(*end)->ai_next;
        }
    }
    fclose(file);
    return *result ? 0 : EAI_NONAME;
}
