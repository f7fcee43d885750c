#include "io/pickle.hpp"

#include <algorithm>
#include <map>

#include "core/check.hpp"
#include "io/stored_tensor.hpp"

namespace fp8train::pickle {
namespace {

constexpr std::int64_t kBufferBytes = 4096;

/// A tensor takes about 35 steps. No step adds more than one value, memo entry or place on the stack.
constexpr std::int64_t kMaxSteps = 1 << 22;
constexpr std::size_t kMaxOpenContainers = 128;
constexpr std::uint64_t kLongestString = 4096;
constexpr std::string_view kOrderedDict = "collections.OrderedDict";

/// Named as in Python's pickletools.
enum class Opcode : std::uint8_t {
  Mark = '(',
  EmptyTuple = ')',
  Stop = '.',
  BinFloat = 'G',
  BinInt = 'J',
  BinInt1 = 'K',
  BinInt2 = 'M',
  None = 'N',
  BinPersId = 'Q',
  Reduce = 'R',
  BinString = 'T',
  ShortBinString = 'U',
  BinUnicode = 'X',
  EmptyList = ']',
  Append = 'a',
  Build = 'b',
  Global = 'c',
  Appends = 'e',
  BinGet = 'h',
  LongBinGet = 'j',
  BinPut = 'q',
  LongBinPut = 'r',
  SetItem = 's',
  Tuple = 't',
  SetItems = 'u',
  EmptyDict = '}',
  Proto = 0x80,
  Tuple1 = 0x85,
  Tuple2 = 0x86,
  Tuple3 = 0x87,
  NewTrue = 0x88,
  NewFalse = 0x89,
  Long1 = 0x8A,
  ShortBinUnicode = 0x8C,
  StackGlobal = 0x93,
  Memoize = 0x94,
  Frame = 0x95,
};

class Machine {
 public:
  Machine(ByteReader& reader, const std::function<bool(std::string_view)>& is_allowed)
      : reader_(reader), is_allowed_(is_allowed) {}

  Document run() && {
    for (Opcode opcode = next_opcode(); opcode != Opcode::Stop; opcode = next_opcode()) {
      count_step();
      step(opcode);
    }
    document_.root = pop();
    return std::move(document_);
  }

 private:
  using Items = std::vector<const Value*>;

  Opcode next_opcode() { return static_cast<Opcode>(reader_.number(1)); }

  void step(Opcode opcode) {
    switch (opcode) {
        // clang-format off
      case Opcode::Proto: return reader_.skip(1);
      case Opcode::Frame: return reader_.skip(8);
      case Opcode::Mark: return mark();
      case Opcode::None: return push({});
      case Opcode::NewFalse: return push_integer(0);
      case Opcode::NewTrue: return push_integer(1);
      case Opcode::BinInt1: return push_integer(reader_.number(1));
      case Opcode::BinInt2: return push_integer(reader_.number(2));
      case Opcode::BinInt: return push_signed(4);
      case Opcode::Long1: return push_signed(reader_.number(1));
      case Opcode::BinFloat: return push({.kind = Kind::Opaque, .text = reader_.bytes(8)});
      case Opcode::ShortBinString: case Opcode::ShortBinUnicode: return push_string(reader_.number(1));
      case Opcode::BinString: case Opcode::BinUnicode: return push_string(reader_.number(4));
      case Opcode::EmptyTuple: case Opcode::EmptyList: return push_sequence({});
      case Opcode::Tuple1: return push_sequence(pop_items(1));
      case Opcode::Tuple2: return push_sequence(pop_items(2));
      case Opcode::Tuple3: return push_sequence(pop_items(3));
      case Opcode::Tuple: return push_sequence(pop_marked());
      case Opcode::EmptyDict: return push({.kind = Kind::Dict});
      case Opcode::Append: return extend(Kind::Sequence, pop_items(1));
      case Opcode::Appends: return extend(Kind::Sequence, pop_marked());
      case Opcode::SetItem: return extend(Kind::Dict, pop_items(2));
      case Opcode::SetItems: return extend(Kind::Dict, pop_marked());
      case Opcode::BinPut: return remember(reader_.number(1));
      case Opcode::LongBinPut: return remember(reader_.number(4));
      case Opcode::Memoize: return remember(memo_.size());
      case Opcode::BinGet: return recall(reader_.number(1));
      case Opcode::LongBinGet: return recall(reader_.number(4));
      case Opcode::Global: return read_name();
      case Opcode::StackGlobal: return pop_name();
      case Opcode::Reduce: return reduce();
      case Opcode::Build: return drop_attributes();
      case Opcode::BinPersId: return push({.kind = Kind::Persistent, .items = pop_items(1)});
        // clang-format on
      default:
        refuse(fmt::format("has the instruction 0x{:02X}, which weights do not need", static_cast<int>(opcode)));
    }
  }

  [[noreturn]] void refuse(std::string_view problem) const {
    fail<InputError>("{}: refused at byte {}: its pickle {}", reader_.file().path().string(), reader_.position(),
                     problem);
  }

  void check(bool well_formed) const {
    if (!well_formed)
      fail_malformed(reader_.file(), fmt::format("its pickle makes no sense at byte {}", reader_.position()));
  }

  void count_step() {
    if (++steps_ > kMaxSteps) refuse(fmt::format("has more than {} instructions", kMaxSteps));
  }

