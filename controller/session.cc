#include "controller/session.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace switchml::controller {
namespace {

// More ranks than this are listed by number alone.
constexpr size_t kMaxDescribedRanks = 4;

// Such as "rank 3" or "ranks 0-2, 5". `ranks` ascend.
std::string RankList(const std::vector<int>& ranks) {
  std::vector<std::string> runs;
  for (size_t begin = 0, end = 1; begin < ranks.size(); begin = end++) {
    while (end < ranks.size() && ranks[end] == ranks[end - 1] + 1) ++end;
    runs.push_back(end - begin == 1
                       ? absl::StrCat(ranks[begin])
                       : absl::StrCat(ranks[begin], "-", ranks[end - 1]));
  }
  return absl::StrCat(ranks.size() == 1 ? "rank " : "ranks ",
                      absl::StrJoin(runs, ", "));
}

v1::ControllerMessage EndingOf(const absl::Status& status,
                               std::optional<uint64_t> sequence) {
  v1::ControllerMessage message;
  v1::Ending& ending = *message.mutable_ending();
  ending.set_code(static_cast<uint32_t>(status.code()));
  ending.set_message(std::string(status.message()));
  if (sequence) ending.set_sequence(*sequence);
  return message;
}

}  // namespace

Session::Session(const v1::Join& first, Planner& planner, Log log)
    : name_(first.session()),
      encoding_(first.encoding()),
      planner_(planner),
      log_(std::move(log)),
      members_(first.world_size()) {}

absl::Status Session::Check(const v1::Join& join) const {
  constexpr char kOrRename[] =
      ", or give each job a SWITCHML_SESSION of its own";
  if (join.world_size() != members_.size()) {
    return absl::PermissionDeniedError(absl::StrCat(
        "rank ", join.rank(), " has world size ", join.world_size(), ", but ",
        Title(), " is forming with world size ", members_.size(),
        "; give all ranks the same SWITCHML_WORLD_SIZE", kOrRename));
  }
  if (members_[join.rank()].outbox) {
    return absl::PermissionDeniedError(
        absl::StrCat("rank ", join.rank(), " of ", Title(), " is taken by ",
                     Describe(join.rank()),
                     "; give each process its own SWITCHML_RANK", kOrRename));
  }
  if (join.encoding() != encoding_) {
    return absl::PermissionDeniedError(absl::StrCat(
        "rank ", join.rank(), " has encoding ", Quoted(join.encoding()),
        ", but ", Title(), " is forming with ", Quoted(encoding_),
        "; give all ranks the same SWITCHML_ENCODING"));
  }
  return absl::OkStatus();
}

absl::Status Session::Join(const v1::Join& join, Outbox outbox) {
  if (absl::Status refusal = Check(join); !refusal.ok()) {
    // Those who wait may be the ones at fault, and would wait in silence.
    if (!std::exchange(warned_, true)) {
      v1::ControllerMessage message;
      message.set_warning(
          absl::StrCat("the controller refused a rank: ", refusal.message()));
      Broadcast(message);
    }
    return refusal;
  }
  members_[join.rank()] = {join, std::move(outbox), ""};
  log_.Debug(absl::StrCat(Describe(join.rank()), " joined ", Title()));
  if (++present_ == members_.size()) Start();
  return absl::OkStatus();
}

void Session::Start() {
  forming_ = false;
  Demand demand = {.ranks = static_cast<int>(members_.size()),
                   .max_packet_bytes = SIZE_MAX};
  for (const Member& member : members_) {
    demand.threads = std::max<int>(demand.threads, member.join.threads());
    demand.max_packet_bytes = std::min<size_t>(demand.max_packet_bytes,
                                               member.join.max_packet_bytes());
  }
  const absl::StatusOr<v1::Plan> plan = planner_.Open(demand);
  if (!plan.ok()) {
    log_.Warn(
        absl::StrCat(Title(), " cannot start: ", plan.status().message()));
    End(plan.status(), 0);
    return;
  }
  plan_ = *plan;
  log_.Info(absl::StrCat(Title(), " started: ranks ", demand.ranks,
                         ", stripes ", plan_.stripes_size(), ", payload ",
                         plan_.payload_bytes(), " bytes, window ",
                         plan_.stripes(0).window(), " packets"));
  v1::ControllerMessage message;
  *message.mutable_plan() = plan_;
  Broadcast(message);
}

