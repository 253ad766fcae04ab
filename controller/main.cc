// switchml-controller: lets ranks meet, and sums for them in software.

#include <poll.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <iostream>
#include <memory>
#include <optional>
#include <string>

#include "backends/factory.h"
#include "controller/metrics.h"
#include "controller/server.h"
#include "controller/sessions.h"
#include "controller/software_dataplane.h"
#include "lib/protocol/terms.h"
#include "lib/support/descriptor.h"
#include "lib/support/environment.h"
#include "lib/support/pem.h"
#include "lib/support/status.h"
#include "lib/support/text.h"

namespace switchml::controller {
namespace {

constexpr int kUsageExitCode = 2;

struct Flags {
  std::string listen = "127.0.0.1:50099";
  std::string emulate;
  std::optional<std::string> metrics;
  std::optional<std::string> tls_cert;
  std::optional<std::string> tls_key;
  bool until_stdin_closes = false;
};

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

// Raises the soft limit, which is usually 1024, and returns how many ranks may
// use: half for their calls, and half for their packets.
size_t DescriptorsForRanks(int threads) {
  rlimit limit = {};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return SIZE_MAX;
  const rlimit raised = {limit.rlim_max, limit.rlim_max};
  if (setrlimit(RLIMIT_NOFILE, &raised) == 0) limit = raised;
  // For the listeners, gRPC, operators and ranks that are being refused.
  const rlim_t reserve = 48 + 2 * threads;
  return limit.rlim_cur - std::min(limit.rlim_cur, reserve);
}

absl::StatusOr<Server::Config> ServerConfigOf(const Flags& flags) {
  SWITCHML_ASSIGN_OR_RETURN(
      const HostPort name,
      HostPort::Parse(flags.listen, kDefaultControllerPort));
  SWITCHML_ASSIGN_OR_RETURN(const auto addresses, Address::Resolve(name));
  Server::Config config = {addresses.front(),
                           Variable("SWITCHML_TOKEN").value_or("")};
  SWITCHML_RETURN_IF_ERROR(
      CheckLength("SWITCHML_TOKEN", config.token, protocol::kMaxTokenBytes));
  if (!flags.tls_cert) return config;
  SWITCHML_ASSIGN_OR_RETURN(
      config.certificates,
      ReadPem("--tls-cert", *flags.tls_cert, Pem::kCertificates));
  SWITCHML_ASSIGN_OR_RETURN(
      config.private_key,
      ReadPem("--tls-key", *flags.tls_key, Pem::kPrivateKey));
  if (!CanServeTls(config.certificates, config.private_key)) {
    return absl::InvalidArgumentError(
        "cannot serve TLS; check that --tls-key is whole, strong enough, and "
        "the key of the first certificate in --tls-cert");
  }
  return config;
}

// Null without the flag.
absl::StatusOr<std::unique_ptr<Metrics>> StartMetrics(const Flags& flags,
                                                      Sessions& sessions,
                                                      const Log& log) {
  if (!flags.metrics) return nullptr;
  // There is no usual port, and one picked unasked would hide a mistake.
  const absl::StatusOr<HostPort> name = HostPort::Parse(*flags.metrics, 0);
  if (!name.ok() || (name->port == 0 && !flags.metrics->ends_with(":0"))) {
    return absl::InvalidArgumentError(
        absl::StrCat("--metrics is ", Quoted(*flags.metrics),
                     "; write HOST:PORT, such as 127.0.0.1:9464"));
  }
  SWITCHML_ASSIGN_OR_RETURN(const auto addresses, Address::Resolve(*name));
  SWITCHML_ASSIGN_OR_RETURN(auto metrics,
                            Metrics::Start(addresses.front(), sessions));
  if (!addresses.front().IsLoopback()) {
    log.Warn(
        "--metrics takes no token, so anyone who can reach its address can "
        "read the names of sessions and hosts; guard it with a firewall, or "
        "serve it on 127.0.0.1");
  }
  return metrics;
}

bool HasStartedSession(Sessions& sessions) {
  const v1::ControllerStatus status = sessions.Describe();
  return std::ranges::any_of(status.sessions(), [](const auto& session) {
    return session.state() != v1::SessionStatus::FORMING;
  });
}

// Returns when `signals` is readable, or when `input`, which may be -1, has
// ended and so has every session. Until then a rank may still need a result.
void WaitForStop(int signals, int input, Sessions& sessions) {
  // Each look polls the ranks, so looks grow rare if the ranks stay.
  constexpr int kFirstPauseMs = 10;
  constexpr int kLongestPauseMs = 500;
  std::array<pollfd, 2> watched = {{{signals, POLLIN, 0}, {input, POLLIN, 0}}};
  int pause_ms = -1;
  while (true) {
    if (poll(watched.data(), watched.size(), pause_ms) < 0) continue;
    if (watched[0].revents != 0) return;
    if (watched[1].revents != 0) {
      std::array<char, BUFSIZ> ignored;
      if (read(input, ignored.data(), ignored.size()) > 0) continue;
      watched[1].fd = -1;
    }
    if (!HasStartedSession(sessions)) return;
    pause_ms = std::clamp(2 * pause_ms, kFirstPauseMs, kLongestPauseMs);
  }
}

absl::Status Serve(const Flags& flags) {
  // Before any thread starts, so that all of them inherit the mask.
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGINT);
  sigaddset(&stop_signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
  // Whoever reads the log may go away without taking the jobs with it.
  std::signal(SIGPIPE, SIG_IGN);
  const Descriptor signals(signalfd(-1, &stop_signals, SFD_CLOEXEC));
  if (!signals.valid()) {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot watch for signals: ", std::strerror(errno)));
  }

  SWITCHML_ASSIGN_OR_RETURN(
      const Log log, Log::Create("switchml-controller",
                                 Variable("SWITCHML_LOG").value_or("info"),
                                 Log::IfBlocked::kDrop));
  SWITCHML_ASSIGN_OR_RETURN(const int threads, ReadThreads());
  SWITCHML_ASSIGN_OR_RETURN(const Server::Config config, ServerConfigOf(flags));
  const Address& address = config.listen;
  const size_t descriptors = DescriptorsForRanks(threads) / 2;

  SWITCHML_ASSIGN_OR_RETURN(auto transport,
                            backends::MakeTransport("udp", log));
  SWITCHML_ASSIGN_OR_RETURN(
      const auto dataplane,
      SoftwareDataplane::Start(
          {address, threads, !flags.emulate.empty(), descriptors},
          std::move(transport), log));
  Sessions sessions(*dataplane, log, descriptors);
  // First to start and so last to stop, which can take it two seconds.
  SWITCHML_ASSIGN_OR_RETURN(const auto metrics,
                            StartMetrics(flags, sessions, log));
  SWITCHML_ASSIGN_OR_RETURN(const auto server,
                            Server::Start(config, sessions, log));
  if (config.token.empty() && !address.IsLoopback()) {
    log.Warn(
        "anyone who can reach this address can join a session; set "
        "SWITCHML_TOKEN here and on the ranks");
  }
  std::cout << "listening on " << address.WithPort(server->port()).ToString()
            << "\n";
  if (metrics) {
    std::cout << "metrics on " << metrics->address().ToString() << "\n";
  }
  std::cout.flush();

  WaitForStop(signals.get(), flags.until_stdin_closes ? STDIN_FILENO : -1,
              sessions);
  return absl::OkStatus();
}

int Main(int argc, char** argv) {
  CLI::App app("Lets the ranks of SwitchML jobs meet, and sums their tensors.",
               "switchml-controller");
  app.set_version_flag("--version", "switchml-controller " SWITCHML_VERSION);
  app.footer("Reads SWITCHML_TOKEN, SWITCHML_THREADS and SWITCHML_LOG.");
  Flags flags;
  app.add_option("--listen", flags.listen,
                 "Where to serve, on TCP and UDP; port 0 picks free ones")
      ->type_name("HOST:PORT")
      ->capture_default_str();
  app.add_option("--dataplane", "What sums the tensors")
      ->type_name("TEXT")
      ->transform(CLI::IsMember({"software"}, CLI::ignore_case));
  app.add_option("--emulate", flags.emulate,
                 "Offer only what this switch can do")
      ->transform(CLI::IsMember({"tofino"}, CLI::ignore_case));
  app.add_option("--metrics", flags.metrics,
                 "Serve Prometheus metrics there, over HTTP with no token")
      ->type_name("HOST:PORT");
  app.add_flag("--until-stdin-closes", flags.until_stdin_closes,
               "Exit once standard input and every started session have ended");
  CLI::Option* const cert =
      app.add_option("--tls-cert", flags.tls_cert,
                     "Serve gRPC over TLS, with this PEM certificate chain")
          ->type_name("FILE");
  CLI::Option* const key =
      app.add_option("--tls-key", flags.tls_key, "Its PEM private key")
          ->type_name("FILE");
  cert->needs(key);
  key->needs(cert);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageExitCode;
  }

  const absl::Status status = Serve(flags);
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
