/* Looks at the view through every kind of call that it wraps. Its argument is an empty directory. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#define CLASS "/sys/class/infiniband"
#define DEVICE CLASS "/soft0"
#define LINK_LAYER DEVICE "/ports/1/link_layer"
#define NODE "/dev/infiniband/uverbs0"

#define CHECK(condition) \
    do { \
        if (!(condition)) { \
            fprintf(stderr, "line %d: %s (errno %d)\n", __LINE__, #condition, errno); \
            exit(1); \
        } \
    } while (0)
#define FAILS(call, error) CHECK((call) == -1 && errno == (error))

/* Keeps the compiler from seeing the value, so that a fortified build calls the checking variants. */
static volatile int read_only = O_RDONLY;
static volatile size_t room = PATH_MAX;

static int says_ethernet(FILE *file)
{
    char line[32];
    return file && fgets(line, sizeof line, file) && !strcmp(line, "Ethernet\n") && !fclose(file);
}

static int is_named(char *found, const char *expected)
{
    int same = found && !strcmp(found, expected);
    free(found);
    return same;
}

static void opening(void)
{
    CHECK(says_ethernet(fopen(LINK_LAYER, "re")));
    CHECK(says_ethernet(freopen(LINK_LAYER, "r", fopen("/dev/null", "r"))));
    CHECK(says_ethernet(fdopen(open(LINK_LAYER, O_RDONLY), "r")));
    CHECK(says_ethernet(fdopen(open(LINK_LAYER, read_only), "r")));
    CHECK(says_ethernet(fdopen(openat(AT_FDCWD, LINK_LAYER, read_only), "r")));
    CHECK(says_ethernet(fdopen(openat(open(DEVICE, O_PATH), "ports/1/link_layer", O_RDONLY), "r")));
    CHECK(says_ethernet(fopen("//sys/class/./infiniband//soft0/device/../ports/1/link_layer", "r")));
    CHECK(!chdir(DEVICE) && says_ethernet(fopen("ports/1/link_layer", "r")));
    FAILS(open(DEVICE "/missing", O_RDONLY), ENOENT);
    FAILS(open(LINK_LAYER "/", O_RDONLY), ENOTDIR);
}

static void writing(void)
{
    FAILS(open(LINK_LAYER, O_WRONLY | O_TRUNC), EACCES);
    FAILS(open(DEVICE "/new", O_RDONLY | O_CREAT, 0600), ENOENT);
    FAILS(open("/dev/infiniband/rdma_cm", O_RDWR), ENOENT);
    FAILS(access(LINK_LAYER, W_OK), EACCES);
    CHECK(!fopen(LINK_LAYER, "r+") && errno == EACCES);
    CHECK(!access(NODE, R_OK | W_OK) && !eaccess(NODE, W_OK) && !faccessat(AT_FDCWD, NODE, W_OK, 0));
    CHECK(open(NODE, O_RDWR) >= 0);
}

static void describing(void)
{
    struct stat status;
    struct statx extended;
    struct statvfs system;
    char text[PATH_MAX];
    CHECK(!stat(NODE, &status) && S_ISCHR(status.st_mode));
    CHECK(!lstat(NODE, &status) && S_ISCHR(status.st_mode));
    CHECK(!fstatat(AT_FDCWD, DEVICE, &status, 0) && S_ISDIR(status.st_mode));
    CHECK(!statx(AT_FDCWD, LINK_LAYER, 0, STATX_TYPE, &extended) && S_ISREG(extended.stx_mode));
    CHECK(!statvfs(CLASS, &system));
    CHECK(listxattr(DEVICE, NULL, 0) >= 0);
    CHECK(lgetxattr(DEVICE, "user.none", NULL, 0) == -1 && errno != ENOENT);
    FAILS(readlink(NODE, text, room), EINVAL);
    FAILS(readlinkat(AT_FDCWD, DEVICE, text, room), EINVAL);
}

static void naming(void)
{
    char name[PATH_MAX];
    CHECK(realpath(DEVICE "/ports/../device/", name) && !strcmp(name, DEVICE "/device"));
    CHECK(is_named(realpath(NODE, NULL), NODE));
    CHECK(is_named(canonicalize_file_name(CLASS "/."), CLASS));
    CHECK(!realpath(CLASS "/soft1", name) && errno == ENOENT);
}

static void listing(void)
{
    DIR *directory = opendir(CLASS);
    CHECK(directory && !closedir(directory));
    struct dirent **entries;
    CHECK(scandir(CLASS, &entries, NULL, alphasort) == 3 && !strcmp(entries[2]->d_name, "soft0"));
    for (int entry = 0; entry < 3; entry++)
        free(entries[entry]);
    free(entries);
    glob_t found;
    CHECK(!glob(CLASS "/*/ports/*/link_*", 0, NULL, &found));
    CHECK(!glob("/dev/nul?", GLOB_APPEND, NULL, &found) && found.gl_pathc == 2);
    CHECK(!strcmp(found.gl_pathv[0], LINK_LAYER) && !strcmp(found.gl_pathv[1], "/dev/null"));
    globfree(&found);
}

static void leaving(void)
{
    CHECK(is_named(realpath(DEVICE "/../..", NULL), "/sys/class"));
    CHECK(is_named(realpath("/dev/infiniband/../zero", NULL), "/dev/zero"));
    CHECK(!access(CLASS "/../infiniband_verbs/abi_version", R_OK));
    FAILS(access(CLASS "/missing/../..", F_OK), ENOENT);
}

static void other_paths(const char *scratch)
{
    struct stat status;
    errno = EDOM;
    CHECK(!stat("/", &status) && !stat(DEVICE, &status) && errno == EDOM);
    FAILS(stat("/dev/infinibandx", &status), ENOENT);
    const char *volatile null = NULL;
    char *pages = mmap(NULL, 2 * getpagesize(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *guard = pages + getpagesize();
    CHECK(!mprotect(guard, getpagesize(), PROT_NONE));
    CHECK(!access(memcpy(guard - sizeof CLASS, CLASS, sizeof CLASS), F_OK));
    /* Valgrind would rightly report them. */
    if (!strstr(getenv("LD_PRELOAD"), "/vgpreload_")) {
        FAILS(access(null, F_OK), EFAULT);
        FAILS(access(guard, F_OK), EFAULT);
        guard[-1] = '/';
        FAILS(access(guard - sizeof CLASS, F_OK), EFAULT);
    }
    umask(0);
    CHECK(!chdir(scratch) && !mkdir("dev", 0700));
    CHECK(open("dev/infiniband", O_CREAT | O_WRONLY, 0641) >= 0);
    CHECK(!stat("dev/infiniband", &status) && status.st_mode == (S_IFREG | 0641));
}

static void *open_while_cancelled(void *path)
{
    pthread_cancel(pthread_self());
    open(path, O_RDONLY);
    return NULL;
}

static void cancelling(char *path)
{
    pthread_t thread;
    void *result;
    CHECK(!pthread_create(&thread, NULL, open_while_cancelled, path));
    CHECK(!pthread_join(thread, &result) && result == PTHREAD_CANCELED);
}

static int worked_early;

static void before_any_constructor(void)
{
    worked_early = !access("/", F_OK);
}

__attribute__((used, section(".preinit_array"))) static void (*early)(void) = before_any_constructor;

int main(int count, char **arguments)
{
    CHECK(count == 2 && worked_early);
    opening();
    writing();
    describing();
    naming();
    listing();
    leaving();
    other_paths(arguments[1]);
    cancelling("/dev/null");
    cancelling(LINK_LAYER);
    puts("every call agrees");
}
