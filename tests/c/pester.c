/* Built with -DTYPE=IBV_QPT_RC or IBV_QPT_UD.
 * Sends to a child that takes nothing, for a test to end or stop. RC sends one message for which
 * no receive is ever posted. UD sends for a minute, to one receive that only its second datagram fits. */
#include "mistakes/rig.h"

#include <stdio.h>
#include <unistd.h>

enum { DATAGRAM = 4096, DATAGRAMS = 60000 };

void sender(struct side *side) {
    side->type = TYPE;
    join(side);
    meet(side);
    struct ibv_sge data = piece(side, 0, DATAGRAM);
    for (int sent = 0; sent < DATAGRAMS; sent++) {
        post(side, request(side, IBV_WR_SEND, &data));
        if (await(side) != IBV_WC_SUCCESS)
            break;
        data.length = sent == 0 ? 8 : DATAGRAM;
        usleep(1000);
    }
    getchar();
}

void receiver(struct side *side) {
    side->type = TYPE;
    join(side);
    if (side->type == IBV_QPT_UD)
        post_receive(side, piece(side, 0, DATAGRAM / 2));
    meet(side);
    printf("receiver %d\n", getpid());
    fflush(stdout);
    getchar();
}
