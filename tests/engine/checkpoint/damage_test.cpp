// Checkpoints that have changed on disk, by accident or with their checksums made to fit.
#include <cerrno>

#include "engine/checkpoint/checkpoint.hpp"
#include "engine/checkpoint/files.hpp"
#include "engine/checkpoint/runs.hpp"
#include "engine/checkpoint/system_calls.hpp"
#include "io/files.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"

namespace fp8train::test {
namespace {

namespace fs = std::filesystem;

const std::string kState = "state-rank-00000.safetensors";
const std::string kHistories = "amax_histories.safetensors";

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  const std::size_t at = text.find(from);
  REQUIRE(at != std::string::npos);
  return text.replace(at, from.size(), to);
}

/// A checkpoint to spoil, and a run that tries to load it and must not change.
struct Scene {
  Scene() {
    run.train_to(2);
    run.engine.save(folder, {{"place.txt", "row 12"}});
    run.train_to(3);
    before = run.fingerprint(dir.path() / "before");
  }

  std::string damage() {
    try {
      run.engine.load(folder);
    } catch (const DamagedCheckpointError& error) {
      return error.what();
    }
    return "it loaded";
  }

  bool unchanged() const { return run.fingerprint(dir.path() / "after") == before; }

  /// The manifest with one change, and a checksum that fits.
  std::string edited_manifest(const std::string& from, const std::string& to) const {
    const std::string text = read_file(folder / "manifest.json");
    return checkpoint::seal_manifest(replaced(text.substr(text.find('\n') + 1), from, to));
  }

  /// Replaces a safetensors file, and makes the manifest agree.
  void rewrite(const std::string& name, const std::string& content) const {
    checkpoint::RecordedFile file(folder / name);
    file.write(content);
    checkpoint::Manifest manifest = checkpoint::read_manifest(folder);
    *std::ranges::find(manifest.files, name, &checkpoint::FileRecord::name) = file.commit();
    write_file(folder / "manifest.json", checkpoint::encode_manifest(manifest));
  }

