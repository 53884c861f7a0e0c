/* What the two ends tell each other, and how a connection fails to come about. */
#include "id.h"

enum { REQUEST_DATA = 56, REPLY_DATA = 196, REJECT_DATA = 148, LOOKUP_DATA = 180, LOOKUP_REPLY_DATA = 136 };
enum { NO_LISTENER = 8, INVALID_MTU = 26, BY_PROGRAM = 28, LOOKUP_NO_LISTENER = 1, LOOKUP_REJECTED = 2 };

static const char *pattern(void)
{
	static char bytes[255];
	for (size_t i = 0; i < sizeof bytes; i++)
		bytes[i] = i * 7 + 1;
	return bytes;
}

static struct rdma_conn_param with_data(int length)
{
	return (struct rdma_conn_param){ .private_data = pattern(), .private_data_len = length };
}

static void check_data(const struct event *event, int length)
{
	CHECK_EQ(event->e.param.conn.private_data_len, length);
	CHECK(!memcmp(event->data, pattern(), length));
}

static struct rdma_cm_id *offer_terms(struct rdma_cm_id *id)
{
	struct rdma_conn_param terms = with_data(REQUEST_DATA);
	terms.responder_resources = 4, terms.initiator_depth = 3, terms.retry_count = 5, terms.rnr_retry_count = 2;
	CHECK(!rdma_connect(with_qp(id), &terms));
	struct event reply = expect(RDMA_CM_EVENT_ESTABLISHED, 0);
	check_data(&reply, REPLY_DATA);
	CHECK_EQ(reply.e.param.conn.responder_resources, 1);
	CHECK_EQ(reply.e.param.conn.initiator_depth, 2);
	CHECK_EQ(reply.e.param.conn.qp_num, attributes_of(id->qp).dest_qp_num);
	return id;
}

static struct rdma_cm_id *answer_terms(struct rdma_cm_id *listener)
{
	listener->context = &settings;
	struct event request = expect(RDMA_CM_EVENT_CONNECT_REQUEST, 0);
	struct rdma_cm_id *id = request.e.id;
	CHECK(request.e.listen_id == listener && id->context == &settings && id->verbs && id->port_num == 1);
	CHECK_EQ(port_of(id), port_of(listener));
	check_data(&request, REQUEST_DATA);
	CHECK_EQ(request.e.param.conn.responder_resources, 3);
	CHECK_EQ(request.e.param.conn.initiator_depth, 4);
	struct rdma_conn_param terms = with_data(REPLY_DATA);
	terms.responder_resources = 2, terms.initiator_depth = 1, terms.rnr_retry_count = 6;
	CHECK(!rdma_accept(with_qp(id), &terms));
	CHECK_EQ(expect(RDMA_CM_EVENT_ESTABLISHED, 0).e.param.conn.private_data_len, 0);
	CHECK_FAILS(rdma_notify(id, IBV_EVENT_COMM_EST), EISCONN);
	return id;
}

CASE(linux_terms_reach_both_queue_pairs)
{
	struct rdma_cm_id *id = (IS_CLIENT ? offer_terms : answer_terms)(rendezvous(RDMA_PS_TCP));
	struct ibv_qp_attr qp = attributes_of(id->qp);
	CHECK_EQ(qp.qp_state, IBV_QPS_RTS);
	CHECK_EQ(qp.retry_cnt, 5);
	CHECK_EQ(qp.rnr_retry, IS_CLIENT ? 6 : 2);
	CHECK_EQ(qp.max_rd_atomic, IS_CLIENT ? 2 : 1);
	CHECK_EQ(qp.max_dest_rd_atomic, IS_CLIENT ? 1 : 2);
	CHECK_EQ(qp.min_rnr_timer, 0);
	CHECK_EQ(qp.timeout, 17);
	CHECK_EQ(qp.path_mtu, id->route.path_rec->mtu);
	struct rdma_addr theirs = id->route.addr, *ours = &id->route.addr;
	swap(&theirs, sizeof theirs);
	CHECK(!memcmp(&theirs.src_sin, &ours->dst_sin, sizeof ours->dst_sin));
	CHECK(!memcmp(&theirs.addr.ibaddr.sgid, &ours->addr.ibaddr.dgid, sizeof(union ibv_gid)));
	exchange(id, 1);
}

