/* Usage: daemon HABIT ADDRESS [GID_INDEX]
 * Does what daemons do to their process, then sends itself a message and prints "works". */
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <grp.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : err(1, "line %d: %s", __LINE__, #condition))

enum { NOBODY = 65534, SOCKETS = 40 };

static struct sockaddr_in address = { .sin_family = AF_INET };
static int gid_index;
static char text[2][8] = { "works" };

static struct ibv_pd *pd;
static struct ibv_comp_channel *channel;
static struct ibv_cq *cq;
static struct ibv_mr *mr;

static void prepare(struct ibv_context *context)
{
	CHECK(context && (pd = ibv_alloc_pd(context)) && (channel = ibv_create_comp_channel(context)));
	CHECK((cq = ibv_create_cq(context, 4, NULL, channel, 0)) && !ibv_req_notify_cq(cq, 0));
	CHECK(mr = ibv_reg_mr(pd, text, sizeof text, IBV_ACCESS_LOCAL_WRITE));
}

static void *send_to_self(void *unused)
{
	struct ibv_qp *qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){ .send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1 }, .qp_type = IBV_QPT_RC });
	CHECK(qp);
	struct ibv_qp_attr to = { .qp_state = IBV_QPS_INIT, .port_num = 1, .path_mtu = IBV_MTU_1024, .dest_qp_num = qp->qp_num, .timeout = 18,
				  .retry_cnt = 7, .ah_attr = { .is_global = 1, .port_num = 1, .grh = { .sgid_index = gid_index, .hop_limit = 1 } } };
	CHECK(!ibv_query_gid(pd->context, 1, gid_index, &to.ah_attr.grh.dgid));
	CHECK(!ibv_modify_qp(qp, &to, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	to.qp_state = IBV_QPS_RTR;
	CHECK(!ibv_modify_qp(qp, &to, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	to.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(qp, &to, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
	struct ibv_sge from = { (uintptr_t)text[0], 8, mr->lkey }, into = { (uintptr_t)text[1], 8, mr->lkey };
	CHECK(!ibv_post_recv(qp, &(struct ibv_recv_wr){ .sg_list = &into, .num_sge = 1 }, &(struct ibv_recv_wr *){ 0 }));
	CHECK(!ibv_post_send(qp, &(struct ibv_send_wr){ .sg_list = &from, .num_sge = 1, .opcode = IBV_WR_SEND }, &(struct ibv_send_wr *){ 0 }));
	struct ibv_wc completion;
	CHECK(!ibv_get_cq_event(channel, &cq, &unused) && ibv_poll_cq(cq, 1, &completion) == 1 && !completion.status);
	puts(text[1]);
	fflush(stdout);
	return NULL;
}

static struct rdma_cm_id *listener(void)
{
	struct rdma_cm_id *id;
	CHECK(!rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) && !rdma_bind_addr(id, (struct sockaddr *)&address) && !rdma_listen(id, 1));
	return id;
}

/* Returns librdmacm's context, with nothing left that uses it. */
static struct ibv_context *look_around(void)
{
	struct ibv_context **list = rdma_get_devices(NULL), *context = list[0];
	rdma_free_devices(list);
	CHECK(!rdma_destroy_id(listener()));
	return context;
}

static void close_all_descriptors(void)
{
	struct ibv_context *context = look_around();
	closefrom(3);
	int sockets[SOCKETS];
	char got[2];
	for (int index = 0; index < SOCKETS; index += 2)
		CHECK(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, &sockets[index]));
	for (int index = 0; index < SOCKETS; index++)
		CHECK(write(sockets[index], "x", 1) == 1);
	prepare(context);
	CHECK(context->async_fd > sockets[SOCKETS - 1] && !rdma_destroy_id(listener()));
	send_to_self(NULL);
	for (int index = 0; index < SOCKETS; index++)
		CHECK(read(sockets[index], got, sizeof got) == 1);
}

int main(int argc, char **argv)
{
	CHECK(argc > 2 && inet_aton(argv[2], &address.sin_addr));
	gid_index = argc > 3 ? atoi(argv[3]) : 0;
	const char *habit = argv[1];
	if (!strcmp(habit, "closefrom")) {
		close_all_descriptors();
	} else if (!strcmp(habit, "setuid") || !strcmp(habit, "chroot")) {
		look_around();
		CHECK(strcmp(habit, "chroot") || (!chroot(".") && !chdir("/")));
		CHECK(!setgroups(0, NULL) && !setgid(NOBODY) && !setuid(NOBODY));
		prepare(listener()->verbs);
		send_to_self(NULL);
	} else if (!strcmp(habit, "daemon")) {
		prepare(ibv_open_device(*ibv_get_device_list(NULL)));
		CHECK(!daemon(1, 1) && !daemon(1, 1));
		alarm(60);
		send_to_self(NULL);
	} else if (!strcmp(habit, "pthread_exit")) {
		prepare(listener()->verbs);
		CHECK(!pthread_create(&(pthread_t){ 0 }, NULL, send_to_self, NULL));
		pthread_exit(NULL);
	}
}
