/* Each kind of object can be made as often as the device advertises, and once more is refused. */
#include <sys/resource.h>

#include "library.h"

static struct ibv_pd *pd;
static struct ibv_cq *cq;

static void *make_domain(void) { return ibv_alloc_pd(device.context); }
static void *make_cq(void) { return ibv_create_cq(device.context, device.limits.max_cqe, NULL, NULL, 0); }
static void *make_qp(void) { return create_qp(pd, cq, IBV_QPT_RC); }
static void *make_region(void) { return ibv_reg_mr(pd, &pd, 0, 0); }

static void *make_srq(void)
{
	return ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { device.limits.max_srq_wr, 1 } });
}

static void cap_memory(void)
{
	CHECK(!setrlimit(RLIMIT_AS, &(struct rlimit){ 1 << 30, 1 << 30 }));
	CHECK(pd = ibv_alloc_pd(device.context));
	CHECK(cq = ibv_create_cq(device.context, 4, NULL, NULL, 0));
}

/* Returns the last one. */
static void *exhaust(void *(*make)(void), int room)
{
	void *last = NULL;
	while (room--)
		CHECK(last = make());
	CHECK_REFUSED(make(), ENOMEM);
	return last;
}

CASE(objects_run_out_at_the_advertised_counts)
{
	if (IS_SERVER)
		return;
	cap_memory();
	/* The harness has a domain too. */
	CHECK(!ibv_dealloc_pd(exhaust(make_domain, device.limits.max_pd - 2)) && make_domain());
	CHECK(!ibv_destroy_cq(exhaust(make_cq, device.limits.max_cq - 1)) && make_cq());
	CHECK(!ibv_destroy_srq(exhaust(make_srq, device.limits.max_srq)) && make_srq());
	CHECK(!ibv_destroy_qp(exhaust(make_qp, device.limits.max_qp)) && make_qp());
	CHECK(!ibv_dereg_mr(exhaust(make_region, device.limits.max_mr)) && make_region());
}

CASE(groups_and_their_members_run_out_at_the_advertised_counts)
{
	if (IS_SERVER)
		return;
	cap_memory();
	union ibv_gid group = { .raw = { [10] = 0xff, 0xff, 239, 1 } };
	struct ibv_qp *qp = NULL;
	for (int members = 0; members <= device.limits.max_mcast_qp_attach; members++) {
		CHECK(qp = create_qp(pd, cq, IBV_QPT_UD));
		CHECK_EQ(ibv_attach_mcast(qp, &group, 0), members < device.limits.max_mcast_qp_attach ? 0 : ENOMEM);
	}
	for (int groups = 1; groups <= device.limits.max_mcast_grp; groups++) {
		group.raw[15] = groups;
		CHECK_EQ(ibv_attach_mcast(qp, &group, 0), groups < device.limits.max_mcast_grp ? 0 : ENOMEM);
	}
}
