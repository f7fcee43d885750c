#!/usr/bin/env bash
# Installs missing packages, builds build-portable/bin/fp8train, and checks that it can run on a bare GPU host.
#
#     scripts/build-portable.sh [CMAKE OPTION]...
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$(readlink -f "$0")")/common.sh"

install_packages dpkg-dev # Unpacks the source package of libzip.
# A bundle is for any card, whichever ones the last build here was for.
[[ -n ${CUDAARCHS:-} ]] || set -- -UCMAKE_CUDA_ARCHITECTURES "$@"
configure portable "$@"
build portable
"$root/scripts/check-portable.sh" "$root/build-portable/bin/fp8train"
