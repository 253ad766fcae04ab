// switchml-controller: lets ranks meet, and sums for them in software.

#include <sched.h>
#include <sys/resource.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>
#include <iostream>
#include <string>

#include "backends/factory.h"
#include "controller/server.h"
#include "controller/sessions.h"
#include "controller/software_dataplane.h"
#include "lib/protocol/terms.h"
#include "lib/support/environment.h"
#include "lib/support/status.h"

namespace switchml::controller {
namespace {

constexpr int kUsageExitCode = 2;

// Half the processors, since ranks and the kernel's receive path need the rest.
// Each thread costs every rank a socket, so more than a few must be asked for.
int DefaultThreads() {
  constexpr int kMost = 4;
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) return kMost;
  return std::clamp(CPU_COUNT(&allowed) / 2, 1, kMost);
}

absl::StatusOr<int> ReadThreads() {
  SWITCHML_ASSIGN_OR_RETURN(const std::optional<int> threads,
                            IntegerVariable("SWITCHML_THREADS"));
  if (!threads) return DefaultThreads();
  SWITCHML_RETURN_IF_ERROR(
      CheckRange("SWITCHML_THREADS", *threads, 1, protocol::kMaxThreads));
  return *threads;
}

// Each rank needs a socket for each stripe, and the usual soft limit is 1024.
void RaiseDescriptorLimit() {
  rlimit limit = {};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

absl::Status Serve(const std::string& listen, bool emulate_tofino) {
  // Before any thread starts, so that all of them inherit the mask.
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGINT);
  sigaddset(&stop_signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
  // Whoever reads the log may go away without taking the jobs with it.
  std::signal(SIGPIPE, SIG_IGN);
  RaiseDescriptorLimit();

  SWITCHML_ASSIGN_OR_RETURN(
      const Log log, Log::Create("switchml-controller",
                                 Variable("SWITCHML_LOG").value_or("info")));
  SWITCHML_ASSIGN_OR_RETURN(const int threads, ReadThreads());
  SWITCHML_ASSIGN_OR_RETURN(const HostPort name,
                            HostPort::Parse(listen, kDefaultControllerPort));
  SWITCHML_ASSIGN_OR_RETURN(const auto addresses, Address::Resolve(name));
  const Address& address = addresses.front();
  const std::string token = Variable("SWITCHML_TOKEN").value_or("");

  SWITCHML_ASSIGN_OR_RETURN(auto transport,
                            backends::MakeTransport("udp", log));
  SWITCHML_ASSIGN_OR_RETURN(
      const auto dataplane,
      SoftwareDataplane::Start({address, threads, emulate_tofino},
                               std::move(transport), log));
  Sessions sessions(*dataplane, log);
  SWITCHML_ASSIGN_OR_RETURN(const auto server,
                            Server::Start(address, token, sessions, log));
  if (token.empty() && !address.IsLoopback()) {
    log.Warn(
        "anyone who can reach this address can join a session; set "
        "SWITCHML_TOKEN here and on the ranks");
  }
  std::cout << "listening on " << address.WithPort(server->port()).ToString()
            << std::endl;

  int signal = 0;
  sigwait(&stop_signals, &signal);
  return absl::OkStatus();
}

int Main(int argc, char** argv) {
  CLI::App app("Lets the ranks of SwitchML jobs meet, and sums their tensors.",
               "switchml-controller");
  app.set_version_flag("--version", "switchml-controller " SWITCHML_VERSION);
  app.footer("Reads SWITCHML_TOKEN, SWITCHML_THREADS and SWITCHML_LOG.");
  std::string listen = "127.0.0.1:50099";
  app.add_option("--listen", listen,
                 "Where to serve, on TCP and UDP; port 0 picks free ones")
      ->type_name("HOST:PORT")
      ->capture_default_str();
  std::string emulate;
  app.add_option("--emulate", emulate, "Offer only what this switch can do")
      ->transform(CLI::IsMember({"tofino"}, CLI::ignore_case));
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageExitCode;
  }

  const absl::Status status = Serve(listen, !emulate.empty());
  if (status.ok()) return 0;
  std::cerr << "switchml-controller: " << status.message() << "\n";
  return absl::IsInvalidArgument(status) ? kUsageExitCode : 1;
}

}  // namespace
}  // namespace switchml::controller

int main(int argc, char** argv) {
  try {
    return switchml::controller::Main(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "switchml-controller: " << error.what() << "\n";
    return 1;
  }
}
