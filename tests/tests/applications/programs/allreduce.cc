// Usage: allreduce DIRECTORY RANK
//
// Two ranks meet in the directory, and check Gloo's ring allreduce over its ibverbs transport.

#include <gloo/allreduce_ring_chunked.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/ibverbs/device.h>

#include <cstdio>
#include <string>
#include <vector>

int main(int, char **argv)
{
	const int rank = std::stoi(argv[2]), length = 1 << 18, rounds = 8;
	auto device = gloo::transport::ibverbs::CreateDevice({ "uwarp0", 1, 0 });
	gloo::rendezvous::FileStore store(argv[1]);
	auto context = std::make_shared<gloo::rendezvous::Context>(rank, 2);
	context->connectFullMesh(store, device);

	std::vector<int> terms(length);
	// It is never destroyed: its destructor aborts unless its last Write happens to have completed.
	auto &allreduce = *new gloo::AllreduceRingChunked<int>(context, { terms.data() }, length);
	for (int round = 0; round < rounds; round++) {
		for (int i = 0; i < length; i++)
			terms[i] = (rank + 1) * (i + round);
		allreduce.run();
		for (int i = 0; i < length; i++)
			if (terms[i] != 3 * (i + round))
				return 1;
	}
	store.set("done" + std::to_string(rank), { 1 });
	store.wait({ "done0", "done1" });
	std::puts("verified");
}
