#include "hub/loopback_server.hpp"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdlib>
#include <sstream>
#include <stdexcept>
#include <utility>

namespace fp8train::test {
namespace {

Request read_request(int connection) {
  std::string text;
  for (char c = 0; !text.ends_with("\r\n\r\n") && recv(connection, &c, 1, 0) == 1;) text += c;
  std::istringstream lines(text);
  Request request;
  lines >> request.method >> request.path;
  for (std::string line; std::getline(lines >> std::ws, line, '\r');) {
    const std::string value = line.substr(line.find(' ') + 1);
    if (line.starts_with("Authorization: ")) request.authorization = value;
    if (line.starts_with("Range: ")) request.range = value;
    if (line.starts_with("If-Range: ")) request.if_range = value;
  }
  return request;
}

}  // namespace

LoopbackServer::LoopbackServer(Handler handler)
    : handler_(std::move(handler)), listener_(socket(AF_INET, SOCK_STREAM, 0)) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof(address);
  if (bind(listener_, generic, size) != 0 || listen(listener_, SOMAXCONN) != 0 ||
      getsockname(listener_, generic, &size) != 0)
    throw std::runtime_error("cannot listen on the loopback interface");
  url_ = "http://127.0.0.1:" + std::to_string(ntohs(address.sin_port));
  setenv("no_proxy", "127.0.0.1", 1);  // A proxy could not reach this server.
  thread_ = std::thread([this] {
    for (int connection = 0; (connection = accept(listener_, nullptr, nullptr)) >= 0; close(connection))
      answer(connection);
  });
}

LoopbackServer::~LoopbackServer() {
  shutdown(listener_, SHUT_RDWR);  // Ends the wait in accept().
  thread_.join();
  close(listener_);
}

void LoopbackServer::set_handler(Handler handler) {
  const std::lock_guard lock(mutex_);
  handler_ = std::move(handler);
}

std::vector<Request> LoopbackServer::take_requests() {
  const std::lock_guard lock(mutex_);
  return std::exchange(requests_, {});
}

void LoopbackServer::answer(int connection) {
  const Request request = read_request(connection);
  const std::lock_guard lock(mutex_);
  requests_.push_back(request);
  Reply reply = handler_(request);
  if (reply.status == 0) return;
  reply.headers.try_emplace("Content-Length", std::to_string(reply.body.size()));
  std::string text = "HTTP/1.1 " + std::to_string(reply.status) + " Status\r\nConnection: close\r\n";
  for (const auto& [name, value] : reply.headers) text.append(name).append(": ").append(value).append("\r\n");
  text += "\r\n";
  if (request.method != "HEAD") text += reply.body;
  ::send(connection, text.data(), text.size(), MSG_NOSIGNAL);
}

}  // namespace fp8train::test
