/* Writes blocks to the iSCSI URL in its argument, and reads them back. */
#include <iscsi/iscsi.h>
#include <iscsi/scsi-lowlevel.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK = 512, CHUNK = 128 << 10, CHUNKS = 64 };

static struct iscsi_context *session;

static void require(int condition, const char *what)
{
	if (!condition) {
		fprintf(stderr, "cannot %s: %s\n", what, iscsi_get_error(session));
		exit(1);
	}
}

static void finish(struct scsi_task *task, const char *what)
{
	require(task && task->status == SCSI_STATUS_GOOD, what);
	scsi_free_scsi_task(task);
}

static void fill(unsigned char *bytes, int chunk)
{
	srandom(chunk + 1);
	for (int index = 0; index < CHUNK; index++)
		bytes[index] = random();
}

int main(int count, char **words)
{
	static unsigned char written[CHUNK], read[CHUNK];
	session = iscsi_create_context("iqn.2001-04.com.example:initiator");
	struct iscsi_url *url = iscsi_parse_full_url(session, words[1]);
	require(url && !iscsi_set_session_type(session, ISCSI_SESSION_NORMAL), "use the URL");
	require(!iscsi_full_connect_sync(session, url->portal, url->lun), "log in");
	for (int chunk = 0; chunk < CHUNKS; chunk++) {
		fill(written, chunk);
		finish(iscsi_write16_iov_sync(session, url->lun, chunk * (CHUNK / BLOCK), NULL, CHUNK, BLOCK,
			0, 0, 0, 0, 0, &(struct scsi_iovec){ written, CHUNK }, 1), "write");
	}
	for (int chunk = 0; chunk < CHUNKS; chunk++) {
		fill(written, chunk);
		finish(iscsi_read16_iov_sync(session, url->lun, chunk * (CHUNK / BLOCK), CHUNK, BLOCK,
			0, 0, 0, 0, 0, &(struct scsi_iovec){ read, CHUNK }, 1), "read");
		require(!memcmp(read, written, CHUNK), "find the bytes that were written");
	}
	require(!iscsi_logout_sync(session), "log out");
	puts("verified");
	return 0;
}
