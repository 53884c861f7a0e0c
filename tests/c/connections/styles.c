/* The ways in which programs drive an id. */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "id.h"

static struct rdma_cm_id *endpoint(const char *address, int port, int flags)
{
	char service[8];
	struct rdma_addrinfo *found, hints = { .ai_flags = flags, .ai_port_space = RDMA_PS_TCP };
	struct ibv_qp_init_attr wanted = small_queues(0);
	struct rdma_cm_id *id;
	snprintf(service, sizeof service, "%d", port);
	CHECK(!rdma_getaddrinfo(address, service, &hints, &found) && !rdma_create_ep(&id, found, NULL, &wanted));
	rdma_freeaddrinfo(found);
	return id;
}

CASE(linux_endpoints_wait_in_each_call)
{
	const char *server = server_address();
	struct rdma_cm_id *listener = IS_SERVER ? endpoint(server, 0, RAI_PASSIVE) : NULL, *id;
	CHECK(!listener || !rdma_listen(listener, 0));
	int port = listener ? port_of(listener) : 0;
	swap(&port, sizeof port);
	if (listener) {
		CHECK(!rdma_get_request(listener, &id) && !rdma_reject(id, "no", 3));
		CHECK(!rdma_get_request(listener, &id) && id->qp && id->event->listen_id == listener);
		CHECK(!rdma_accept(id, NULL));
	} else {
		CHECK_FAILS(rdma_connect(id = endpoint(server, port, 0), NULL), ECONNREFUSED);
		CHECK(!strcmp(id->event->param.conn.private_data, "no"));
		CHECK(!rdma_connect(id = endpoint(server, port, 0), NULL));
	}
	CHECK_EQ(id->event->event, RDMA_CM_EVENT_ESTABLISHED);
	exchange(id, 5);
	CHECK(!rdma_disconnect(id));
	CHECK_EQ(id->event->event, RDMA_CM_EVENT_DISCONNECTED);
	rdma_destroy_ep(id);
}

CASE(linux_migration_takes_waiting_events_along)
{
	struct rdma_cm_id *id = establish(rendezvous(RDMA_PS_TCP));
	meet();
	if (IS_CLIENT) {
		CHECK(!rdma_migrate_id(id, NULL) && id->channel != channel());
		CHECK_FAILS(rdma_migrate_id(id, NULL), EINVAL);
		CHECK(!rdma_disconnect(id));
		CHECK_EQ(id->event->event, RDMA_CM_EVENT_DISCONNECTED);
		return;
	}
	struct rdma_event_channel *other = rdma_create_event_channel();
	await_event();
	CHECK(!rdma_migrate_id(id, other) && id->channel == other && !is_readable(channel()->fd));
	CHECK(expect_on(other, RDMA_CM_EVENT_DISCONNECTED, 0).e.id == id);
	CHECK(!rdma_disconnect(id));
}

static void move_qp(struct rdma_cm_id *id, struct ibv_qp *qp, enum ibv_qp_state last)
{
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= last; state++) {
		struct ibv_qp_attr attributes = { .qp_state = state };
		int mask;
		CHECK(!rdma_init_qp_attr(id, &attributes, &mask) && !ibv_modify_qp(qp, &attributes, mask));
	}
}

CASE(linux_the_program_can_own_the_queue_pair)
{
	struct rdma_cm_id *id = rendezvous(RDMA_PS_TCP);
	if (IS_SERVER)
		id = expect(RDMA_CM_EVENT_CONNECT_REQUEST, 0).e.id;
	/* The id makes the queue pair, and does not know of it while it connects. */
	struct ibv_qp *qp = with_qp(id)->qp;
	id->qp = NULL;
	struct rdma_conn_param terms = { .qp_num = qp->qp_num, .retry_count = 7 };
	struct ibv_ece ours = { .vendor_id = 0x123456, .options = 0xabcd0000 + settings.role }, theirs;
	CHECK(!rdma_set_local_ece(id, &ours));
	CHECK(!rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &(uint8_t){ 19 }, 1));
	if (IS_CLIENT) {
		CHECK_FAILS(rdma_establish(id), EINVAL);
		CHECK(!rdma_connect(id, &terms));
		expect(RDMA_CM_EVENT_CONNECT_RESPONSE, 0);
	}
	move_qp(id, qp, IBV_QPS_RTS);
	CHECK(!(IS_CLIENT ? rdma_establish(id) : rdma_accept(id, &terms)));
	if (IS_SERVER)
		expect(RDMA_CM_EVENT_ESTABLISHED, 0);
	CHECK(!rdma_get_remote_ece(id, &theirs) && theirs.vendor_id == ours.vendor_id);
	CHECK_EQ(theirs.options, ours.options ^ 1);
	CHECK_EQ(attributes_of(qp).timeout, 19);
	id->qp = qp;
	exchange(id, 6);
}