void Session::OnMismatch(int rank, const v1::Mismatch& mismatch) {
  if (forming_ || !members_[rank].call.empty()) return;
  members_[rank].call = Escaped(mismatch.call());
  mismatch_sequence_ = mismatch.sequence();
  if (++mismatch_reports_ == members_.size()) EndInMismatch();
}

void Session::EndInMismatch() {
  std::map<std::string, std::vector<int>> callers;
  for (size_t rank = 0; rank < members_.size(); ++rank) {
    if (members_[rank].call.empty()) continue;
    callers[members_[rank].call].push_back(static_cast<int>(rank));
  }
  std::string text = absl::StrCat("the ranks of ", Title(), " disagree: ");
  for (const auto& [call, ranks] : callers) {
    absl::StrAppend(&text, RankList(ranks), " called ", call, "; ");
  }
  End(absl::FailedPreconditionError(
          text + "all ranks must make the same calls in the same order"),
      mismatch_sequence_);
}

void Session::OnStall(int rank, const v1::Stall& stall) {
  if (forming_) {
    std::vector<int> absent;
    for (size_t other = 0; other < members_.size(); ++other) {
      if (!members_[other].outbox) absent.push_back(static_cast<int>(other));
    }
    members_[rank].outbox(EndingOf(
        absl::DeadlineExceededError(absl::StrCat(
            RankList(absent), " of ", members_.size(), " did not join ",
            Title(), " within ", stall.seconds(),
            " s; start every rank with the same SWITCHML_CONTROLLER and "
            "SWITCHML_SESSION, or raise SWITCHML_TIMEOUT")),
        0));
    return;
  }
  if (ended_) return;

  const std::vector<int> missing = planner_.MissingRanks(plan_);
  std::string text =
      absl::StrCat(Title(), " made no progress for ", stall.seconds(), " s");
  if (missing.empty()) {
    absl::StrAppend(&text, ": packets no longer pass between ", Describe(rank),
                    " and the aggregator; check the network");
  } else {
    const auto describe = [this](std::string* out, int late) {
      out->append(Describe(late));
    };
    absl::StrAppend(&text, " while waiting for ",
                    missing.size() > kMaxDescribedRanks
                        ? RankList(missing)
                        : absl::StrJoin(missing, ", ", describe),
                    "; see what holds it up, or raise SWITCHML_TIMEOUT");
  }
  End(absl::DeadlineExceededError(text), stall.sequence());
}

void Session::Depart(int rank, const v1::Leave* leave) {
  members_[rank].outbox = nullptr;
  --present_;
  if (forming_) {
    log_.Debug(absl::StrCat(Describe(rank), " dropped out of ", Title()));
    return;
  }

  if (mismatch_reports_ > 0) {
    EndInMismatch();
  } else if (leave == nullptr) {
    End(absl::AbortedError(absl::StrCat(Describe(rank), " vanished from ",
                                        Title(), "; see that rank's log")),
        std::nullopt);
  } else {
    End(absl::AbortedError(absl::StrCat(
            Describe(rank), " left ", Title(), " after ", leave->completed(),
            leave->completed() == 1 ? " collective" : " collectives",
            leave->reason().empty()
                ? "; all ranks must make the same calls"
                : ", because: " + Escaped(leave->reason()))),
        leave->completed());
  }
  // Until now, a rank that lost its last result could still ask for it.
  if (empty()) planner_.Close(plan_);
}

void Session::End(const absl::Status& status,
                  std::optional<uint64_t> sequence) {
  if (std::exchange(ended_, true)) return;
  // A message's remedy is for ranks that fail; an orderly end has none.
  const std::string text(status.message());
  log_.Info(text.substr(0, text.rfind("; ")));
  Broadcast(EndingOf(status, sequence));
}

void Session::Broadcast(const v1::ControllerMessage& message) const {
  for (const Member& member : members_) {
    if (member.outbox) member.outbox(message);
  }
}

std::string Session::Title() const { return "session " + Quoted(name_); }

std::string Session::Describe(int rank) const {
  const v1::Join& join = members_[rank].join;
  return absl::StrCat("rank ", rank, " (", Escaped(join.host()), ", pid ",
                      join.pid(), ")");
}

}  // namespace switchml::controller