CASE(linux_disconnecting_ends_in_time_wait)
{
	struct rdma_cm_id *id = establish(rendezvous(RDMA_PS_TCP));
	meet();
	if (IS_CLIENT)
		CHECK(!rdma_disconnect(id));
	else
		expect(RDMA_CM_EVENT_DISCONNECTED, 0);
	CHECK_EQ(attributes_of(id->qp).qp_state, IS_CLIENT ? IBV_QPS_ERR : IBV_QPS_RTS);
	CHECK(!rdma_disconnect(id));
	if (IS_CLIENT)
		expect(RDMA_CM_EVENT_DISCONNECTED, 0);
	expect(RDMA_CM_EVENT_TIMEWAIT_EXIT, 0);
}

CASE(linux_a_rejection_carries_data)
{
	struct rdma_cm_id *id = rendezvous(RDMA_PS_TCP);
	if (IS_SERVER) {
		id = expect(RDMA_CM_EVENT_CONNECT_REQUEST, 0).e.id;
		CHECK_FAILS(rdma_reject(id, pattern(), REJECT_DATA + 1), EINVAL);
		CHECK(!rdma_reject(id, pattern(), REJECT_DATA));
		return;
	}
	CHECK(!rdma_connect(with_qp(id), NULL));
	struct event rejection = expect(RDMA_CM_EVENT_REJECTED, BY_PROGRAM);
	check_data(&rejection, REJECT_DATA);
	CHECK_EQ(attributes_of(id->qp).qp_state, IBV_QPS_ERR);
}

CASE(linux_a_closed_listener_rejects_what_waits)
{
	struct rdma_cm_id *id = rendezvous(RDMA_PS_TCP);
	if (IS_SERVER) {
		await_event();
		CHECK(!rdma_destroy_id(id));
		CHECK(!is_readable(channel()->fd));
	} else {
		CHECK(!rdma_connect(with_qp(id), NULL));
		expect(RDMA_CM_EVENT_REJECTED, BY_PROGRAM);
	}
}

CASE(linux_a_client_that_gave_up_cannot_be_accepted)
{
	struct rdma_cm_id *id = rendezvous(RDMA_PS_TCP);
	if (IS_CLIENT)
		CHECK(!rdma_connect(with_qp(id), NULL));
	else
		id = expect(RDMA_CM_EVENT_CONNECT_REQUEST, 0).e.id;
	const char *server = server_address();
	int port = ntohs(rdma_get_dst_port(id));
	if (IS_CLIENT)
		rdma_destroy_ep(id);
	/* The news travels ahead of the next connection, and is no event. */
	establish(IS_CLIENT ? routed_to(RDMA_PS_TCP, server, port) : NULL);
	if (IS_SERVER)
		CHECK_FAILS(rdma_accept(id, &(struct rdma_conn_param){ .qp_num = 2 }), EINVAL);
}

CASE(linux_nobody_listens)
{
	struct rdma_cm_id *id = rendezvous(RDMA_PS_TCP);
	if (IS_SERVER)
		CHECK(!rdma_destroy_id(id));
	const char *server = server_address();
	if (IS_CLIENT) {
		CHECK(!rdma_connect(with_qp(id), NULL));
		expect(RDMA_CM_EVENT_REJECTED, NO_LISTENER);
		CHECK(!rdma_connect(routed_to(RDMA_PS_UDP, server, 9), &(struct rdma_conn_param){ 0 }));
		expect(RDMA_CM_EVENT_UNREACHABLE, LOOKUP_NO_LISTENER);
	}
}

CASE(linux_mistakes_are_refused)
{
	struct rdma_cm_id *id = rendezvous(RDMA_PS_TCP), *idle = new_id(RDMA_PS_TCP);
	struct rdma_conn_param terms = with_data(REQUEST_DATA + 1);
	CHECK_FAILS(rdma_create_id(channel(), &(struct rdma_cm_id *){ 0 }, NULL, 77), EINVAL);
	CHECK_FAILS(rdma_disconnect(idle), EINVAL);
	CHECK_FAILS(rdma_reject(idle, NULL, 0), EINVAL);
	CHECK_FAILS(rdma_set_option(idle, RDMA_OPTION_ID, 77, &terms, 1), ENOSYS);
	CHECK_FAILS(rdma_set_option(idle, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &terms, 4), EINVAL);
	CHECK_FAILS(rdma_listen(id, 1), EINVAL);
	if (IS_CLIENT) {
		CHECK_FAILS(rdma_connect(id, NULL), EINVAL);
		CHECK_FAILS(rdma_connect(with_qp(id), &terms), EINVAL);
		CHECK_FAILS(rdma_connect(id, &(struct rdma_conn_param){ .initiator_depth = 254 }), EINVAL);
		rdma_destroy_qp(id);
	}
	exchange(establish(id), 2);
}

