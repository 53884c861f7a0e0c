/* No mistake: a write to an on-demand region, where seccomp forbids process_vm_readv. The call
 * fails under the checker, and otherwise ends the process. */
#include "rig.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

/* Before the device is opened, so that its thread inherits the filter. */
static void join_in_a_sandbox(struct side *side) {
    uint32_t verdict = getenv("SOFTRDMA_CHECK") ? SECCOMP_RET_ERRNO | EPERM : SECCOMP_RET_KILL_PROCESS;
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, verdict),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
    MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    MUST(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
    side->region_access |= IBV_ACCESS_ON_DEMAND;
    join(side);
}

void sender(struct side *side) {
    join_in_a_sandbox(side);
    side->buffer[63] = 5;
    struct ibv_sge data = piece(side, 0, 64), copy = piece(side, 64, 64);
    post(side, request(side, IBV_WR_RDMA_WRITE, &data));
    post(side, request(side, IBV_WR_RDMA_READ, &copy));
    MUST(await(side) == IBV_WC_SUCCESS && await(side) == IBV_WC_SUCCESS);
    MUST(side->buffer[127] == 5);
}

void receiver(struct side *side) {
    join_in_a_sandbox(side);
}
