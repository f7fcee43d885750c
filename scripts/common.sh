# shellcheck shell=bash
# What the scripts share: the packages that fp8train needs, and how to install them and build.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export CCACHE_BASEDIR=$root # So that the build folders share objects.

# Debian's and Ubuntu's names. In "a|b", either will do and the first is installed. See third_party/README.md.
build_packages=(
  g++ cmake ninja-build ccache pkg-config ca-certificates
  libcli11-dev "libcurl4-openssl-dev|libcurl-dev" libeigen3-dev libfmt-dev libpcre2-dev libspdlog-dev libssl-dev
  libutf8proc-dev libxxhash-dev libyaml-cpp-dev libzip-dev nlohmann-json3-dev zlib1g-dev libopenmpi-dev openmpi-bin
)
test_packages=(catch2 libsimde-dev)
cuda_test_packages=(libboost-context-dev)

# For libFuzzer and ThreadSanitizer, which can follow LLVM's OpenMP but not GCC's. llvm-22 names the frames of a report.
# shellcheck disable=SC2034 # The scripts that need them use it.
clang_packages=(clang-22 libclang-rt-22-dev libomp-22-dev llvm-22)

has_nvcc() {
  local places=/usr/local/cuda/bin:/opt/cuda/bin:${CUDA_HOME:-}/bin:${CUDA_PATH:-}/bin
  PATH=$PATH:$places command -v "${CUDACXX:-nvcc}" >/dev/null
}

say() { echo "==> $*" >&2; }

die() {
  echo "$(basename "$0"): $*" >&2
  exit 1
}

# Prints the installed packages and the names that they provide, one a line.
installed_packages() {
  dpkg-query --show --showformat='${db:Status-Status} ${Package} ${Provides}\n' |
    sed -n 's/^installed //p' | tr -s ', ' '\n'
}

# install_packages NAME... installs those that are missing, and says so first.
install_packages() {
  if ! command -v apt-get >/dev/null; then
    say "This system has no apt. Going on, which needs its equivalents of: ${*%%|*}"
    return
  fi
  local installed package missing=()
  installed=$(installed_packages)
  for package in "$@"; do
    grep -qxF "${package//|/$'\n'}" <<<"$installed" || missing+=("${package%%|*}")
  done
  ((${#missing[@]} > 0)) || return 0

  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=120)
  if ((EUID == 0)); then
    say "Installing with apt-get: ${missing[*]}"
  else
    command -v sudo >/dev/null || die "packages are missing; as root, run: apt-get install ${missing[*]}"
    say "Installing with sudo apt-get: ${missing[*]}"
    apt=(sudo "${apt[@]}")
  fi
  # One unreachable third-party source fails the update, though the system's own lists are fine.
  "${apt[@]}" update >&2 || say "Some package lists could not be updated; trying with the others"
  "${apt[@]}" install --yes --no-install-recommends --no-remove "${missing[@]}" >&2 ||
    die "could not install: ${missing[*]} (on Ubuntu, some are in the 'universe' component)"
}

# Installs Apache Arrow with apt, or else from conda-forge into a folder that all builds share, which it then prints.
# Without either, CMake says what the build lacks.
install_arrow() {
  if [[ $(apt-cache policy libparquet-dev 2>/dev/null) == *"Candidate: "[0-9]* ]]; then
    install_packages libparquet-dev
    return
  fi
  local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/fp8train/arrow conda
  mkdir -p "${prefix%/*}"
  {
    flock 9 || true # Some clusters' file systems have no locks.
    if [[ ! -e $prefix/.complete ]]; then
      conda=$(type -P micromamba mamba conda "${MAMBA_EXE:-}" "${CONDA_EXE:-}" | sed -n 1p || true)
      [[ -n $conda ]] || return 0
      say "Installing Apache Arrow from conda-forge into $prefix"
      rm -rf "$prefix"
      if ! "$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
        'libparquet >=21 *cpu' >&2; then
        say "Could not install it; going on without"
        return 0
      fi
      touch "$prefix/.complete"
    fi
  } 9>"$prefix.lock"
  echo "$prefix"
}

# configure PRESET [CMAKE OPTION]... installs what a build needs, and configures it.
configure() {
  local packages=("${build_packages[@]}") arrow=
  if [[ $1 != quickstart && $1 != portable ]]; then
    packages+=("${test_packages[@]}")
    if has_nvcc; then packages+=("${cuda_test_packages[@]}"); fi
  fi
  install_packages "${packages[@]}"
  [[ $1 =~ ^(portable|threads|fuzz)$ ]] || arrow=$(install_arrow)
  # CMake itself reads CUDAARCHS only the first time.
  (cd "$root" && cmake --log-level=NOTICE ${CUDAARCHS:+"-DCMAKE_CUDA_ARCHITECTURES=$CUDAARCHS"} \
    ${arrow:+"-DFP8TRAIN_ARROW_ROOT=$arrow"} --preset "$@") >&2
}

# Installs what the cross-compiled tests need, and configures them in build-arm/.
configure_for_arm() {
  install_packages "${build_packages[@]}" g++-aarch64-linux-gnu
  cmake --log-level=NOTICE -G Ninja -S "$root/tests/backend/arm" -B "$root/build-arm" >&2
}

# build PRESET [CMAKE --build OPTION]...
build() {
  configure "$1"
  say "Building with the $1 preset"
  (cd "$root" && cmake --build --preset "$@") >&2
}
