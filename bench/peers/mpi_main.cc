// MPI under the peer harness. mpirun's flags choose the algorithm.

#include <mpi.h>

#include <exception>
#include <memory>
#include <span>

#include "bench/peers/harness.h"

namespace switchml::peers {
namespace {

// MPI's default error handler ends the job, so no status needs checking.
class Mpi final : public Library {
 public:
  explicit Mpi(std::span<float> tensor) : tensor_(tensor) {
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
  }

  ~Mpi() override {
    // After a failure this would wait for ranks that are waiting for us.
    if (std::uncaught_exceptions() == 0) MPI_Finalize();
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  void AllReduce() override {
    MPI_Allreduce(MPI_IN_PLACE, tensor_.data(),
                  static_cast<int>(tensor_.size()), MPI_FLOAT, MPI_SUM,
                  MPI_COMM_WORLD);
  }
  void Barrier() override { MPI_Barrier(MPI_COMM_WORLD); }

 private:
  std::span<float> tensor_;
  int rank_ = 0;
  int size_ = 0;
};

}  // namespace
}  // namespace switchml::peers

int main(int argc, char** argv) {
  return switchml::peers::Main(argc, argv, [](std::span<float> tensor) {
    return std::make_unique<switchml::peers::Mpi>(tensor);
  });
}
