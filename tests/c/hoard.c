/* Listens at 127.0.0.1, port 7471. Once its input has ended, it takes every request and answers none. */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>

#define MUST(condition) ((condition) ? (void)0 : err(1, "%s", #condition))

enum { CONNECTIONS = 1 << 16 };

int main(void)
{
	struct sockaddr_in place = { AF_INET, htons(7471), { htonl(INADDR_LOOPBACK) } };
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *listener, *own;
	struct rdma_cm_event *event;
	setbuf(stdout, NULL);
	MUST(channel && !rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP));
	MUST(!rdma_bind_addr(listener, (struct sockaddr *)&place) && !rdma_listen(listener, 1000000));
	puts("listening");
	MUST(getchar() == EOF);
	for (int taken = 0; taken < CONNECTIONS; taken++)
		MUST(!rdma_get_cm_event(channel, &event) && !rdma_ack_cm_event(event));

	MUST(!rdma_create_id(NULL, &own, NULL, RDMA_PS_TCP));
	MUST(!rdma_resolve_addr(own, NULL, (struct sockaddr *)&place, 0) && !rdma_resolve_route(own, 0));
	MUST(rdma_connect(own, &(struct rdma_conn_param){ .qp_num = 2 }) && errno == ENOMEM);
	puts("full");
	MUST(!rdma_get_cm_event(channel, &event));
	errx(1, "one request too many");
}