  TempDir dir;
  fs::path folder = dir.path() / "checkpoint";
  Run run;
  std::string before;
};

TEST_CASE("a flipped byte or a missing or resized file is named and changes nothing") {
  Scene scene;
  REQUIRE(names_in(scene.folder) == Names{kState, kHistories, "manifest.json", "place.txt"});
  for (const std::string& name : names_in(scene.folder)) {
    CAPTURE(name);
    const fs::path file = scene.folder / name;
    const std::string content = read_file(file);
    const auto check_named = [&] {
      CHECK_THAT(scene.damage(), mentions(name + ": the checkpoint is damaged"));
      if (name != "place.txt") CHECK_THROWS_AS(MasterWeights(scene.folder), DamagedCheckpointError);
      if (!name.ends_with("safetensors")) CHECK_THROWS_AS(read_attachments(scene.folder), DamagedCheckpointError);
    };
    for (const std::int64_t offset : {std::int64_t{0}, std::ssize(content) / 2, std::ssize(content) - 1}) {
      flip_byte(file, offset);
      check_named();
      flip_byte(file, offset);
    }
    for (const std::size_t size : {content.size() + 1, content.size() - 1, std::size_t{0}, std::size_t{1} << 30}) {
      fs::resize_file(file, size);
      check_named();
    }
    fs::remove(file);
    check_named();
    write_file(file, content);
  }
  CHECK(scene.unchanged());
  CHECK(scene.damage() == "it loaded");
}

TEST_CASE("a read that fails names its cause and is not damage") {
  Scene scene;
  int reads = 0;
  int fatal = -1;
  const Interposer interposer([&](const SystemCall&) { return reads++ == fatal ? EIO : 0; }, Interposer::Sees::Reads);
  REQUIRE(scene.damage() == "it loaded");
  const int all_reads = reads;
  REQUIRE(all_reads > 0);
  for (fatal = 0; fatal < all_reads; ++fatal) {
    CAPTURE(fatal);
    reads = 0;
    CHECK_THROWS_WITH(scene.damage(), mentions(scene.folder.string()) && mentions("Input/output error"));
  }
}

TEST_CASE("a file that cannot be opened names its cause and is not damage") {
  Scene scene;
  const fs::path aside = scene.dir.path() / "aside";
  for (const std::string& name : names_in(scene.folder)) {
    fs::rename(scene.folder / name, aside);
    fs::create_symlink(name, scene.folder / name);  // A loop, since permissions do not stop root.
    CHECK_THROWS_WITH(scene.damage(), mentions(name) && mentions("symbolic links"));
    fs::rename(aside, scene.folder / name);
  }
  CHECK(scene.unchanged());
}

TEST_CASE("exactly one share of the verification reads each file") {
  const Scene scene;
  const checkpoint::Manifest manifest = checkpoint::read_manifest(scene.folder);
  std::set<int> finders;
  for (const checkpoint::FileRecord& file : manifest.files) {
    flip_byte(scene.folder / file.name, 0);
    std::vector<int> failed;
    for (int share = 0; share < 3; ++share) {
      try {
        checkpoint::verify_files(scene.folder, manifest.files, share, 3);
      } catch (const DamagedCheckpointError&) {
        failed.push_back(share);
      }
    }
    REQUIRE(failed.size() == 1);
    finders.insert(failed.front());
    flip_byte(scene.folder / file.name, 0);
  }
  CHECK(finders.size() == 2);
}

TEST_CASE("the checksum of a manifest covers each of its bytes") {
  const Scene scene;
  std::string text = read_file(scene.folder / "manifest.json");
  for (char& byte : text) {
    byte ^= 2;
    REQUIRE_THROWS_AS(checkpoint::parse_manifest(text, "manifest.json"), DamagedCheckpointError);
    byte ^= 2;
  }
  CHECK(checkpoint::encode_manifest(checkpoint::parse_manifest(text, "manifest.json")) == text);
}

TEST_CASE("a missing or malformed tensor is named and changes nothing") {
  Scene scene;
  const std::string state = read_file(scene.folder / kState);
  scene.rewrite(kState, replaced(state, "1.up.weight/second_moment_scales", "1.up.weight/second_moment_whales"));
  CHECK_THAT(scene.damage(), mentions("'blocks.1.up.weight/second_moment_scales/0' is missing"));
  scene.rewrite(kState, replaced(state, "F8_E4M3", "F8_E5M2"));
  CHECK_THAT(scene.damage(), mentions("first_moment/0' is not F8_E4M3"));
  scene.rewrite(kState, "not tensors");
  CHECK_THROWS_WITH(scene.run.engine.load(scene.folder), mentions(kState + ": not a safetensors file"));
  scene.rewrite(kState, state);

  std::string histories = read_file(scene.folder / kHistories);
  scene.rewrite(kHistories, replaced(histories, "0.up/input/range", "0.up/input/rangy"));
  CHECK_THAT(scene.damage(), mentions("'blocks.0.up/input/range' is missing"));
  histories.back() = '\xff';
  scene.rewrite(kHistories, histories);
  CHECK_THAT(scene.damage(), mentions("holds a value that is no magnitude"));
  CHECK(scene.unchanged());
}

TEST_CASE("a manifest is not trusted for its checksum") {
  struct Edit {
    std::string from;
    std::string to;
    std::string message;
  };
  const std::vector<Edit> edits = {
      {kState, "../" + kState, "files[0]: 'name' cannot be"},
      {kState, "/" + kState, "files[0]: 'name' cannot be"},
      {kHistories, kState, "files[1]: 'name' is listed twice"},
      {"place.txt", "../before/manifest.json", "attachments[0]: 'name' cannot be"},
      {R"("bytes":6,)", R"("bytes":1000000000000,)", "'bytes' must be from 0 to 268435456"},
      {R"("bytes":6,)", R"("bytes":100000000,)", "'checksums' do not cover the file"},
      {R"("checksums":[")", R"("checksums":["0x)", "which is no checksum"},
      {R"("shape":[24])", R"("shape":[4294967296,4294967296])", "'shape' cannot hold 4294967296"},
      {R"("shape":[24])", R"("shape":[-24])", "'shape' cannot hold -24"},
      {R"("shape":[24])", R"("shape":[1000000000000])", "'pieces' do not cover the shape"},
      {R"("shape":[24])", R"("shape":[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,24])",
       "'shape' has more than 32 dimensions"},
      {"blocks.0.up.bias", std::string(1025, 'x'), "'name' has more than 1024 bytes"},
      {R"("begin":0)", R"("begin":1)", "'pieces' overlap or leave a gap"},
      {R"("file":0)", R"("file":2)", "'file' must be from 0 to 1"},
      {R"("file":0)", R"("file":1)", "/master/0' is missing"},
      {R"("master":"fp16")", R"("master":"e4m3")", "'master' cannot be"},
      {"blocks.0.up.bias", "blocks.1.up.bias", "'name' is listed twice"},
      {R"("updates":2)", R"("updates":3)", "'progress.updates' must be from 0 to 2"},
      {R"("scale":)", R"("scale":-)", "'loss_scaler.scale' must be positive"},
      {R"("scale":)", R"("scale":1e300,"was":)", "within the range of fp32"},
      {R"("scale":)", R"("scale":1e-300,"was":)", "within the range of fp32"},
      {R"("version": 1)", R"("version": "1")", "'version' must be an integer"},
      {R"("version": 1)", R"("version": 0)", "'version' cannot be 0"},
      {R"("files": [)", R"("files": )" + std::string(1000, '['), "nested more than"}};
  Scene scene;
  const std::string original = read_file(scene.folder / "manifest.json");
  for (const Edit& edit : edits) {
    scene.dir.write("checkpoint/manifest.json", scene.edited_manifest(edit.from, edit.to));
    CHECK_THAT(scene.damage(), mentions(edit.message));
    scene.dir.write("checkpoint/manifest.json", original);
  }
  CHECK(scene.unchanged());
}

TEST_CASE("a newer format is refused and is not damage") {
  Scene scene;
  scene.dir.write("checkpoint/manifest.json", checkpoint::seal_manifest(R"("version": 2, "files": "elsewhere"})"));
  CHECK_THROWS_WITH(scene.damage(), mentions("format version 2, and this fp8train reads up to 1"));
}

}  // namespace
}  // namespace fp8train::test