  void check_length(std::uint64_t size) const {
    if (size > kLongestString) refuse(fmt::format("has a string of more than {} bytes", kLongestString));
  }

  void push(Value value) {
    stack_.push_back(document_.values.emplace_back(std::make_unique<Value>(std::move(value))).get());
  }
  void push_sequence(Items items) { push({.kind = Kind::Sequence, .items = std::move(items)}); }
  void push_integer(std::uint64_t bits) { push({.kind = Kind::Integer, .integer = static_cast<std::int64_t>(bits)}); }

  void push_signed(std::uint64_t size) {
    if (size > sizeof(std::int64_t)) return push({.kind = Kind::Opaque, .text = reader_.bytes(size)});
    const std::uint64_t sign = size == 0 ? 0 : std::uint64_t{1} << (8 * size - 1);
    push_integer((reader_.number(size) ^ sign) - sign);
  }

  void push_string(std::uint64_t size) {
    check_length(size);
    push({.kind = Kind::String, .text = reader_.bytes(size)});
  }

  /// How many values lie above the innermost mark.
  std::size_t available() const { return stack_.size() - (marks_.empty() ? 0 : marks_.back()); }

  Value& top() const {
    check(available() > 0);
    return *stack_.back();
  }

  Items pop_items(std::size_t count) {
    check(count <= available());
    Items items(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  const Value* pop() { return pop_items(1).front(); }

  void mark() {
    if (marks_.size() == kMaxOpenContainers) refuse(fmt::format("is nested more than {} deep", kMaxOpenContainers));
    marks_.push_back(stack_.size());
  }

  Items pop_marked() {
    check(!marks_.empty());
    Items items = pop_items(available());
    marks_.pop_back();
    return items;
  }

  void extend(Kind kind, const Items& items) {
    check(top().kind == kind && (kind != Kind::Dict || items.size() % 2 == 0));
    top().items.insert(top().items.end(), items.begin(), items.end());
  }

  void remember(std::uint64_t key) { memo_[key] = &top(); }

  void recall(std::uint64_t key) {
    check(memo_.contains(key));
    stack_.push_back(memo_[key]);
  }

  std::string read_line() {
    std::string line;
    for (std::string byte; (byte = reader_.bytes(1)) != "\n"; line += byte) check_length(line.size());
    return line;
  }

  void read_name() {
    const std::string module = read_line();
    push_name(module, read_line());
  }

  void pop_name() {
    const Items parts = pop_items(2);
    check(parts[0]->kind == Kind::String && parts[1]->kind == Kind::String);
    push_name(parts[0]->text, parts[1]->text);
  }

  void push_name(const std::string& module, const std::string& member) {
    std::string name = module + '.' + member;
    if (name != kOrderedDict && !is_allowed_(name)) {
      std::replace_if(
          name.begin(), name.end(), [](unsigned char byte) { return byte < ' ' || byte > '~'; }, '?');
      refuse(
          fmt::format("names '{}', and only tensors and plain containers are read. Nothing in it was run; "
                      "use weights saved as safetensors",
                      name));
    }
    push({.kind = Kind::Name, .text = std::move(name)});
  }

  void reduce() {
    const Value* arguments = pop();
    const Value* callee = pop();
    check(callee->kind == Kind::Name && arguments->kind == Kind::Sequence);
    if (callee->text != kOrderedDict) return push({.kind = Kind::Call, .text = callee->text, .items = {arguments}});

    push({.kind = Kind::Dict});
    if (arguments->items.empty()) return;
    for (const Value* pair : arguments->items.front()->items) {  // Python 2 passes the entries as a list.
      count_step();
      check(pair->items.size() == 2);
      extend(Kind::Dict, pair->items);
    }
  }

  /// A state dict has the versions of its modules as an attribute.
  void drop_attributes() {
    pop();
    check(top().kind == Kind::Dict);
  }

  ByteReader& reader_;
  const std::function<bool(std::string_view)>& is_allowed_;
  Document document_;
  std::vector<Value*> stack_;
  std::vector<std::size_t> marks_;
  std::map<std::uint64_t, Value*> memo_;
  std::int64_t steps_ = 0;
};

}  // namespace

void ByteReader::skip(std::uint64_t count) {
  if (count > static_cast<std::uint64_t>(file_.size() - position_)) fail_cut_off(file_, position_ + count);
  position_ += static_cast<std::int64_t>(count);
}

std::string ByteReader::bytes(std::uint64_t count) {
  const std::int64_t start = position_;
  skip(count);
  if (count == 0) return {};
  if (position_ > buffer_start_ + std::ssize(buffer_)) {
    buffer_ = file_.read_string(start, std::max(kBufferBytes, position_ - start));
    buffer_start_ = start;
  }
  return buffer_.substr(start - buffer_start_, count);
}

std::uint64_t ByteReader::number(std::uint64_t size) {
  std::uint64_t value = 0;
  int shift = 0;
  for (const unsigned char byte : bytes(size)) {
    value |= std::uint64_t{byte} << shift;
    shift += 8;
  }
  return value;
}

Document read(ByteReader& reader, const std::function<bool(std::string_view)>& is_allowed) {
  return Machine(reader, is_allowed).run();
}

}  // namespace fp8train::pickle
