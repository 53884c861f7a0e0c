// Usage: crowd NAME COUNT
// Takes NAME as its own, and holds COUNT queue pairs until its input ends. The first is UD, and has
// sent itself three datagrams with no receive posted. The second has two receives, in INIT.

#include <assert.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>

enum { QKEY = 7, DEPTH = 8, DATAGRAM = 100 };

static char memory[DATAGRAM];

static struct ibv_qp *create(struct ibv_pd *pd, struct ibv_cq *cq, enum ibv_qp_type type)
{
	struct ibv_qp_init_attr setup = {
		.send_cq = cq, .recv_cq = cq, .qp_type = type, .cap = { DEPTH, DEPTH, 1, 1 }
	};
	struct ibv_qp *qp = ibv_create_qp(pd, &setup);
	assert(qp);
	return qp;
}

static void move(struct ibv_qp *qp, enum ibv_qp_state state, int mask)
{
	struct ibv_qp_attr attributes = { .qp_state = state, .port_num = 1, .qkey = QKEY };
	assert(!ibv_modify_qp(qp, &attributes, IBV_QP_STATE | mask));
}

static void send_to_self(struct ibv_qp *qp, struct ibv_sge *sge)
{
	move(qp, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
	move(qp, IBV_QPS_RTR, 0);
	move(qp, IBV_QPS_RTS, IBV_QP_SQ_PSN);
	struct ibv_ah_attr self = { .is_global = 1, .port_num = 1 };
	assert(!ibv_query_gid(qp->context, 1, 0, &self.grh.dgid));
	struct ibv_send_wr *bad, send = {
		.sg_list = sge, .num_sge = 1, .opcode = IBV_WR_SEND,
		.wr.ud = { ibv_create_ah(qp->pd, &self), qp->qp_num, QKEY },
	};
	for (int sent = 0; sent < 3; sent++)
		assert(!ibv_post_send(qp, &send, &bad));
}

static void post_receives(struct ibv_qp *qp, struct ibv_sge *sge)
{
	move(qp, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	struct ibv_recv_wr *bad, receive = { .sg_list = sge, .num_sge = 1 };
	for (int posted = 0; posted < 2; posted++)
		assert(!ibv_post_recv(qp, &receive, &bad));
}

int main(int count, char **arguments)
{
	assert(count == 3);
	struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
	assert(context);
	assert(!prctl(PR_SET_NAME, arguments[1]));
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, DEPTH, NULL, NULL, 0);
	struct ibv_mr *mr = ibv_reg_mr(pd, memory, sizeof memory, IBV_ACCESS_LOCAL_WRITE);
	struct ibv_sge sge = { (uintptr_t)memory, sizeof memory, mr->lkey };

	send_to_self(create(pd, cq, IBV_QPT_UD), &sge);
	post_receives(create(pd, cq, IBV_QPT_RC), &sge);
	for (int made = 2; made < atoi(arguments[2]); made++)
		create(pd, cq, IBV_QPT_RC);
	puts("ready");
	fflush(stdout);
	getchar();
}
