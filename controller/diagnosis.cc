#include "controller/diagnosis.h"

#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "lib/support/text.h"

namespace switchml::controller {
namespace {

// More ranks than this are listed by number alone.
constexpr size_t kMaxDescribedRanks = 4;

std::string Collectives(uint64_t count) {
  return absl::StrCat(count, count == 1 ? " collective" : " collectives");
}

std::string Condition(const Member& member) {
  if (!member.responding()) {
    return "not answering, so stopped or on an unreachable host";
  }
  if (member.report.completed() < member.report.submitted()) {
    return absl::StrCat("in collective #", member.report.completed() + 1,
                        ", but cut off from the aggregator");
  }
  return absl::StrCat("alive, but has made no call after ",
                      Collectives(member.report.completed()));
}

}  // namespace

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

std::string Disagreement(const Roster& roster) {
  std::map<std::string, std::vector<int>> callers;
  for (int rank = 0; rank < roster.size(); ++rank) {
    const std::string& call = roster[rank].mismatched_call;
    if (!call.empty()) callers[call].push_back(rank);
  }
  std::string text = "the ranks of " + roster.Title() + " disagree: ";
  for (const auto& [call, ranks] : callers) {
    absl::StrAppend(&text, RankList(ranks), " called ", Escaped(call), "; ");
  }
  const std::vector<int> silent = roster.RanksWhere(
      [](const Member& member) { return member.mismatched_call.empty(); });
  if (!silent.empty()) {
    absl::StrAppend(&text, RankList(silent), " did not say; ");
  }
  return text + "all ranks must make the same calls in the same order";
}

std::string Holdup(const Roster& roster, const std::vector<int>& missing) {
  std::map<std::string, std::vector<int>> groups;
  for (const int rank : missing) {
    groups[Condition(roster[rank])].push_back(rank);
  }
  const auto describe = [&roster](std::string* out, int rank) {
    out->append(roster.Describe(rank));
  };
  std::vector<std::string> parts;
  parts.reserve(groups.size());
  for (const auto& [condition, ranks] : groups) {
    parts.push_back(absl::StrCat(ranks.size() > kMaxDescribedRanks
                                     ? RankList(ranks)
                                     : absl::StrJoin(ranks, ", ", describe),
                                 ": ", condition));
  }
  return absl::StrJoin(parts, ", and for ");
}

std::string Departure(const Roster& roster, int rank, const v1::Leave* leave) {
  if (leave == nullptr) {
    return absl::StrCat(roster.Describe(rank), " vanished from ",
                        roster.Title(),
                        ": it was killed, crashed or exited without destroying "
                        "its communicator; see that rank's log");
  }
  return absl::StrCat(roster.Describe(rank), " left ", roster.Title(),
                      " after ", Collectives(leave->report().completed()),
                      leave->reason().empty()
                          ? "; all ranks must make the same calls"
                          : ", because: " + Escaped(leave->reason()));
}

}  // namespace switchml::controller
