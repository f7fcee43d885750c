# Fails if one of the files includes a header from a layer that its own may not use. See docs/contributing.md.

# A layer may use itself, the layers named for it, and all that those may use.
function layer(name, below,    count, names, i, known) {
  uses[name, name] = layers[name] = 1
  count = split(below, names)
  for (i = 1; i <= count; ++i)
    for (known in layers)
      if ((names[i], known) in uses) uses[name, known] = 1
}

# Says which layer these public headers belong to.
function owns(name, headers,    count, names, i) {
  count = split(headers, names)
  for (i = 1; i <= count; ++i) owner["fp8train/" names[i] ".hpp"] = name
}

# The public headers include each other as they need, and an example may include any of them.
function layer_of(path, includer) {
  if (path in owner && includer !~ /^(public|example)$/) return owner[path]
  if (path ~ /^kernels\/common\/|data\/row_limit\.hpp$/) return "common"
  if (path ~ /^(include|fp8train)\//) return "public"
  if (path ~ /^apps\/arrow\//) return "arrow"
  if (path ~ /^apps\/fp8train\//) return "program"
  if (path ~ /^apps\//) return "example"
  sub(/^src\//, "", path)
  sub(/^diagnostics\/cases/, "check", path)
  sub(/^diagnostics\//, "", path)
  sub(/\/.*/, "", path)
  return path
}

BEGIN {
  layer("common")
  layer("arrow", "common")
  layer("public")
  layer("example", "public")
  layer("core", "common")
  layer("kernels", "core")
  layer("backend", "kernels")
  layer("comm", "backend")
  layer("fp8", "backend")
  layer("ops", "fp8")
  layer("nn", "ops")
  layer("zero", "nn comm")
  layer("engine_api")
  layer("optim", "zero engine_api")
  layer("io", "core")
  layer("text", "io")
  layer("check", "backend")
  layer("selftest", "check io")
  layer("engine", "optim selftest engine_api")
  layer("models", "nn io")
  layer("generate", "models engine_api")
  layer("hub", "models text comm engine_api")
  layer("data", "text hub")
  layer("config", "optim io engine_api")
  layer("report", "io fp8 engine_api")
  layer("bench", "engine hub")
  layer("trainer", "engine generate data config report")
  layer("api", "trainer")
  layer("program", "trainer bench")

  owns("core", "device dtype error mnist op_arguments options tensor")
  owns("ops", "custom loss math ops sequences")
  owns("nn", "layers module parameter")
  owns("optim", "loss_scaler")
  owns("generate", "generation")
  owns("engine_api", "engine runtime")
  owns("text", "tokenizer")
  owns("data", "examples sampler")
  owns("api", "config language_model standalone train")
}

/^#include ("|<fp8train\/)/ {
  header = substr($2, 2, length($2) - 2)
  if ((layer_of(FILENAME), layer_of(header, layer_of(FILENAME))) in uses) next
  printf "%s:%d: the layer '%s' may not include %s\n", FILENAME, FNR, layer_of(FILENAME), header
  failed = 1
}

END { exit failed }
