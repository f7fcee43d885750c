#include "trainer/memory/savings.hpp"

namespace fp8train::trainer {
namespace {

constexpr unsigned kRecomputeBit = 1U << 0;
constexpr unsigned kOffloadActivationsBit = 1U << 1;

unsigned bits_set_to(bool value, const MemoryKeys& keys) {
  unsigned bits = 0;
  for (std::size_t i = 0; i < kSavingKinds.size(); ++i) bits |= keys.*kSavingKinds[i].key == value ? 1U << i : 0;
  return bits;
}

unsigned with_implied(unsigned bits) { return (bits & kOffloadActivationsBit) != 0 ? bits | kRecomputeBit : bits; }

}  // namespace

Savings Savings::asked_by(const MemoryKeys& keys) { return Savings(with_implied(bits_set_to(true, keys))); }

std::vector<Savings> Savings::allowed_by(const MemoryKeys& keys, bool gpu) {
  const Savings asked = asked_by(keys);
  const Savings most((gpu ? ~0U : kRecomputeBit) & ~bits_set_to(false, keys));
  std::vector<Savings> sets;
  for (unsigned bits = 0; bits < 1U << kSavingKinds.size(); ++bits) {
    const Savings set(bits);
    if (bits == with_implied(bits) && set.includes(asked) && most.includes(set.without(asked))) sets.push_back(set);
  }
  return sets;
}

EngineOptions Savings::applied_to(EngineOptions options) const {
  for (std::size_t i = 0; i < kSavingKinds.size(); ++i) options.*kSavingKinds[i].option = includes(Savings(1U << i));
  return options;
}

std::vector<std::string_view> Savings::names() const {
  std::vector<std::string_view> names;
  for (std::size_t i = 0; i < kSavingKinds.size(); ++i) {
    if (includes(Savings(1U << i))) names.push_back(kSavingKinds[i].name);
  }
  return names;
}

}  // namespace fp8train::trainer
