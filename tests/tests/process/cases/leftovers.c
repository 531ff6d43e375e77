/* Nothing outlives the program's objects. */
#include "case.h"

static int entries(const char *path)
{
	int count = 0;
	DIR *directory = opendir(path);
	CHECK(directory);
	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}

/* The lines of a file that hold a word. */
static int lines(const char *path, const char *word)
{
	int count = 0;
	char line[512];
	FILE *file = fopen(path, "r");
	CHECK(file);
	while (fgets(line, sizeof line, file))
		count += !!strstr(line, word);
	fclose(file);
	return count;
}

struct holdings {
	int threads, descriptors, rings, packet_sockets;
};

static struct holdings *holdings(struct holdings *now)
{
	*now = (struct holdings){ entries("/proc/self/task"), entries("/proc/self/fd"),
		lines("/proc/self/maps", "io_uring") + lines("/proc/self/maps", "socket:"),
		lines("/proc/net/packet", "") };
	return now;
}

CASE(no_thread_or_descriptor_outlives_the_objects_and_the_next_use_starts_afresh)
{
	struct holdings before, now;
	/* librdmacm keeps the device open. */
	rdma_free_devices(rdma_get_devices(NULL));
	holdings(&before);
	for (int round = 0; round < 2; round++) {
		converse(NULL);
		EVENTUALLY(!memcmp(holdings(&now), &before, sizeof now));
	}
}

static int is_free(in_port_t port)
{
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	int result = bind(fd, (struct sockaddr *)&(struct sockaddr_in){ AF_INET, port, host }, sizeof(struct sockaddr_in));
	CHECK(!close(fd));
	return !result;
}

CASE(a_listeners_port_is_free_once_its_id_or_its_channel_has_gone)
{
	struct rdma_cm_id *a = new_listener(), *b = new_listener();
	in_port_t ports[] = { rdma_get_src_port(a), rdma_get_src_port(b) };
	CHECK(!is_free(ports[0]) && !is_free(ports[1]));
	CHECK(!rdma_destroy_id(a) && is_free(ports[0]));
	CHECK(!close(b->channel->fd) && is_free(ports[1]));
}

CASE(closing_every_descriptor_after_the_objects_harms_nothing)
{
	converse(NULL);
	/* libibverbs needs its own. */
	int first = rdma_get_devices(NULL)[0]->async_fd + 1, files[20];
	closefrom(first);
	for (int index = 0; index < 20; index++)
		CHECK((files[index] = memfd_create("file", 0)) >= 0);
	converse(NULL);
	for (int index = 0; index < 20; index++)
		CHECK(lseek(files[index], 0, SEEK_END) == 0);
}
