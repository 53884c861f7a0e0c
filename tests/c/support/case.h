/* Test cases that two processes run in step, and their checks. */
#pragma once

#include <errno.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum role { CLIENT, SERVER };

extern struct settings {
	enum role role;
	int gid_index;
	int ack_timeout;
	/* Known to the client only. */
	struct in_addr server;
} settings;

#define IS_CLIENT (settings.role == CLIENT)
#define IS_SERVER (settings.role == SERVER)
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define EACH(item, array) for (__typeof__(&(array)[0]) item = (array); item < (array) + COUNT(array); item++)

/* Defines a case. Both sides run it, each in a fresh process with the device open. */
#define CASE(name) \
	static void name(void); \
	__attribute__((constructor)) static void add_##name(void) { add_case(#name, name); } \
	static void name(void)

#define FAIL(...) fail(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s is false (errno %d)", #condition, errno))
#define CHECK_EQ(actual, expected) check_equal(__FILE__, __LINE__, #actual, actual, expected)
/* For calls that return null and set errno. */
#define CHECK_REFUSED(call, error) (errno = 0, CHECK(!(call)), CHECK_EQ(errno, error))

void add_case(const char *name, void (*run)(void));
_Noreturn void fail(const char *file, int line, const char *format, ...) __attribute__((format(printf, 3, 4)));
void check_equal(const char *file, int line, const char *what, uint64_t actual, uint64_t expected);

/* Says what the case is doing, for the message if it fails. */
void step(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Ends this side's case with SIGKILL, which is then no failure. */
_Noreturn void die(void);

/* Starts the limit against hangs afresh. */
void allow_seconds(int seconds);
bool is_under_valgrind(void);
/* Both sides call this first, in a case that Valgrind cannot run. */
void skip_under_valgrind(const char *reason);
/* Zeroed memory that lasts as long as the case, and is no leak. */
void *lasting(size_t size);

/* These talk to the other side over TCP, without a call into the verbs library. */
void swap(void *data, size_t size);
void meet(void);
void await_peer_exit(void);

void limit_descriptors(int count);
/* Counts the entries of a directory such as /proc/self/fd. */
int entries_of(const char *path);
