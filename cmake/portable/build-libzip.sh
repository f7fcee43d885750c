#!/usr/bin/env bash
# Compiles FOLDER/build/lib/libzip.a from the source package of the installed libzip-dev, with zlib as its only
# dependency. apt verifies the download, keeps its state in FOLDER, and needs no root.
#
#     build-libzip.sh FOLDER
set -euo pipefail
folder=$(realpath -m "${1:?usage: build-libzip.sh FOLDER}")
mkdir -p "$folder"/{lists/partial,sources,package}
cd "$folder/package"

# The system's own sources, in either format, as sources of source packages.
for file in /etc/apt/sources.list /etc/apt/sources.list.d/*.{list,sources}; do
  [[ -f $file ]] || continue
  sed -E 's/^(Types:).*/\1 deb-src/; /^deb-src /d; s/^deb /deb-src /' "$file" >"../sources/${file##*/}"
done
apt=(apt-get -qq -o Dir::Etc::SourceList=/dev/null -o "Dir::Etc::SourceParts=$folder/sources"
  -o "Dir::State::Lists=$folder/lists" -o "Dir::Cache=$folder")
"${apt[@]}" update || echo "Some package lists could not be updated; trying with the others" >&2
"${apt[@]}" source "libzip=$(dpkg-query --show --showformat='${source:Version}' libzip-dev)"

# With arc4random_buf, the program would need glibc 2.36.
cmake --log-level=WARNING -Wno-dev -S libzip-*/ -B ../build -G Ninja -DCMAKE_BUILD_TYPE=Release \
  -DBUILD_SHARED_LIBS=OFF -DCMAKE_POSITION_INDEPENDENT_CODE=ON -DBUILD_{DOC,EXAMPLES,REGRESS,TOOLS}=OFF \
  -DENABLE_{BZIP2,GNUTLS,LZMA,MBEDTLS,OPENSSL,ZSTD}=OFF -DHAVE_ARC4RANDOM=OFF --no-warn-unused-cli
cmake --build ../build --target zip >/dev/null
