# A build without root, as on a cluster. docs/getting-started.md has the commands.
name: fp8train
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cxx-compiler
  - cmake >=3.22
  - ninja
  - pkg-config
  - cli11
  - eigen
  - fmt
  - libcurl
  - libparquet >=21  # Remove this line if you need no Parquet or Arrow files.
  - libutf8proc
  - libzip
  - nlohmann_json
  - openmpi  # Remove this line to use the cluster's own MPI.
  - openssl
  - pcre2
  - spdlog >=1.11  # Earlier builds bring a copy of fmt that clashes with the other.
  - xxhash
  - yaml-cpp
  - zlib
