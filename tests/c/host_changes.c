/* Usage: host_changes INTERFACE
 * Changes the interface of GID 0, and checks what the port says. It needs root. */
#include <arpa/inet.h>
#include <err.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : err(1, "line %d: %s", __LINE__, #condition))

static struct ibv_context *context;

static struct ibv_port_attr port(void)
{
	struct ibv_port_attr attributes;
	CHECK(!ibv_query_port(context, 1, &attributes));
	return attributes;
}

static void await(enum ibv_event_type type)
{
	struct ibv_async_event event;
	do {
		CHECK(!ibv_get_async_event(context, &event));
		ibv_ack_async_event(&event);
	} while (event.event_type != type);
	CHECK(event.element.port_num == 1);
}

static int index_of(const char *address)
{
	union ibv_gid gid;
	for (int index = 0, length = port().gid_tbl_len; index < length; index++)
		if (CHECK(!ibv_query_gid(context, 1, index, &gid)), !memcmp(gid.raw + 12, &(in_addr_t){ inet_addr(address) }, 4))
			return index;
	return -1;
}

static bool can_bind(const char *address)
{
	struct rdma_cm_id *id;
	CHECK(!rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
	bool is_bound = !rdma_bind_addr(id, (struct sockaddr *)&(struct sockaddr_in){ AF_INET, 0, { inet_addr(address) } });
	return CHECK(!rdma_destroy_id(id)), is_bound;
}

int main(int argc, char **argv)
{
	CHECK(argc == 2 && !setenv("IF", argv[1], 1) && (context = ibv_open_device(*ibv_get_device_list(NULL))));
	union ibv_gid own, later;
	CHECK(!ibv_query_gid(context, 1, 0, &own) && !can_bind("198.51.100.7"));

	/* A bind may come before the news. */
	CHECK(!system("ip address add 198.51.100.7/32 dev $IF && ip address add 198.51.100.8/32 dev $IF") && can_bind("198.51.100.8"));
	do
		await(IBV_EVENT_GID_CHANGE);
	while (index_of("198.51.100.8") < 0);
	int second = index_of("198.51.100.8");
	CHECK(index_of("198.51.100.7") >= 0 && !system("ip address del 198.51.100.7/32 dev $IF"));
	while (index_of("198.51.100.7") >= 0)
		await(IBV_EVENT_GID_CHANGE);
	CHECK(index_of("198.51.100.8") == second && !can_bind("198.51.100.7") && !system("ip address del 198.51.100.8/32 dev $IF"));

	CHECK(port().active_mtu == IBV_MTU_1024 && !system("ip link set $IF mtu 9000"));
	while (port().active_mtu != IBV_MTU_4096)
		usleep(1000);

	CHECK(port().state == IBV_PORT_ACTIVE && !system("ip link set $IF down"));
	await(IBV_EVENT_PORT_ERR);
	CHECK(port().state == IBV_PORT_DOWN && !system("ip link set $IF up"));
	await(IBV_EVENT_PORT_ACTIVE);
	CHECK(port().state == IBV_PORT_ACTIVE && !ibv_query_gid(context, 1, 0, &later) && !memcmp(&own, &later, sizeof own));
}
