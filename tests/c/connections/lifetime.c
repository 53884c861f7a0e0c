/* Processes that die, and processes that go on for long. */
#include <malloc.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "id.h"

static void outlive(enum role victim)
{
	struct rdma_cm_id *id = establish(rendezvous(RDMA_PS_TCP));
	exchange(id, 9);
	if (settings.role == victim)
		die();
	CHECK(expect(RDMA_CM_EVENT_DISCONNECTED, 0).e.id == id);
	_exit(0);
}

CASE(linux_a_dead_client_disconnects)
{
	outlive(CLIENT);
}

CASE(linux_a_dead_server_disconnects)
{
	outlive(SERVER);
}

CASE(linux_a_dead_server_rejects_what_waits)
{
	struct rdma_cm_id *id = rendezvous(RDMA_PS_TCP);
	if (IS_SERVER) {
		await_event();
		die();
	}
	CHECK(!rdma_connect(with_qp(id), NULL));
	expect(RDMA_CM_EVENT_REJECTED, 28);
	_exit(0);
}

CASE(own_a_dead_process_frees_its_port_at_once)
{
	/* This keeps the helper, which would otherwise end with each child. */
	listener_on(RDMA_PS_TCP, "0.0.0.0", 0);
	for (int round = 0; IS_SERVER && round < 50; round++) {
		pid_t child = fork();
		if (!child) {
			struct rdma_cm_id *id;
			CHECK(!rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
			CHECK(!rdma_bind_addr(id, ADDRESS("0.0.0.0", 7471)) && !rdma_listen(id, 0));
			raise(SIGKILL);
		}
		int status;
		CHECK(waitpid(child, &status, 0) == child && status == SIGKILL);
		struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
		CHECK(!rdma_bind_addr(id, ADDRESS("0.0.0.0", 7471)) && !rdma_destroy_id(id));
	}
}

CASE(own_a_forked_child_leaves_the_connection_alone)
{
	struct rdma_cm_id *id = establish(rendezvous(RDMA_PS_TCP));
	int status;
	if (!fork())
		_exit(rdma_disconnect(id) != -1 || rdma_destroy_id(id) != -1);
	CHECK(wait(&status) > 0 && !status);
	exchange(id, 10);
	CHECK(!is_readable(channel()->fd));
}

/* The test kills the helpers, and then ends the input. */
CASE(restart_of_the_helper_keeps_ports_and_connections)
{
	const char *server = server_address();
	struct rdma_cm_id *first = rendezvous(RDMA_PS_TCP), *old = establish(first);
	int port = IS_SERVER ? port_of(first) : ntohs(rdma_get_dst_port(first));
	puts("connected");
	CHECK_EQ(getchar(), EOF);
	exchange(old, 11);
	exchange(establish(IS_CLIENT ? routed_to(RDMA_PS_TCP, server, port) : first), 12);
	if (IS_CLIENT)
		die();
	CHECK_FAILS(rdma_bind_addr(new_id(RDMA_PS_TCP), ADDRESS(server, port)), EADDRNOTAVAIL);
	struct rdma_cm_id *one = expect(RDMA_CM_EVENT_DISCONNECTED, 0).e.id;
	CHECK((one == old) != (expect(RDMA_CM_EVENT_DISCONNECTED, 0).e.id == old));
	_exit(0);
}

static size_t heap_in_use(void)
{
	return mallinfo2().uordblks + mallinfo2().hblkhd;
}

static void run_rounds(struct rdma_cm_id *listener, const char *server, int port, int rounds)
{
	for (int round = 0; round < rounds; round++) {
		step("round %d", round);
		/* The limit against hangs applies to each round. */
		allow_seconds(30);
		struct rdma_cm_id *id = establish(IS_CLIENT ? routed_to(RDMA_PS_TCP, server, port) : listener);
		exchange(id, round);
		/* Each side begins in turn, and then both at once. */
		bool begins = round % 3 != !settings.role;
		CHECK(!begins || !rdma_disconnect(id));
		CHECK(expect(RDMA_CM_EVENT_DISCONNECTED, 0).e.id == id);
		rdma_destroy_ep(id);
	}
}

CASE(rounds_leave_nothing_behind)
{
	/* The warm-up fills the record of recent requests. The slack is under 14 bytes a round. */
	enum { WARM_UP = 1100, ROUNDS = 5000, SLACK = 64 << 10 };
	const char *server = server_address();
	struct rdma_cm_id *listener = IS_SERVER ? listener_on(RDMA_PS_TCP, server, 0) : NULL;
	int port = listener ? port_of(listener) : 0;
	swap(&port, sizeof port);
	run_rounds(listener, server, port, WARM_UP);
	int descriptors = entries_of("/proc/self/fd"), mappings = entries_of("/proc/self/map_files");
	size_t heap = heap_in_use();
	run_rounds(listener, server, port, ROUNDS);
	CHECK_EQ(entries_of("/proc/self/fd"), descriptors);
	CHECK_EQ(entries_of("/proc/self/map_files"), mappings);
	if (heap_in_use() > heap + SLACK)
		FAIL("the heap grew from %zu to %zu bytes", heap, heap_in_use());
}

/* Far more than a socket's buffer holds messages for. */
CASE(crowd_of_a_dead_process_is_disconnected)
{
	enum { CONNECTIONS = 6000 };
	const char *server = server_address();
	int port = IS_SERVER ? port_of(listener_on(RDMA_PS_TCP, server, 0)) : 0;
	swap(&port, sizeof port);
	for (int made = 0; made < CONNECTIONS; made++) {
		struct rdma_conn_param terms = { .qp_num = 100 + made };
		allow_seconds(30);
		if (IS_SERVER) {
			CHECK(!rdma_accept(expect(RDMA_CM_EVENT_CONNECT_REQUEST, 0).e.id, &terms));
			expect(RDMA_CM_EVENT_ESTABLISHED, 0);
		} else {
			CHECK(!rdma_connect(routed_to(RDMA_PS_TCP, server, port), &terms));
			CHECK(!rdma_establish(expect(RDMA_CM_EVENT_CONNECT_RESPONSE, 0).e.id));
		}
	}
	meet();
	if (IS_CLIENT)
		die();
	for (int told = 0; told < CONNECTIONS; told++) {
		step("%d were told", told);
		expect(RDMA_CM_EVENT_DISCONNECTED, 0);
	}
	_exit(0);
}
