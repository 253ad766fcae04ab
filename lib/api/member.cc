#include "lib/api/member.h"

#include <algorithm>
#include <chrono>
#include <string>
#include <utility>

#include "backends/factory.h"
#include "lib/engine/probe.h"
#include "lib/support/status.h"

namespace switchml::internal {
namespace {

// The controller has just answered, so a longer silence is not mere delay.
constexpr engine::Time kProbeLimit = std::chrono::seconds(10);

absl::Status Unreachable(const engine::Route& route,
                         const Address& aggregator) {
  const absl::Status error = route.channel->last_error();
  return absl::UnavailableError(absl::StrCat(
      "the controller answers, but the aggregator at ", aggregator.ToString(),
      " does not echo UDP packets of ", route.stripe.packet_bytes(), " bytes",
      error.ok() ? "" : absl::StrCat(" (", error.message(), ")"),
      "; let UDP through the firewalls on that port, and check the path's "
      "MTU"));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Member>> Member::Join(const Options& options) {
  SWITCHML_ASSIGN_OR_RETURN(const Settings settings, Settings::From(options));
  auto member = std::make_unique<Member>();
  SWITCHML_ASSIGN_OR_RETURN(
      member->transport_,
      backends::MakeTransport(settings.transport, settings.log));
  SWITCHML_ASSIGN_OR_RETURN(
      member->client_,
      control::ControllerClient::Join(settings.application, *member->transport_,
                                      settings.log));
  if (absl::Status status = member->StartEngine(settings); !status.ok()) {
    member->client_->Leave(0, std::string(status.message()));
    return status;
  }
  return member;
}

absl::StatusOr<std::vector<engine::Route>> Member::OpenRoutes(
    const Settings& settings) {
  const std::vector<control::Assignment>& assignments = client_->assignments();
  std::vector<engine::Route> routes;
  for (const auto& [stripe, window, aggregator] : assignments) {
    SWITCHML_ASSIGN_OR_RETURN(auto channel, transport_->Connect(aggregator));
    routes.push_back(
        {.stripe = stripe,
         .share = {static_cast<uint32_t>(routes.size()),
                   static_cast<uint32_t>(assignments.size())},
         .rank = settings.application.rank,
         .window =
             std::min(window, transport_->Capacity(stripe.packet_bytes())),
         .run_packets = transport_->RunPackets(stripe.packet_bytes()),
         .channel = std::move(channel)});
    if (engine::Probe(routes.back(),
                      std::min(kProbeLimit, settings.application.timeout)) <
        stripe.packet_bytes()) {
      return Unreachable(routes.back(), aggregator);
    }
  }
  return routes;
}

absl::Status Member::StartEngine(const Settings& settings) {
  SWITCHML_ASSIGN_OR_RETURN(auto routes, OpenRoutes(settings));
  const protocol::Stripe& stripe = routes.front().stripe;
  layout_ = {.rank = settings.application.rank,
             .ranks = stripe.ranks,
             .lanes = static_cast<uint32_t>(stripe.payload_bytes /
                                            protocol::kLaneBytes),
             .switch_lanes = stripe.switch_lanes,
             .encoding = settings.encoding};
  settings.log.Info(
      absl::StrCat("joined session ", Quoted(settings.application.session),
                   ": ranks ", stripe.ranks, ", stripes ", routes.size(),
                   ", payload ", stripe.payload_bytes, " bytes, window ",
                   routes.front().window, " packets"));

  control::ControllerClient& client = *client_;
  engine::Hooks hooks = {
      .on_mismatch =
          [&client](uint64_t sequence, const std::string& call) {
            client.ReportMismatch(sequence, call);
          },
      .on_stall =
          [&client](uint64_t sequence) { client.ReportStall(sequence); },
      .on_stop =
          [&client](uint64_t completed, const absl::Status& cause) {
            client.Leave(completed, std::string(cause.message()));
          }};
  SWITCHML_ASSIGN_OR_RETURN(
      engine_, engine::Engine::Start(std::move(routes),
                                     {.threads = settings.application.threads,
                                      .timeout = settings.application.timeout,
                                      .encoding = settings.encoding,
                                      .hooks = std::move(hooks),
                                      .log = settings.log}));
  client.Watch([&engine = *engine_](const control::Ending& ending) {
    engine.End(ending.cause, ending.sequence);
  });
  return absl::OkStatus();
}

Member::~Member() {
  if (engine_ == nullptr) return;
  if (engine_->idle()) client_->Leave(engine_->counters().collectives, "");
  engine_->Stop(absl::CancelledError(
      "the communicator was destroyed with collectives in flight; wait for "
      "them first"));
}

absl::StatusOr<std::shared_ptr<Completion>> Member::Submit(
    const collectives::Call& call, bool will_wait) {
  SWITCHML_RETURN_IF_ERROR(call.Check());
  if (forked()) {
    return absl::InvalidArgumentError(absl::StrCat(
        call.name(),
        ": this process was forked from the one that made the communicator; "
        "call collectives only there"));
  }
  return engine_->Submit(
      call,
      collectives::MakeOperation(call, layout_,
                                 backends::MakeTensor(call.in, call.out)),
      will_wait);
}

void Member::Abort() {
  if (forked()) return;
  engine_->Stop(absl::CancelledError(
      "Abort() was called; make a new communicator to go on"));
}

Counters Member::counters() const {
  // The engine's lock may have been held at the fork.
  return forked() ? Counters() : engine_->counters();
}

}  // namespace switchml::internal