CASE(linux_a_lookup_finds_a_datagram_queue_pair)
{
	struct rdma_cm_id *id = rendezvous(RDMA_PS_UDP);
	struct rdma_conn_param terms = with_data(IS_CLIENT ? LOOKUP_DATA : LOOKUP_REPLY_DATA);
	struct event event;
	if (IS_CLIENT) {
		CHECK(!rdma_connect(with_qp(id), &terms));
		event = expect(RDMA_CM_EVENT_ESTABLISHED, 0);
	} else {
		event = expect(RDMA_CM_EVENT_CONNECT_REQUEST, 0);
		CHECK(!rdma_accept(id = with_qp(event.e.id), &terms));
	}
	check_data(&event, IS_CLIENT ? LOOKUP_REPLY_DATA : LOOKUP_DATA);
	CHECK_EQ(attributes_of(id->qp).qkey, RDMA_UDP_QKEY);
	uint32_t qpn = id->qp->qp_num;
	swap(&qpn, sizeof qpn);
	if (IS_CLIENT) {
		CHECK(event.e.param.ud.qp_num == qpn && event.e.param.ud.qkey == RDMA_UDP_QKEY);
		CHECK(!memcmp(&event.e.param.ud.ah_attr.grh.dgid, &id->route.addr.addr.ibaddr.dgid, sizeof(union ibv_gid)));
	}
}

CASE(linux_a_lookup_can_be_rejected)
{
	struct rdma_cm_id *id = rendezvous(RDMA_PS_UDP);
	if (IS_SERVER) {
		CHECK(!rdma_reject(expect(RDMA_CM_EVENT_CONNECT_REQUEST, 0).e.id, NULL, 0));
	} else {
		CHECK(!rdma_connect(with_qp(id), NULL));
		expect(RDMA_CM_EVENT_UNREACHABLE, LOOKUP_REJECTED);
	}
}

CASE(own_data_that_is_too_long_is_refused)
{
	enum rdma_port_space spaces[] = { RDMA_PS_TCP, RDMA_PS_UDP };
	int longest[][2] = { { REQUEST_DATA, REPLY_DATA }, { LOOKUP_DATA, LOOKUP_REPLY_DATA } };
	EACH(space, spaces) {
		struct rdma_cm_id *id = rendezvous(*space);
		struct rdma_conn_param terms = with_data(longest[space - spaces][settings.role] + 1);
		int (*call)(struct rdma_cm_id *, struct rdma_conn_param *) = IS_CLIENT ? rdma_connect : rdma_accept;
		if (IS_SERVER)
			id = expect(RDMA_CM_EVENT_CONNECT_REQUEST, 0).e.id;
		terms.qp_num = 2;
		CHECK_FAILS(call(id, &terms), EINVAL);
		terms.private_data_len--;
		CHECK(!call(id, &terms));
		if (IS_CLIENT)
			expect(*space == RDMA_PS_TCP ? RDMA_CM_EVENT_CONNECT_RESPONSE : RDMA_CM_EVENT_ESTABLISHED, 0);
	}
}

CASE(own_clients_beyond_the_backlog_wait_their_turn)
{
	enum { CLIENTS = 6 };
	const char *server = server_address();
	int port = IS_SERVER ? port_of(listener_on(RDMA_PS_TCP, server, 1)) : 0;
	swap(&port, sizeof port);
	struct rdma_cm_id *ids[CLIENTS];
	if (IS_CLIENT) {
		EACH(id, ids)
			*id = with_qp(routed_to(RDMA_PS_TCP, server, port));
		EACH(id, ids)
			CHECK(!rdma_connect(*id, NULL));
	}
	meet();
	EACH(id, ids) {
		if (IS_SERVER)
			*id = expect(RDMA_CM_EVENT_CONNECT_REQUEST, 0).e.id;
		else
			expect(RDMA_CM_EVENT_ESTABLISHED, 0);
	}
	if (IS_SERVER)
		EACH(id, ids)
			CHECK(!rdma_accept(with_qp(*id), NULL));
}

/* The test makes the server's interface the narrower. */
CASE(narrow_server_refuses_the_path_mtu)
{
	struct rdma_cm_id *id = rendezvous(RDMA_PS_TCP);
	if (IS_CLIENT) {
		CHECK(!rdma_connect(with_qp(id), NULL));
		expect(RDMA_CM_EVENT_REJECTED, INVALID_MTU);
	}
}

/* The test's network has this subnet, and no such host. */
CASE(silent_host_is_unreachable)
{
	if (IS_CLIENT) {
		CHECK(!rdma_connect(with_qp(routed_to(RDMA_PS_TCP, "203.0.113.99", 7)), NULL));
		expect(RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
	}
}
