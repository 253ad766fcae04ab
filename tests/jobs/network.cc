#include "tests/jobs/network.h"

#include <sstream>
#include <stdexcept>
#include <utility>

namespace switchml::testing {

Network::Network()
    : holder_({"unshare", "--user", "--map-root-user", "--net", "sh", "-c",
               "echo ready; exec sleep 3600"}) {
  if (!holder_.WaitForStdout("ready")) {
    throw std::runtime_error(
        "cannot make a network namespace; allow user namespaces: " +
        holder_.Stderr());
  }
  Run("ip link set lo up mtu 1500 && nft 'add table inet test; add chain inet "
      "test in { type filter hook input priority 0; }'");
}

std::vector<std::string> Network::Enter(std::vector<std::string> argv) const {
  argv.insert(argv.begin(),
              {"nsenter", "--target", std::to_string(holder_.pid()), "--user",
               "--net", "--preserve-credentials"});
  return argv;
}

std::string Network::Run(const std::string& command) const {
  Process shell(Enter({"sh", "-c", "PATH=$PATH:/usr/sbin:/sbin; " + command}));
  if (shell.Wait() != 0) {
    throw std::runtime_error(command + " failed: " + shell.Stderr());
  }
  return shell.Stdout();
}

void Network::SplitRuns() const { Run("ip link set lo gso_max_segs 1"); }

void Network::Drop(const std::string& match) const {
  Run("nft 'add rule inet test in " + match + " counter drop'");
}

void Network::Heal() const { Run("nft flush chain inet test in"); }

uint64_t Network::Dropped() const {
  std::istringstream words(Run("nft list chain inet test in"));
  uint64_t total = 0;
  for (std::string word; words >> word;) {
    if (word == "packets" && words >> word) total += std::stoull(word);
  }
  return total;
}

uint64_t Network::Statistic(const std::string& name) const {
  const std::string text = Run("nstat --ignore --noupdate --zeros " + name);
  return std::stoull(text.substr(text.find(name) + name.size()));
}

}  // namespace switchml::testing
