#include "nccl/group.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <stdexcept>

#include "comm/waiting.hpp"
#include "emulator/machine.hpp"

namespace fp8train::emulator {
namespace {

using Kind = NcclCall::Kind;
/// By rank: a description of the calls that concern both, a newline, and the bytes.
using Letters = std::map<int, std::string>;

bool is_collective(const NcclCall& call) { return call.kind == Kind::Broadcast || call.kind == Kind::MaxOfUint32; }

bool overlap(std::span<const std::byte> a, std::span<const std::byte> b) {
  return !a.empty() && !b.empty() && a.data() < b.data() + b.size() && b.data() < a.data() + a.size();
}

/// The same on both ranks if they agree. Only the order within each direction matters.
std::string describe(std::span<const NcclCall> group, int me, int peer) {
  std::string up;
  std::string down;
  std::string collectives;
  for (const NcclCall& call : group) {
    if (call.kind == Kind::Broadcast)
      collectives += fmt::format(" broadcast of {} from {};", call.out.size(), call.rank);
    if (call.kind == Kind::MaxOfUint32) collectives += fmt::format(" maximum of {};", call.out.size());
    if (is_collective(call) || call.rank != peer) continue;
    const bool sends = call.kind == Kind::Send;
    (sends == (me < peer) ? up : down) +=
        fmt::format(" {} bytes from {};", sends ? call.in.size() : call.out.size(), sends ? me : peer);
  }
  return up + down + collectives;
}

Letters write_letters(const NcclLink& link, std::span<const NcclCall> group) {
  Letters letters;
  for (int peer = 0; peer < link.size; ++peer) {
    const std::string description = describe(group, link.rank, peer);
    if (peer == link.rank || description.empty()) continue;
    std::string& letter = letters[peer] = description + '\n';
    for (const NcclCall& call : group) {
      if (call.in.empty() || (call.kind == Kind::Send && call.rank != peer)) continue;
      letter.append(reinterpret_cast<const char*>(call.in.data()), call.in.size());
    }
  }
  return letters;
}

void take_letter(const NcclLink& link, int peer, Letters& replies) {
  int found = 0;
  MPI_Status status;
  MPI_Iprobe(peer, 0, link.comm, &found, &status);
  if (found == 0) return;
  int bytes = 0;
  MPI_Get_count(&status, MPI_BYTE, &bytes);
  MPI_Recv((replies[peer] = std::string(bytes, '\0')).data(), bytes, MPI_BYTE, peer, 0, link.comm, MPI_STATUS_IGNORE);
}

/// Empty after an abort.
Letters trade(const NcclLink& link, const std::shared_ptr<const Letters>& letters) {
  std::vector<MPI_Request> sends;
  for (const auto& [peer, letter] : *letters) {
    MPI_Isend(letter.data(), static_cast<int>(letter.size()), MPI_BYTE, peer, 0, link.comm, &sends.emplace_back());
  }
  Letters replies;
  for (const Stopwatch since; !link.aborted; pause_after(since.elapsed())) {
    for (const auto& [peer, letter] : *letters) {
      if (!replies.contains(peer)) take_letter(link, peer, replies);
    }
    int sent = 0;
    MPI_Testall(static_cast<int>(sends.size()), sends.data(), &sent, MPI_STATUSES_IGNORE);
    if (sent != 0 && replies.size() == letters->size()) return replies;
  }
  static std::vector<std::shared_ptr<const Letters>> still_being_sent;
  still_being_sent.push_back(letters);
  return {};
}

void raise_to(std::span<std::byte> maxima, const char* values) {
  for (std::size_t at = 0; at < maxima.size(); at += sizeof(std::uint32_t)) {
    std::uint32_t mine = 0;
    std::uint32_t theirs = 0;
    std::memcpy(&mine, &maxima[at], sizeof mine);
    std::memcpy(&theirs, values + at, sizeof theirs);
    if (theirs > mine) std::memcpy(&maxima[at], &theirs, sizeof theirs);
  }
}

void read_letter(const NcclLink& link, std::span<const NcclCall> group, int peer, const std::string& letter) {
  const std::string expected = describe(group, link.rank, peer);
  if (const std::string theirs = letter.substr(0, letter.find('\n')); theirs != expected) {
    throw std::runtime_error(
        fmt::format("the ranks disagree: rank {} has{} rank {} has{}", link.rank, expected, peer, theirs));
  }
  const char* next = letter.data() + expected.size() + 1;
  for (const NcclCall& call : group) {
    if (call.kind == Kind::MaxOfUint32) {
      raise_to(call.out, next);
    } else if (call.kind != Kind::Send && call.rank == peer) {
      std::memcpy(call.out.data(), next, call.out.size());
    } else {
      continue;
    }
    next += call.out.size();
  }
}

}  // namespace

std::string broken_rule(const NcclLink& link, std::span<const NcclCall> group) {
  for (const NcclCall& call : group) {
    if (call.rank < 0 || call.rank >= link.size) return fmt::format("there is no rank {}", call.rank);
    if (!is_collective(call) && call.rank == link.rank) return "the mock lacks messages from a rank to itself";
    if (call.in.empty() && call.out.empty()) return "the mock lacks empty messages";
    for (const std::span<const std::byte> bytes : {call.in, std::span<const std::byte>(call.out)}) {
      if (!bytes.empty() && !is_device_memory(bytes.data(), bytes.size())) return "a buffer is not device memory";
    }
    if (overlap(call.in, call.out) && call.in.data() != call.out.data()) return "a call is only partly in place";
    for (const NcclCall& other : group) {
      if (&other != &call && (overlap(call.out, other.in) || overlap(call.out, other.out))) {
        return "a call writes what another of its group uses";
      }
    }
  }
  return {};
}

void run_group(const NcclLink& link, std::span<const NcclCall> group) {
  if (link.aborted) return;
  const auto letters = std::make_shared<const Letters>(write_letters(link, group));
  Letters replies;
  wait_outside([&] { replies = trade(link, letters); });
  for (const NcclCall& call : group) {
    if (is_collective(call) && !call.in.empty()) std::memmove(call.out.data(), call.in.data(), call.in.size());
  }
  for (const auto& [peer, letter] : replies) read_letter(link, group, peer, letter);
}

bool is_awaited(const NcclLink& link) {
  int found = 0;
  MPI_Iprobe(MPI_ANY_SOURCE, 0, link.comm, &found, MPI_STATUS_IGNORE);
  return found != 0;
}

}  // namespace fp8train::emulator
