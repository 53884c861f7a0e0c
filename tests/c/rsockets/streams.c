/* rsockets. A case named linux_* holds with rdma-core's at the other end. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <rdma/rsocket.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/case.h"
#include "support/region.h"

#define CHECK_FAILS(call, error) (errno = 0, CHECK_EQ(call, -1), CHECK_EQ(errno, error))

static int new_socket(void)
{
	int fd = rsocket(AF_INET, SOCK_STREAM, 0);
	CHECK(fd >= 0);
	CHECK(!rsetsockopt(fd, SOL_RDMA, RDMA_IOMAPSIZE, &(int){ 2 }, sizeof(int)));
	return fd;
}

/* Both sides call this. The server gets a listener, and the client a socket and where to connect it. */
static int rendezvous(struct sockaddr_in *address)
{
	int fd = new_socket();
	*address = (struct sockaddr_in){ AF_INET };
	if (IS_SERVER) {
		CHECK(!rbind(fd, (struct sockaddr *)address, sizeof *address) && !rlisten(fd, 4));
		CHECK(!rgetsockname(fd, (struct sockaddr *)address, &(socklen_t){ sizeof *address }));
	}
	swap(&address->sin_port, sizeof address->sin_port);
	address->sin_addr = settings.server;
	return fd;
}

static int stream(void)
{
	struct sockaddr_in address;
	int fd = rendezvous(&address);
	if (IS_CLIENT)
		CHECK(!rconnect(fd, (struct sockaddr *)&address, sizeof address));
	else
		CHECK((fd = raccept(fd, NULL, NULL)) >= 0);
	return fd;
}

static short events_of(int fd, short wanted, int timeout)
{
	struct pollfd entry = { fd, wanted };
	CHECK(rpoll(&entry, 1, timeout) >= 0);
	return entry.revents;
}

CASE(linux_bytes_keep_their_order_and_a_half_close_leaves_the_other_half)
{
	enum { TOTAL = 1500000 };
	int fd = stream();
	uint8_t *expected = lasting(TOTAL), *got = lasting(TOTAL);
	uint64_t state = 1, cuts = settings.role + 2;
	for (size_t at = 0; at < TOTAL; at++)
		expected[at] = next_random(&state);
	for (int turn = CLIENT; turn <= SERVER; turn++) {
		for (ssize_t at = 0, count; at < TOTAL; at += count) {
			size_t length = 1 + next_random(&cuts) % (next_random(&cuts) % 4 ? 300 : 100000);
			length = length < TOTAL - at ? length : TOTAL - at;
			count = turn == settings.role ? rsend(fd, expected + at, length, 0) : rrecv(fd, got + at, length, 0);
			CHECK(count > 0);
		}
		if (turn == settings.role) {
			CHECK(!rshutdown(fd, SHUT_WR));
		} else {
			CHECK(!memcmp(got, expected, TOTAL));
			CHECK_EQ(rrecv(fd, got, 1, 0), 0);
		}
	}
	CHECK(!rclose(fd));
}

CASE(linux_a_mapped_buffer_is_written_before_the_data_that_follows)
{
	int fd = stream();
	char *buffer = lasting(5000), byte;
	if (IS_SERVER) {
		CHECK_EQ(riomap(fd, buffer, 5000, PROT_WRITE, 0, 7000), 7000);
		CHECK_EQ(rsend(fd, "m", 1, 0), 1);
		CHECK_EQ(rrecv(fd, &byte, 1, 0), 1);
		CHECK(!strcmp(buffer + 100, "placed") && !buffer[99]);
		CHECK(!riounmap(fd, buffer, 5000));
	} else {
		CHECK_EQ(rrecv(fd, &byte, 1, 0), 1);
		CHECK_EQ(riowrite(fd, "placed", 7, 7100, 0), 7);
		CHECK_EQ(rsend(fd, "w", 1, 0), 1);
	}
	meet();
}

