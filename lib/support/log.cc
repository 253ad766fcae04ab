#include "lib/support/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include "absl/strings/str_cat.h"
#include "lib/support/environment.h"
#include "lib/support/text.h"

namespace switchml {

absl::StatusOr<Log> Log::Create(const std::string& name,
                                const std::string& level) {
  const std::string word = Choice(level);
  // spdlog reads any word that it does not know as "off".
  const spdlog::level::level_enum threshold = spdlog::level::from_str(word);
  if (threshold == spdlog::level::off && word != "off") {
    return absl::InvalidArgumentError(
        absl::StrCat("SWITCHML_LOG is ", Quoted(level),
                     "; use off, error, warn, info or debug"));
  }
  // It stays out of spdlog's registry, which belongs to the program.
  Log log;
  log.logger_ = std::make_shared<spdlog::logger>(
      name, std::make_shared<spdlog::sinks::stderr_sink_mt>());
  log.logger_->set_pattern("%Y-%m-%d %T.%e %n %l: %v");
  log.logger_->set_level(threshold);
  return log;
}

void Log::Debug(const std::string& message) const {
  if (logger_) logger_->log(spdlog::level::debug, message);
}

void Log::Info(const std::string& message) const {
  if (logger_) logger_->log(spdlog::level::info, message);
}

void Log::Warn(const std::string& message) const {
  if (logger_) logger_->log(spdlog::level::warn, message);
}

}  // namespace switchml
