/* Usage: failover [ADDRESS ADDRESS]
 * The client connects on two rails, and writes numbers to the server. Half-way, it runs $OUTAGE, which breaks the first
 * rail. It goes on over the second, and then sends a message. The server checks that it has every number. */
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) do { if (!(condition)) { perror(#condition); exit(1); } } while (0)

enum { RAILS = 2, COUNT = 200 };

static int numbers[COUNT], end;

static struct rail {
	struct rdma_cm_id *id;
	struct ibv_mr *numbers, *end;
	struct { uint64_t address; uint32_t key; } far;
} rails[RAILS];

static struct rdma_cm_id *endpoint(const char *address)
{
	struct rdma_addrinfo hints = { .ai_flags = address ? 0 : RAI_PASSIVE, .ai_port_space = RDMA_PS_TCP }, *found;
	struct ibv_qp_init_attr queues = { .cap = { 1, 1, 1, 1 }, .qp_type = IBV_QPT_RC, .sq_sig_all = 1 };
	struct rdma_cm_id *id;
	CHECK(!rdma_getaddrinfo(address ?: "0.0.0.0", "7471", &hints, &found) && !rdma_create_ep(&id, found, NULL, &queues));
	rdma_freeaddrinfo(found);
	return id;
}

static void prepare(struct rail *rail)
{
	CHECK(rail->numbers = rdma_reg_write(rail->id, numbers, sizeof numbers));
	CHECK(rail->end = rdma_reg_msgs(rail->id, &end, sizeof end));
	printf("rail %td is on %s\n", rail - rails, ibv_get_device_name(rail->id->verbs->device));
}

static void serve(void)
{
	struct rdma_cm_id *listener = endpoint(NULL);
	struct ibv_wc completion;
	CHECK(!rdma_listen(listener, RAILS));
	for (struct rail *rail = rails; rail < rails + RAILS; rail++) {
		CHECK(!rdma_get_request(listener, &rail->id));
		prepare(rail);
		rail->far = (typeof(rail->far)){ (uintptr_t)numbers, rail->numbers->rkey };
		CHECK(!rdma_post_recv(rail->id, NULL, &end, sizeof end, rail->end));
		CHECK(!rdma_accept(rail->id, &(struct rdma_conn_param){ &rail->far, sizeof rail->far }));
	}
	CHECK(rdma_get_recv_comp(rails[1].id, &completion) == 1 && completion.status == IBV_WC_SUCCESS);
	for (int index = 0; index < COUNT; index++)
		CHECK(numbers[index] == index + 1);
	puts("every number has come");
}

static enum ibv_wc_status write_number(struct rail *rail, int index)
{
	struct ibv_wc completion;
	numbers[index] = index + 1;
	CHECK(!rdma_post_write(rail->id, NULL, numbers + index, sizeof *numbers, rail->numbers, 0,
			       rail->far.address + index * sizeof *numbers, rail->far.key));
	CHECK(rdma_get_send_comp(rail->id, &completion) == 1);
	return completion.status;
}

static void send_all(char **addresses)
{
	struct ibv_wc completion;
	uint8_t timeout = 14;
	for (struct rail *rail = rails; rail < rails + RAILS; rail++) {
		rail->id = endpoint(addresses[rail - rails]);
		prepare(rail);
		CHECK(!rdma_set_option(rail->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1));
		CHECK(!rdma_connect(rail->id, &(struct rdma_conn_param){ .retry_count = 3 }));
		memcpy(&rail->far, rail->id->event->param.conn.private_data, sizeof rail->far);
	}
	for (int index = 0; index < COUNT / 2; index++)
		CHECK(write_number(&rails[0], index) == IBV_WC_SUCCESS);
	CHECK(!system(getenv("OUTAGE")));
	CHECK(write_number(&rails[0], COUNT / 2) == IBV_WC_RETRY_EXC_ERR);
	for (int index = COUNT / 2; index < COUNT; index++)
		CHECK(write_number(&rails[1], index) == IBV_WC_SUCCESS);
	CHECK(!rdma_post_send(rails[1].id, NULL, &end, sizeof end, rails[1].end, 0));
	CHECK(rdma_get_send_comp(rails[1].id, &completion) == 1 && completion.status == IBV_WC_SUCCESS);
}

int main(int count, char **arguments)
{
	if (count == 1)
		serve();
	else
		send_all(arguments + 1);
}