CASE(own_calls_need_not_block)
{
	struct sockaddr_in address;
	int fd = rendezvous(&address), error = -1;
	CHECK(!rfcntl(fd, F_SETFL, O_NONBLOCK) && rfcntl(fd, F_GETFL) & O_NONBLOCK);
	if (IS_SERVER)
		CHECK_FAILS(raccept(fd, NULL, NULL), EAGAIN);
	meet();
	if (IS_CLIENT) {
		CHECK_FAILS(rconnect(fd, (struct sockaddr *)&address, sizeof address), EINPROGRESS);
		CHECK_EQ(events_of(fd, POLLOUT, 5000), POLLOUT);
		CHECK(!rgetsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){ sizeof error }) && !error);
	} else {
		CHECK_EQ(events_of(fd, POLLIN, 5000), POLLIN);
		CHECK((fd = raccept(fd, NULL, NULL)) >= 0);
	}
	char bytes[4096] = "";
	CHECK_FAILS(rrecv(fd, bytes, 1, MSG_DONTWAIT), EAGAIN);
	meet();
	size_t sent = 0;
	for (ssize_t count; IS_CLIENT && (count = rsend(fd, bytes, sizeof bytes, 0)) > 0; sent += count)
		CHECK(sent < 64 << 20);
	CHECK(IS_SERVER || errno == EAGAIN);
	swap(&sent, sizeof sent);
	for (ssize_t count; sent; sent -= count)
		CHECK((count = rrecv(fd, bytes, sizeof bytes, 0)) > 0);
	CHECK_EQ(events_of(fd, POLLIN | POLLOUT, 5000), POLLOUT);
	meet();
}

CASE(own_waits_cover_other_descriptors_too)
{
	int fd = stream(), ends[2];
	CHECK(!pipe(ends));
	struct pollfd both[] = { { fd, POLLIN }, { ends[0], POLLIN } };
	CHECK_EQ(rpoll(both, 2, 20), 0);
	CHECK_EQ(write(ends[1], "p", 1), 1);
	CHECK(rpoll(both, 2, -1) == 1 && !both[0].revents && both[1].revents == POLLIN);
	meet();
	struct iovec pieces[] = { { "ab", 2 }, { "cd", 2 } };
	CHECK_EQ(rwritev(fd, pieces, 2), 4);
	CHECK_EQ(events_of(fd, POLLIN, -1), POLLIN);
	fd_set readable;
	FD_ZERO(&readable);
	FD_SET(fd, &readable);
	FD_SET(ends[0], &readable);
	CHECK_EQ(rselect(FD_SETSIZE, &readable, NULL, NULL, NULL), 2);
	char got[5] = "";
	CHECK(rrecv(fd, got, 1, MSG_PEEK) == 1 && rrecv(fd, got, 4, MSG_WAITALL) == 4 && !strcmp(got, "abcd"));
	meet();
}

CASE(own_errors_are_a_sockets)
{
	struct sockaddr_in address;
	int fd = rendezvous(&address);
	CHECK_FAILS(rsend(fd, "", 1, 0), ENOTCONN);
	CHECK_FAILS(rsend(STDIN_FILENO, "", 1, 0), EBADF);
	CHECK(rsocket(AF_INET, SOCK_DGRAM, 0) < 0);
	CHECK(IS_CLIENT || !rclose(fd));
	meet();
	if (IS_CLIENT)
		CHECK_FAILS(rconnect(fd, (struct sockaddr *)&address, sizeof address), ECONNREFUSED);
	meet();
}

CASE(own_killed_peer_resets_the_stream)
{
	int fd = stream();
	meet();
	if (IS_SERVER)
		die();
	CHECK_FAILS(rrecv(fd, &(char){ 0 }, 1, 0), ECONNRESET);
	/* No peer is left to meet at the end. */
	_exit(0);
}

CASE(own_a_full_stream_closes_while_its_reader_is_away)
{
	int fd = stream(), sent = 0, received = 0;
	char byte = 0;
	if (IS_CLIENT) {
		while (events_of(fd, POLLOUT, 200))
			sent += rsend(fd, &byte, 1, MSG_DONTWAIT) == 1;
		CHECK(!rclose(fd));
	}
	swap(&sent, sizeof sent);
	if (IS_SERVER) {
		ssize_t count;
		while ((count = rrecv(fd, &byte, 1, 0)) == 1)
			received++;
		CHECK_EQ(count, 0);
		CHECK_EQ(received, sent);
		CHECK(!rclose(fd));
	}
}
