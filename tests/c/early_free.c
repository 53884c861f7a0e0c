// A library that frees before the shim's constructors have run, as dlerror does. Before glibc 2.34, a
// dlsym from there crashes, so this one has a dlsym that fails the test.
#include <stdlib.h>
#include <unistd.h>

void *dlsym(void *library, const char *name) { _exit(1); }

__attribute__((constructor)) static void use_the_heap(void) {
    void *volatile block = malloc(8);
    block = realloc(block, 4096);
    free(block);
    _exit(0);
}
