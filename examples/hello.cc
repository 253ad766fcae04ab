// Sums a vector over all ranks: switchml-run -n 4 -- switchml-hello

#include <switchml/switchml.h>

#include <cstdio>
#include <vector>

int main() {
  try {
    switchml::Communicator comm;  // Joins the ranks that the launcher started.
    const float mine = comm.rank() + 1;
    std::vector<float> data = {mine, 10 * mine, 100 * mine};
    switchml::AllReduce(comm, data.data(), data.size());
    std::printf("rank %d of %d: the sums are %g %g %g\n", comm.rank(),
                comm.size(), data[0], data[1], data[2]);
  } catch (const switchml::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
