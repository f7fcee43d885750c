#include "tests/comm/contract.hpp"

#include <cmath>
#include <limits>
#include <numeric>

#include "comm/communicator.hpp"
#include "core/tensor_impl.hpp"
#include "support/catch.hpp"

namespace fp8train::test {
namespace {

std::vector<std::int32_t> values_of(std::int64_t count, int key) {
  std::vector<std::int32_t> values(count);
  std::iota(values.begin(), values.end(), 1 + key * 100'003);
  return values;
}

Tensor blank(const Device& device, std::int64_t count) { return Tensor::zeros(device, {count}, DType::I32); }

}  // namespace

Tensor pattern(const Device& device, std::int64_t count, int key) {
  return Tensor::from_host(device, {count}, values_of(count, key));
}

bool holds_pattern(const Tensor& tensor, int key) {
  std::vector<std::int32_t> values(tensor.numel());
  if (!values.empty()) download(tensor, values.data());
  return values == values_of(tensor.numel(), key);
}

void check_exchange(const Runtime& runtime, std::int64_t longest) {
  Communicator& ranks = *runtime.communicator();
  const auto key = [](int from, int to, int index) { return 100 * from + 10 * to + index; };
  const auto counts = [&](int from, int to) { return std::vector<std::int64_t>{3, 0, from == 0 ? longest : 1, to, 3}; };
  std::vector<Message> sends;
  std::vector<Message> receives;
  std::vector<int> expected;
  std::int64_t payload = 0;
  for (int index = 0; index < 5; ++index) {
    for (int other = 0; other < ranks.size(); ++other) {
      const int me = ranks.rank();
      if (other == me) continue;
      sends.push_back({other, pattern(runtime.device(), counts(me, other)[index], key(me, other, index))});
      receives.push_back({other, blank(runtime.device(), counts(other, me)[index])});
      expected.push_back(key(other, me, index));
      payload += sends.back().tensor.nbytes();
    }
  }
  const std::int64_t before = ranks.sent_bytes();
  ranks.all_to_all(sends, receives)->wait();
  CHECK(ranks.sent_bytes() - before == payload);
  for (std::size_t i = 0; i < receives.size(); ++i) CHECK(holds_pattern(receives[i].tensor, expected[i]));
  ranks.all_to_all({}, {})->wait();
}

void check_gather(const Runtime& runtime) {
  Communicator& ranks = *runtime.communicator();
  const std::vector<std::int64_t> cuts = {0, 5, 5, 6, 3000, 3017};
  const Tensor whole = blank(runtime.device(), cuts.back());
  const std::vector<std::int32_t> values = values_of(cuts.back(), 7);
  std::vector<Message> pieces;
  for (int i = 0; i + 1 < std::ssize(cuts); ++i) {
    const Message& piece = pieces.emplace_back(Message{i % ranks.size(), whole.slice(cuts[i], cuts[i + 1])});
    if (piece.rank == ranks.rank()) upload(piece.tensor, &values[cuts[i]]);
  }
  ranks.all_gather_tensors(pieces)->wait();
  CHECK(holds_pattern(whole, 7));
}

void check_maximize(const Runtime& runtime) {
  const auto rank = static_cast<float>(runtime.rank());
  const auto last = static_cast<float>(runtime.world_size() - 1);
  const float nan = std::numeric_limits<float>::quiet_NaN();
  const float infinity = std::numeric_limits<float>::infinity();
  const std::vector<float> mine = {
      rank, 9 - rank, 0, rank == 1 ? infinity : 1, rank == 1 ? nan : infinity, rank == 0 ? -nan : 2};
  const Tensor magnitudes = Tensor::from_host(runtime.device(), {6}, mine);
  runtime.communicator()->all_reduce_max(magnitudes);
  const std::vector<float> all = magnitudes.to_floats();
  CHECK(std::vector(all.begin(), all.begin() + 4) == std::vector<float>{last, 9, 0, infinity});
  CHECK((std::isnan(all[4]) && std::isnan(all[5])));
}

void check_lifetimes(const Runtime& runtime) {
  constexpr std::int64_t kCount = 20'000;  // Too long for MPI to copy at once.
  Communicator& ranks = *runtime.communicator();
  const Device& device = runtime.device();
  const int next = (ranks.rank() + 1) % ranks.size();
  const int previous = (ranks.rank() + ranks.size() - 1) % ranks.size();
  std::vector<std::unique_ptr<Transfer>> transfers;
  std::vector<Tensor> arrivals;
  std::vector<Tensor> bystanders;
  for (int round = 0; round < 6; ++round) {
    arrivals.push_back(blank(device, kCount));
    transfers.push_back(ranks.all_to_all({{{next, pattern(device, kCount, round)}}}, {{{previous, arrivals.back()}}}));
    if (round % ranks.size() == ranks.rank()) {
      transfers.back().reset();
      arrivals.back() = {};
    }
    for (int i = 0; i < 2; ++i) bystanders.push_back(pattern(device, kCount, 99));
  }
  for (int round = 5; round >= 0; --round) {
    if (!transfers[round]) continue;
    transfers[round]->wait();
    transfers[round]->wait();
    CHECK(holds_pattern(arrivals[round], round));
  }
  for (const Tensor& bystander : bystanders) CHECK(holds_pattern(bystander, 99));
}

void check_gather_lifetimes(const Runtime& runtime) {
  constexpr int kRounds = 6;
  Communicator& ranks = *runtime.communicator();
  const Device& device = runtime.device();
  const auto key = [](int round, int owner) { return 10 * round + owner; };
  std::vector<std::unique_ptr<Transfer>> transfers;
  std::vector<std::vector<Message>> rounds(kRounds);
  for (int round = 0; round < kRounds; ++round) {
    const std::int64_t count = round % 2 == 0 ? 200'000 : 3;  // So a round may arrive before the one that it follows.
    for (int owner = 0; owner < ranks.size(); ++owner) {
      rounds[round].push_back(
          {owner, owner == ranks.rank() ? pattern(device, count, key(round, owner)) : blank(device, count)});
    }
    transfers.push_back(ranks.all_gather_tensors(rounds[round]));
    if (round % ranks.size() == ranks.rank()) {
      transfers.back().reset();
      rounds[round].clear();
    }
    if (round == kRounds / 2) check_exchange(runtime, 100);
  }
  for (int round = kRounds - 1; round >= 0; --round) {
    if (transfers[round]) transfers[round]->wait();
    for (const auto& [owner, tensor] : rounds[round]) CHECK(holds_pattern(tensor, key(round, owner)));
  }
}

}  // namespace fp8train::test
