// A small HTTP server on this machine, for tests of downloads.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace fp8train::test {

struct Request {
  std::string method;
  std::string path;
  std::string authorization;
  std::string range;
  std::string if_range;
};

struct Reply {
  int status = 200;  ///< 0 hangs up without an answer.
  std::map<std::string, std::string> headers;
  std::string body;  ///< It sets Content-Length, unless `headers` does.
};

/// Answers one request at a time, on a thread of its own.
class LoopbackServer {
 public:
  using Handler = std::function<Reply(const Request&)>;

  explicit LoopbackServer(Handler handler);
  ~LoopbackServer();
  LoopbackServer(const LoopbackServer&) = delete;
  LoopbackServer& operator=(const LoopbackServer&) = delete;

  const std::string& url() const { return url_; }
  void set_handler(Handler handler);
  /// The requests since the last call.
  std::vector<Request> take_requests();

 private:
  void answer(int connection);

  std::mutex mutex_;
  Handler handler_;
  std::vector<Request> requests_;
  int listener_;
  std::string url_;
  std::thread thread_;
};

}  // namespace fp8train::test
