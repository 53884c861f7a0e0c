#include <stdlib.h>

#include "library.h"

CASE(unsupported_calls_say_so)
{
	struct ibv_context *context = device.context;
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, 4, NULL, NULL, 0);
	struct ibv_qp *qp = create_qp(pd, cq, IBV_QPT_RC);

	struct ibv_device_attr_ex has;
	CHECK_EQ(ibv_query_device_ex(context, NULL, &has), 0);
	CHECK(!(has.device_cap_flags_ex & (IBV_DEVICE_MANAGED_FLOW_STEERING | IBV_DEVICE_AUTO_PATH_MIG)));
	CHECK(!has.max_wq_type_rq && !has.tm_caps.max_num_tags && !has.tso_caps.max_tso);
	CHECK(!has.raw_packet_caps && !has.cq_mod_caps.max_cq_count && !has.packet_pacing_caps.supported_qpts);

	CHECK_REFUSED(create_qp(pd, cq, IBV_QPT_RAW_PACKET), EOPNOTSUPP);
	CHECK_REFUSED(ibv_create_flow(qp, &(struct ibv_flow_attr){ 0 }), EOPNOTSUPP);
	CHECK_REFUSED(ibv_create_wq(context, &(struct ibv_wq_init_attr){ 0 }), EOPNOTSUPP);
	CHECK_REFUSED(ibv_reg_dmabuf_mr(pd, 0, 64, 0, -1, 0), EOPNOTSUPP);
	CHECK_REFUSED(ibv_import_pd(context, pd->handle), EOPNOTSUPP);
	CHECK_REFUSED(ibv_qp_to_qp_ex(qp), EOPNOTSUPP);
	CHECK_EQ(ibv_query_ece(qp, &(struct ibv_ece){ 0 }), EOPNOTSUPP);
	CHECK_EQ(ibv_modify_cq(cq, &(struct ibv_modify_cq_attr){ 0 }), EOPNOTSUPP);
	CHECK_EQ(ibv_modify_qp(qp, &(struct ibv_qp_attr){ 0 }, IBV_QP_ALT_PATH), EOPNOTSUPP);

	struct ibv_cq_init_attr_ex with_tags = { .cqe = 4, .wc_flags = IBV_WC_EX_WITH_FLOW_TAG };
	CHECK_REFUSED(ibv_create_cq_ex(context, &with_tags), EOPNOTSUPP);
	struct ibv_srq_init_attr_ex matching = { .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD, .srq_type = IBV_SRQT_TM, .pd = pd };
	CHECK_REFUSED(ibv_create_srq_ex(context, &matching), EOPNOTSUPP);
	struct ibv_qp_init_attr_ex reading = {
		.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_UD, .pd = pd, .send_ops_flags = IBV_QP_EX_WITH_RDMA_READ,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
	};
	CHECK_REFUSED(ibv_create_qp_ex(context, &reading), EOPNOTSUPP);
}

CASE(operations_that_a_profile_lacks_cannot_be_asked_for)
{
	CHECK(!ibv_close_device(device.context) && !setenv("SOFTRDMA_PROFILE", "minimal", true));
	open_device();
	struct ibv_cq *cq = ibv_create_cq(device.context, 4, NULL, NULL, 0);
	struct ibv_qp_init_attr_ex setup = {
		.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .pd = device.pd, .send_ops_flags = IBV_QP_EX_WITH_SEND,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
	};
	CHECK(ibv_create_qp_ex(device.context, &setup));
	uint64_t lacking[] = { IBV_QP_EX_WITH_BIND_MW, IBV_QP_EX_WITH_ATOMIC_WRITE };
	EACH(operation, lacking) {
		setup.send_ops_flags = *operation;
		CHECK_REFUSED(ibv_create_qp_ex(device.context, &setup), EOPNOTSUPP);
	}
}

CASE(reregistration_refuses_what_libibverbs_does)
{
	static char bytes[64];
	struct ibv_mr *mr = ibv_reg_mr(device.pd, bytes, sizeof bytes, 0);
	CHECK_EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, NULL, 8, 0), IBV_REREG_MR_ERR_INPUT);
	CHECK_EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, bytes, 0, 0), IBV_REREG_MR_ERR_INPUT);
	CHECK_EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, device.pd, NULL, 0, IBV_ACCESS_LOCAL_WRITE), IBV_REREG_MR_ERR_INPUT);
	CHECK_EQ(ibv_dereg_mr(mr), 0);
}

CASE(null_handles_are_refused)
{
	struct ibv_context *context = device.context;
	struct ibv_pd *pd = ibv_alloc_pd(context);
	CHECK_REFUSED(ibv_open_device(NULL), EINVAL);
	CHECK_REFUSED(ibv_alloc_pd(NULL), EINVAL);
	CHECK_REFUSED(ibv_reg_mr(NULL, &pd, 1, 0), EINVAL);
	CHECK_REFUSED(ibv_create_qp(pd, NULL), EINVAL);
	CHECK_REFUSED(create_qp(pd, NULL, IBV_QPT_RC), EINVAL);
	CHECK_REFUSED(ibv_create_ah(pd, NULL), EINVAL);
	CHECK_EQ(ibv_query_device(context, NULL), EINVAL);
	CHECK_EQ(ibv_destroy_qp(NULL), EINVAL);
	CHECK_EQ(ibv_dereg_mr(NULL), EINVAL);
	CHECK_EQ(ibv_get_cq_event(NULL, NULL, NULL), -1);
	CHECK_EQ(ibv_close_device(NULL), -1);
	CHECK_EQ(ibv_dealloc_pd(pd), 0);
}

CASE(old_port_structure_is_not_overrun)
{
	struct ibv_port_attr port = { .port_cap_flags2 = 0x5555 };
	/* The parentheses get past the macro, to the call that old binaries make. */
	CHECK_EQ((ibv_query_port)(device.context, PORT_NUMBER, (void *)&port), 0);
	CHECK_EQ(port.link_layer, IBV_LINK_LAYER_ETHERNET);
	CHECK_EQ(port.port_cap_flags2, 0x5555);
}

CASE(address_without_a_grh_needs_a_lid_of_our_subnet)
{
	struct ibv_pd *pd = ibv_alloc_pd(device.context);
	struct ibv_port_attr port;
	CHECK_EQ(ibv_query_port(pd->context, PORT_NUMBER, &port), 0);
	struct ibv_ah_attr address = { .port_num = PORT_NUMBER };
	CHECK_REFUSED(ibv_create_ah(pd, &address), EINVAL);
	address.dlid = port.lid + 256;
	CHECK_REFUSED(ibv_create_ah(pd, &address), EINVAL);
	address.dlid = port.lid;
	CHECK(ibv_create_ah(pd, &address));
	CHECK_EQ(ibv_dealloc_pd(pd), EBUSY);
}
