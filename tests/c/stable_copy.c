// Preloaded into a target. Each fdatasync keeps a copy of the image at the path in STABLE_COPY, so
// putting that back after the target's death loses all that was not flushed.
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int copy_data(int from, int to)
{
    off_t start = 0, size = lseek(from, 0, SEEK_END);
    while ((start = lseek(from, start, SEEK_DATA)) >= 0) {
        off_t place = start;
        if (copy_file_range(from, &start, to, &place, lseek(from, start, SEEK_HOLE) - start, 0) < 0)
            return -1;
    }
    return ftruncate(to, size);
}

int fdatasync(int image)
{
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    char draft[PATH_MAX];
    const char *stable = getenv("STABLE_COPY");
    snprintf(draft, sizeof draft, "%s.draft", stable);
    pthread_mutex_lock(&turn);
    int copy = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (copy < 0 || copy_data(image, copy) || close(copy) || rename(draft, stable))
        abort();
    pthread_mutex_unlock(&turn);
    return 0;
}
