// switchml-ctl: shows what a controller is doing, and checks a host.

#include <CLI/CLI.hpp>
#include <iostream>
#include <string>

#include "controller/ctl/client.h"
#include "controller/ctl/doctor.h"
#include "controller/ctl/survey.h"
#include "lib/support/environment.h"
#include "lib/support/status.h"
#include "lib/support/text.h"
#include "switchml/options.h"

namespace switchml::ctl {
namespace {

constexpr int kUsageExitCode = 2;

int Fail(const absl::Status& status) {
  std::cerr << "switchml-ctl: " << Printable(MessageOf(status)) << "\n";
  return absl::IsInvalidArgument(status) ? kUsageExitCode : 1;
}

// Endpoint::From would blame the variable.
std::string FaultOfAddress(const std::string& text) {
  const absl::StatusOr<HostPort> name =
      HostPort::Parse(text, kDefaultControllerPort);
  if (!name.ok()) return Printable(MessageOf(name.status()));
  return name->port == 0 ? "use the port that the controller printed, not 0"
                         : "";
}

int ShowStatus(Client& client, bool json) {
  const absl::StatusOr<Survey> survey = Survey::Take(client);
  if (!survey.ok()) return Fail(survey.status());
  std::cout << (json ? JsonOf(*survey)
                     : TableOf(*survey, client.endpoint().name.ToString()))
            << std::flush;
  return std::cout ? 0 : Fail(SystemError("write to standard output"));
}

int Main(int argc, char** argv) {
  CLI::App app("Shows what a SwitchML controller is doing, and checks a host.",
               "switchml-ctl");
  app.set_version_flag("--version", "switchml-ctl " SWITCHML_VERSION);
  app.footer("Reads SWITCHML_CONTROLLER, SWITCHML_TOKEN and SWITCHML_TLS_CA.");
  app.require_subcommand(0, 1);
  CLI::App* const status = app.add_subcommand(
      "status", "Show sessions, ranks, throughput and who is waited for");
  CLI::App* const doctor = app.add_subcommand(
      "doctor", "Check this host's path to the controller, and its settings");

  const std::string fallback = Options().controller;
  std::string address = Variable("SWITCHML_CONTROLLER").value_or(fallback);
  for (CLI::App* const command : {&app, status, doctor}) {
    command
        ->add_option("--controller", address,
                     "Its address; else SWITCHML_CONTROLLER, else " + fallback)
        ->type_name("HOST:PORT")
        ->check(FaultOfAddress);
  }
  bool json = false;
  status->add_flag("--json", json, "Print one JSON document instead");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageExitCode;
  }
  if (app.get_subcommands().empty()) {
    return Fail(absl::InvalidArgumentError(
        "no command; give status or doctor, or see --help"));
  }

  const std::string tls_ca = Variable("SWITCHML_TLS_CA").value_or("");
  const absl::StatusOr<control::Endpoint> endpoint = control::Endpoint::From(
      address, Variable("SWITCHML_TOKEN").value_or(""), tls_ca);
  if (!endpoint.ok()) return Fail(endpoint.status());
  Client client(*endpoint);
  if (status->parsed()) return ShowStatus(client, json);
  return RunDoctor(client, tls_ca, std::cout) ? 0 : 1;
}

}  // namespace
}  // namespace switchml::ctl

int main(int argc, char** argv) {
  try {
    return switchml::ctl::Main(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "switchml-ctl: " << error.what() << "\n";
    return 1;
  }
}
