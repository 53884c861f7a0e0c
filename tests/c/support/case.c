/* Usage: PROGRAM [-g GID_INDEX] [-t ACK_TIMEOUT] [-s SERVER] [PREFIX...]
 * Runs the cases whose names start with a PREFIX, or all. Without -s it is the server. */
#include "case.h"

#include <arpa/inet.h>
#include <dirent.h>
#include <err.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "device.h"

enum { PORT = 18515, SECONDS_PER_CASE = 30, SLOWNESS = 10 };

struct settings settings = { .role = SERVER, .ack_timeout = 16 };

static struct test_case { const char *name; void (*run)(void); } cases[128];
static size_t case_count;
static int peer;

/* Shared with the process that runs a case, so that it outlives a crash. */
static struct { char step[200]; bool meant_to_die, was_skipped; } *progress;

void add_case(const char *name, void (*run)(void))
{
	CHECK(case_count < COUNT(cases));
	cases[case_count++] = (struct test_case){ name, run };
}

void fail(const char *file, int line, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	printf("%s:%d: ", file, line);
	vprintf(format, arguments);
	putchar('\n');
	_exit(1);
}

void check_equal(const char *file, int line, const char *what, uint64_t actual, uint64_t expected)
{
	if (actual != expected)
		fail(file, line, "%s is %ld (%#lx), not %ld (%#lx)", what, actual, actual, expected, expected);
}

void step(const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(progress->step, sizeof progress->step, format, arguments);
	va_end(arguments);
}

void die(void)
{
	progress->meant_to_die = true;
	kill(getpid(), SIGKILL);
	abort();
}

bool is_under_valgrind(void)
{
	return strstr(getenv("LD_PRELOAD") ?: "", "/vgpreload_");
}

void allow_seconds(int seconds)
{
	alarm(seconds * (is_under_valgrind() || getenv("IS_EMULATED") ? SLOWNESS : 1));
}

void skip_under_valgrind(const char *reason)
{
	if (!is_under_valgrind())
		return;
	step("%s", reason);
	progress->was_skipped = true;
	meet();
	exit(0);
}

void *lasting(size_t size)
{
	static struct block { struct block *older; max_align_t bytes[]; } *_Atomic newest;
	struct block *block = calloc(1, sizeof *block + size);
	CHECK(block);
	block->older = atomic_exchange(&newest, block);
	return block->bytes;
}

void swap(void *data, size_t size)
{
	if (send(peer, data, size, MSG_NOSIGNAL) != (ssize_t)size || recv(peer, data, size, MSG_WAITALL) != (ssize_t)size)
		FAIL("the other side has gone");
}

void meet(void)
{
	swap(&(char){ 0 }, 1);
}

void await_peer_exit(void)
{
	CHECK_EQ(recv(peer, &(char){ 0 }, 1, 0), 0);
}

void limit_descriptors(int count)
{
	struct rlimit limit;
	CHECK(!getrlimit(RLIMIT_NOFILE, &limit) && !setrlimit(RLIMIT_NOFILE, &(struct rlimit){ count, limit.rlim_max }));
}

int entries_of(const char *path)
{
	DIR *directory = opendir(path);
	int count = 0;
	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}

static int tcp_socket(void)
{
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1;
	CHECK(!setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on));
	CHECK(!setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on));
	return fd;
}

static int reach_peer(const struct sockaddr_in *server)
{
	static int listener = -1;
	if (IS_CLIENT) {
		int fd = tcp_socket();
		CHECK(!connect(fd, server, sizeof *server));
		return fd;
	}
	if (listener < 0) {
		listener = tcp_socket();
		CHECK(!bind(listener, server, sizeof *server) && !listen(listener, 1));
	}
	return accept4(listener, NULL, NULL, SOCK_CLOEXEC);
}

static bool passes(const struct test_case *test)
{
	memset(progress, 0, sizeof *progress);
	pid_t child = fork();
	if (!child) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		allow_seconds(SECONDS_PER_CASE);
		open_device();
		test->run();
		meet();
		exit(0);
	}
	close(peer);
	int status;
	CHECK_EQ(waitpid(child, &status, 0), child);
	if (status == (progress->meant_to_die ? SIGKILL : 0)) {
		if (progress->was_skipped)
			printf("skipped %s: %s\n", test->name, progress->step);
		else
			printf("ok %s\n", test->name);
		return true;
	}
	printf("FAILED %s: %s %s\n", test->name, progress->step, WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "");
	return false;
}

static bool is_wanted(const char *name, char **prefixes)
{
	bool wanted = !*prefixes;
	for (; *prefixes; prefixes++)
		wanted |= !strncmp(name, *prefixes, strlen(*prefixes));
	return wanted;
}

int main(int argc, char **argv)
{
	struct sockaddr_in server = { .sin_family = AF_INET, .sin_port = htons(PORT) };
	for (int option; (option = getopt(argc, argv, "g:t:s:")) != -1;) {
		if (option == 'g')
			settings.gid_index = atoi(optarg);
		else if (option == 't')
			settings.ack_timeout = atoi(optarg);
		else if (option == 's' && inet_aton(optarg, &server.sin_addr))
			settings.role = CLIENT;
		else
			errx(2, "arguments: [-g GID_INDEX] [-t ACK_TIMEOUT] [-s SERVER] [PREFIX...]");
	}
	/* Some cases count descriptors. */
	closefrom(STDERR_FILENO + 1);
	settings.server = server.sin_addr;
	setbuf(stdout, NULL);
	progress = mmap(NULL, sizeof *progress, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	int ran = 0, passed = 0;
	for (struct test_case *test = cases; test < cases + case_count; test++) {
		if (!is_wanted(test->name, argv + optind))
			continue;
		peer = reach_peer(&server);
		passed += passes(test);
		ran++;
	}
	if (!ran)
		errx(2, "no such case");
	return passed < ran;
}
