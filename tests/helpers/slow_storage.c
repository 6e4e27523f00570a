// Preloaded to make storage slow. A call on a path under "d/" first sleeps SLOW_LOOKUP
// milliseconds, and a shared mapping of a file past its start, SLOW_MMAP.
//
// With SLOW_SEEK, the files under "d/" are on one disk that reads 400 MB a second, and takes that
// many milliseconds to go anywhere else. Each read prints its size, and whether it was a seek.
// SLOW_REFUSES makes "open" or "read" refuse direct reads.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/fcntl.h>
#include <pthread.h>
#include <stdio.h>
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

static int refuses(const char *call) {
    const char *refused = getenv("SLOW_REFUSES");
    return refused && strcmp(refused, call) == 0 && (errno = EINVAL);
}

// For each descriptor of a file under "d/", a hash of its path, and whether it is direct.
static struct { unsigned long name; int is_direct; } files[1 << 16];

int open64(const char *path, int flags, mode_t mode) {
    look_up(path);
    if (flags & O_DIRECT && refuses("open")) return -1;
    int file = REAL(open64)(path, flags, mode);
    if (file >= 0 && file < 1 << 16) {
        files[file].name = 0, files[file].is_direct = flags & O_DIRECT;
        for (const char *c = strstr(path, "/d/"); c && *c; c++) files[file].name = files[file].name * 131 + *c;
    }
    return file;
}

ssize_t pread64(int file, void *buffer, size_t length, off64_t offset) {
    static pthread_mutex_t disk = PTHREAD_MUTEX_INITIALIZER;
    static unsigned long last_name;
    static off64_t last_end;
    if (file < 0 || file >= 1 << 16 || !files[file].name) return REAL(pread64)(file, buffer, length, offset);
    if (files[file].is_direct && refuses("read")) return -1;
    ssize_t count = REAL(pread64)(file, buffer, length, offset);
    if (count > 0 && getenv("SLOW_SEEK")) {
        pthread_mutex_lock(&disk);
        int seeks = files[file].name != last_name || offset != last_end;
        if (seeks) delay("SLOW_SEEK");
        nanosleep(&(struct timespec){0, count * 5 / 2}, NULL);
        last_name = files[file].name, last_end = offset + count;
        fprintf(stderr, "%zd %d\n", count, seeks);
        pthread_mutex_unlock(&disk);
    }
    return count;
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
