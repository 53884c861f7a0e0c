/*
 * Sends SCSI commands with libiscsi, and prints a line for each as soon as its status has come.
 *
 * Usage: scsi_client URL COMMAND...
 * A command is a CDB in hexadecimal, then ":in=BYTES" or ":out=BYTES" if it has data. Bytes that go
 * out are 'x', or zeros with ":zeros=BYTES".
 */
#include <err.h>
#include <iscsi/iscsi.h>
#include <iscsi/scsi-lowlevel.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void print_result(const struct scsi_task *task)
{
	if (task->status == SCSI_STATUS_GOOD) {
		printf("good");
		for (int at = 0; at < task->datain.size; at++)
			printf(" %02x", task->datain.data[at]);
	} else if (task->status == SCSI_STATUS_CHECK_CONDITION) {
		printf("sense %x/%04x", task->sense.key, task->sense.ascq);
	} else {
		printf("status %#x", task->status);
	}
	printf("\n");
	fflush(stdout);
}

static void send_command(struct iscsi_context *session, int lun, const char *text)
{
	unsigned char cdb[SCSI_CDB_MAX_SIZE];
	int size = 0, length = 0;
	char kind[8] = "";

	while (size < SCSI_CDB_MAX_SIZE && sscanf(text, "%2hhx", &cdb[size]) == 1)
		size++, text += 2;
	if (*text && sscanf(text, ":%7[a-z]=%d", kind, &length) != 2)
		errx(2, "cannot read %s", text);

	int direction = !length ? SCSI_XFER_NONE : strcmp(kind, "in") ? SCSI_XFER_WRITE : SCSI_XFER_READ;
	struct scsi_task *task = scsi_create_task(size, cdb, direction, length);
	unsigned char *data = memset(malloc(length + 1), strcmp(kind, "zeros") ? 'x' : 0, length);
	if (direction == SCSI_XFER_WRITE)
		scsi_task_add_data_out_buffer(task, length, data);
	if (!iscsi_scsi_command_sync(session, lun, task, NULL))
		errx(1, "%s", iscsi_get_error(session));
	print_result(task);
	scsi_free_scsi_task(task);
	free(data);
}

int main(int count, char **arguments)
{
	/* They last until the end, and Valgrind should still find them then. */
	static struct iscsi_context *session;
	static struct iscsi_url *url;

	session = iscsi_create_context("iqn.2000-01.com.example:client");
	url = count > 1 ? iscsi_parse_full_url(session, arguments[1]) : NULL;
	if (!url)
		errx(2, "usage: scsi_client URL COMMAND...");
	iscsi_set_session_type(session, ISCSI_SESSION_NORMAL);
	iscsi_set_noautoreconnect(session, 1);
	if (iscsi_full_connect_sync(session, url->portal, url->lun))
		errx(1, "%s", iscsi_get_error(session));
	for (int index = 2; index < count; index++)
		send_command(session, url->lun, arguments[index]);
	return iscsi_logout_sync(session) != 0;
}