CASE(linux_an_id_can_own_a_shared_receive_queue)
{
	struct rdma_cm_id *id = rendezvous(RDMA_PS_TCP);
	if (IS_CLIENT)
		CHECK(!rdma_create_srq(id, NULL, &(struct ibv_srq_init_attr){ .attr = { 4, 1 } }));
	id = establish(id);
	CHECK(id->qp->srq == id->srq && !id->srq == IS_SERVER);
	exchange(id, 7);
	rdma_destroy_ep(id);
}

/* These are newer than some systems' headers. */
CASE(own_names_and_the_programs_own_events_come_by_the_channel)
{
	enum { ADDRINFO_RESOLVED = 16, USER = 18 };
	int (*resolve)(struct rdma_cm_id *, const char *, const char *, void *) = dlvsym(RTLD_DEFAULT, "rdma_resolve_addrinfo", "RDMACM_1.4");
	int (*query)(struct rdma_cm_id *, struct rdma_addrinfo **) = dlvsym(RTLD_DEFAULT, "rdma_query_addrinfo", "RDMACM_1.4");
	int (*post)(struct rdma_cm_id *, int, int, uint64_t) = dlvsym(RTLD_DEFAULT, "rdma_write_cm_event", "RDMACM_1.4");
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
	struct rdma_addrinfo *found;
	CHECK_FAILS(query(id, &found), ENOENT);
	CHECK(!resolve(id, "127.0.0.1", "7", NULL));
	expect((int)ADDRINFO_RESOLVED, 0);
	CHECK(!query(id, &found) && !memcmp(found->ai_dst_addr, ADDRESS("127.0.0.1", 7), found->ai_dst_len));
	CHECK_FAILS(post(id, RDMA_CM_EVENT_ESTABLISHED, 0, 0), EINVAL);
	CHECK(!post(id, USER, 5, (uintptr_t)&settings));
	CHECK(expect((int)USER, 5).e.param.conn.private_data == &settings);
}

static void ignore(int signal)
{
}

static void *wait_for_ever(void *from)
{
	rdma_get_cm_event(from, &(struct rdma_cm_event *){ 0 });
	FAIL("the wait ended");
}

CASE(linux_a_wait_can_be_cancelled_interrupted_or_refused)
{
	struct rdma_event_channel *quiet = rdma_create_event_channel();
	struct rdma_cm_event *event;
	pthread_t thread;
	void *result;
	CHECK(!pthread_create(&thread, NULL, wait_for_ever, quiet) && !pthread_cancel(thread));
	CHECK(!pthread_join(thread, &result) && result == PTHREAD_CANCELED);

	timer_t timer;
	CHECK(!sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = ignore }, NULL));
	CHECK(!timer_create(CLOCK_MONOTONIC, &(struct sigevent){ .sigev_signo = SIGUSR1 }, &timer));
	CHECK(!timer_settime(timer, 0, &(struct itimerspec){ { 0, 5000000 }, { 0, 5000000 } }, NULL));
	CHECK_FAILS(rdma_get_cm_event(quiet, &event), EINTR);
	CHECK(!timer_delete(timer));

	int fd = quiet->fd;
	CHECK(!fcntl(fd, F_SETFL, O_NONBLOCK));
	CHECK_FAILS(rdma_get_cm_event(quiet, &event), EAGAIN);
	rdma_destroy_event_channel(quiet);
	CHECK_FAILS(fcntl(fd, F_GETFD), EBADF);
	exchange(establish(rendezvous(RDMA_PS_TCP)), 8);
}
