// Preloaded to make storage slow. A call on a path under "d/" first sleeps SLOW_LOOKUP
// milliseconds, and a shared mapping of a file past its start, SLOW_MMAP.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <time.h>

static void delay(const char *variable) {
    const char *text = getenv(variable);
    long milliseconds = text ? atol(text) : 0;
    nanosleep(&(struct timespec){milliseconds / 1000, milliseconds % 1000 * 1000000}, NULL);
}

static void look_up(const char *path) {
    if (path && (strncmp(path, "d/", 2) == 0 || strstr(path, "/d/"))) delay("SLOW_LOOKUP");
}

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

int open64(const char *path, int flags, mode_t mode) {
    look_up(path);
    return REAL(open64)(path, flags, mode);
}

int statx(int folder, const char *path, int flags, unsigned mask, void *result) {
    look_up(path);
    return REAL(statx)(folder, path, flags, mask, result);
}

int stat64(const char *path, void *result) {
    look_up(path);
    return REAL(stat64)(path, result);
}

int lstat64(const char *path, void *result) {
    look_up(path);
    return REAL(lstat64)(path, result);
}

void *mmap64(void *address, size_t length, int protection, int flags, int file, off64_t offset) {
    if (file >= 0 && offset > 0) delay("SLOW_MMAP");
    return REAL(mmap64)(address, length, protection, flags, file, offset);
}
