// How host functions report failure.
#pragma once

#include <cstdarg>
#include <cstdio>
#include <string>

namespace tk {

/// Success, or a failure with a message. Converts to true on success.
class Status {
public:
  /// The values are those that the C entry points return.
  enum class Code : int {
    Ok = 0,
    InvalidArgument = 1, ///< Nothing was launched.
    WrongDevice = 2,     ///< Nothing was launched.
    CudaError = 3,
    GroupFailed = 4, ///< In an earlier call. Nothing was launched.
  };

  Status() = default;

  [[gnu::format(printf, 2, 3)]] static Status failure(Code code, const char *format, ...) {
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    std::vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    Status status;
    status.code_ = code;
    status.message_ = text;
    return status;
  }

  bool ok() const { return code_ == Code::Ok; }
  explicit operator bool() const { return ok(); }
  Code code() const { return code_; }
  /// Empty on success.
  const char *message() const { return message_.c_str(); }

  /// The same, with "`context`: " before the message of a failure.
  Status within(const char *context) const {
    return ok() ? Status() : failure(code_, "%s: %s", context, message());
  }

private:
  Code code_ = Code::Ok;
  std::string message_;
};

} // namespace tk

/// Returns a failed status to the caller.
#define TK_TRY(...)                                                                                \
  do {                                                                                             \
    if (::tk::Status tk_status = (__VA_ARGS__); !tk_status.ok()) return tk_status;                 \
  } while (false)

#define TK_INVALID(...) ::tk::Status::failure(::tk::Status::Code::InvalidArgument, __VA_ARGS__)
