/* Usage: refuse process_vm|process_vm_fatally|userfaultfd|udp_offload|unshare PROGRAM [ARG...]
 * Runs PROGRAM under a seccomp filter, as a container or a sandbox would. */
#include <err.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/userfaultfd.h>
#include <netinet/udp.h>
#include <stddef.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define IF_EQUAL(value, skip, else_skip) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, skip, else_skip)
#define RETURN(verdict) BPF_STMT(BPF_RET | BPF_K, verdict)
#define INSTALL(...) install((struct sock_filter[]){ __VA_ARGS__ }, sizeof((struct sock_filter[]){ __VA_ARGS__ }))

static void install(struct sock_filter *steps, size_t bytes)
{
	struct sock_fprog filter = { bytes / sizeof *steps, steps };
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
		err(2, "cannot install the filter");
}

static void refuse_process_vm(unsigned verdict)
{
	INSTALL(LOAD(nr), IF_EQUAL(SYS_process_vm_readv, 1, 0), IF_EQUAL(SYS_process_vm_writev, 0, 1),
		RETURN(verdict), RETURN(SECCOMP_RET_ALLOW));
}

/* The call, and the same through /dev/userfaultfd, whose request older headers lack. */
static void refuse_userfaultfd(void)
{
	INSTALL(LOAD(nr), IF_EQUAL(SYS_userfaultfd, 3, 0), IF_EQUAL(SYS_ioctl, 0, 3),
		LOAD(args[1]), IF_EQUAL(_IO(UFFDIO, 0), 0, 1),
		RETURN(SECCOMP_RET_ERRNO | EPERM), RETURN(SECCOMP_RET_ALLOW));
}

static void refuse_udp_offload(void)
{
	INSTALL(LOAD(nr), IF_EQUAL(SYS_setsockopt, 1, 0), IF_EQUAL(SYS_getsockopt, 0, 6),
		LOAD(args[1]), IF_EQUAL(SOL_UDP, 0, 4),
		LOAD(args[2]), IF_EQUAL(UDP_SEGMENT, 1, 0), IF_EQUAL(UDP_GRO, 0, 1),
		RETURN(SECCOMP_RET_ERRNO | ENOPROTOOPT), RETURN(SECCOMP_RET_ALLOW));
}

int main(int count, char **words)
{
	const char *what = count > 2 ? words[1] : "";
	if (!strcmp(what, "process_vm"))
		refuse_process_vm(SECCOMP_RET_ERRNO | EPERM);
	else if (!strcmp(what, "process_vm_fatally"))
		refuse_process_vm(SECCOMP_RET_KILL_PROCESS);
	else if (!strcmp(what, "unshare"))
		INSTALL(LOAD(nr), IF_EQUAL(SYS_unshare, 0, 1), RETURN(SECCOMP_RET_ERRNO | EPERM), RETURN(SECCOMP_RET_ALLOW));
	else if (!strcmp(what, "userfaultfd"))
		refuse_userfaultfd();
	else if (!strcmp(what, "udp_offload"))
		refuse_udp_offload();
	else
		errx(2, "arguments: process_vm|process_vm_fatally|userfaultfd|udp_offload PROGRAM [ARG...]");
	execvp(words[2], words + 2);
	err(127, "%s", words[2]);
}
